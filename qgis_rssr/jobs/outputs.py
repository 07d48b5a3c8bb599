"""The outputs of dock jobs: their file names, and their layers in the project."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from qgis.core import QgsProcessingUtils, QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import QDir

from ..common.errors import PluginError
from ..common.formatting import tr
from ..layers import styles
from ..layers.layer_info import open_layer
from .upscale import Job

MAX_STEM_BYTES = 120


def get_unused_paths(
    directory: str, name: str, scale: int, reserved_paths: Collection[Path]
) -> tuple[Path, Path]:
    """Return unused paths for an output and its uncertainty raster.

    Args:
        directory: The output directory, or empty for QGIS's temporary directory.
        name: The source layer's name.
        scale: The upscaling factor.
        reserved_paths: Paths that queued jobs will write.

    Raises:
        PluginError: `directory` is a relative path.
    """
    parent = Path(directory or QgsProcessingUtils.tempFolder()).expanduser()
    if not parent.is_absolute():
        raise PluginError(
            tr('The output directory is not an absolute path: "{}". Choose it with the … button.').format(
                directory
            )
        )
    safe_name = re.sub(r"[^\w+-]+", "_", name).strip("_").encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    stems = (f"{safe_name or 'raster'}_x{scale}{f'_{n}' if n > 1 else ''}" for n in itertools.count(1))
    pairs = ((parent / f"{stem}.tif", parent / f"{stem}_uncertainty.tif") for stem in stems)
    # File names are case-insensitive on Windows and macOS.
    reserved = {str(path).casefold() for path in reserved_paths}
    return next(pair for pair in pairs if not any(p.exists() or str(p).casefold() in reserved for p in pair))


def is_temporary(path: Path) -> bool:
    """Return whether `path` is in the temporary directory of QGIS or the system."""
    directories = (QgsProcessingUtils.tempFolder(), QDir.tempPath())
    return any(path.resolve().is_relative_to(Path(directory).resolve()) for directory in directories)


def get_layer_name(job: Job) -> str:
    """Return the name of the output layer of `job`."""
    return f"{job.source.name} x{job.options.scale}"


def add_to_project(job: Job, project: QgsProject) -> QgsRasterLayer:
    """Insert the output of `job` above its source layer, with a hidden uncertainty layer above it.

    Returns:
        The output layer.

    Raises:
        PluginError: QGIS cannot open an output file.
    """
    root = project.layerTreeRoot()
    source_node = root.findLayer(job.source.layer_id)
    group = source_node.parent() if source_node else root
    index = group.children().index(source_node) if source_node else 0

    def add_layer(path: Path, name: str, is_visible: bool) -> QgsRasterLayer:
        layer = open_layer(str(path))
        if not layer.isValid():
            raise PluginError(tr("QGIS cannot open the finished output. Add {} manually.").format(path))
        layer.setName(tr("{} (temporary)").format(name) if is_temporary(path) else name)
        project.addMapLayer(layer, False)
        node = group.insertLayer(index, layer)
        node.setItemVisibilityChecked(is_visible)
        node.setExpanded(not is_visible)
        return layer

    result = add_layer(job.destination, get_layer_name(job), is_visible=True)
    job.style_output(result)
    if job.uncertainty:
        styles.apply_uncertainty_style(
            add_layer(job.uncertainty, tr("{} uncertainty").format(get_layer_name(job)), is_visible=False)
        )
    return result
