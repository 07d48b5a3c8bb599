"""RSSR's QGIS plugin. It never imports the backend: it runs the `rssr` command line in a child process."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qgis.gui import QgisInterface

    from .plugin import Plugin


def classFactory(iface: QgisInterface | None) -> Plugin:
    """Create the plugin. QGIS calls this entry point, with `iface=None` in `qgis_process`."""
    from .plugin import Plugin

    return Plugin(iface)
