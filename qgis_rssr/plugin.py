"""Entry points: a toolbar button, the Raster menu, the layer context menu and the Processing provider."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsMapLayerType
from qgis.gui import QgisInterface
from qgis.PyQt import sip
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction

from .common import settings
from .common.formatting import tr
from .common.resources import ICON_PATH
from .layers.reply_monitor import initialize_monitoring
from .processing.provider import Provider
from .ui.dock import Dock


class Plugin:
    """Registers the plugin's entry points with QGIS, and removes them in `unload`."""

    def __init__(self, iface: QgisInterface | None) -> None:
        self.iface = iface
        self.provider: Provider | None = None
        self.action: QAction | None = None
        self.dock: Dock | None = None

    def initProcessing(self) -> None:
        """Register the Processing provider, unless it is already registered."""
        if self.provider is None:
            initialize_monitoring()
            self.provider = Provider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        """Register the Processing provider and the toolbar and menu actions."""
        self.initProcessing()
        if self.iface is None:
            return
        self.action = QAction(QIcon(str(ICON_PATH)), tr("Upscale with RSSR…"), self.iface.mainWindow())
        self.action.setObjectName("rssrUpscale")
        self.action.triggered.connect(self.open_dock)
        self.iface.addToolBarIcon(self.action)
        self.iface.addPluginToRasterMenu("RSSR", self.action)
        self.iface.addCustomActionForLayerType(self.action, "", QgsMapLayerType.RasterLayer, True)
        if settings.read_setting("dock_open", False):
            self.open_dock()

    def open_dock(self) -> None:
        """Show the dock with the selected layers checked. The dock is created on first use."""
        if self.iface is None:
            return
        if self.dock is None:
            self.dock = Dock(self.iface)
            self.iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock)
        self.dock.open_with_layers(self.iface.layerTreeView().selectedLayersRecursive())

    def unload(self) -> None:
        """Cancel all jobs, and remove everything that `initGui` and `open_dock` added."""
        if self.iface and self.dock:
            self.dock.shut_down()
            self.iface.removeDockWidget(self.dock)
            sip.delete(self.dock)
        if self.iface and self.action:
            self.iface.removeCustomActionForLayerType(self.action)
            self.iface.removePluginRasterMenu("RSSR", self.action)
            self.iface.removeToolBarIcon(self.action)
            sip.delete(self.action)
        if self.provider:
            self.provider.shut_down()
            QgsApplication.processingRegistry().removeProvider(self.provider)
        self.provider = self.action = self.dock = None
