"""The area and the layers of the swipe on the map."""

from __future__ import annotations

import math
from collections.abc import Sequence

from qgis.core import (
    QgsCubicRasterResampler,
    QgsProject,
    QgsRasterDataProvider,
    QgsRasterLayer,
    QgsRasterPipe,
    QgsRectangle,
)

from ..common.errors import PluginError
from ..common.formatting import tr
from ..layers import extents, gdal_io, styles
from ..layers.layer_info import open_layer
from ..runtime.results import Model
from . import estimates, preview
from .upscale import Job

BUDGET_CORE_SECONDS = 4.0
MIN_AREA_PX, MAX_AREA_PX = 96 * 72, 1024 * 768


def get_crop_bounds(sides: Sequence[tuple[Job, Model]], view: QgsRectangle) -> QgsRectangle:
    """Return the middle of `view`, in the source's CRS, that `sides` upscale in `BUDGET_CORE_SECONDS`."""
    job = sides[0][0]
    cost = sum(estimates.get_core_seconds_per_pixel(*side) for side in sides)
    max_area_px = min(max(BUDGET_CORE_SECONDS / cost, MIN_AREA_PX), MAX_AREA_PX)
    area = job.source.extent if job.bounds is None else job.bounds
    visible, columns, rows = extents.snap_to_pixels(
        job.source, view.intersect(area) if view.intersects(area) else area
    )
    factor = min(1.0, math.sqrt(max_area_px / max(columns * rows, 1)))
    size_px = max(1, round(columns * factor)), max(1, round(rows * factor))
    return extents.get_centered_bounds(job.source, visible.center(), size_px, job.bounds)


def open_source_layer(job: Job, project: QgsProject, is_cubic: bool) -> QgsRasterLayer:
    """Return a layer outside `project` that draws the source of `job` with cubic or nearest resampling."""
    source = job.source
    if source.layout and source.layout.composite_uri:
        layer = open_layer(source.layout.composite_uri)
        layer.setCrs(source.crs)
        styles.apply_style(layer, source.style)
    else:
        layer = project.mapLayer(source.layer_id).clone()
    _set_resampling(layer, is_cubic)
    return layer


def open_output_layers(jobs: Sequence[Job], source_layers: Sequence[QgsRasterLayer]) -> list[QgsRasterLayer]:
    """Open the outputs of `jobs`, and give them and `source_layers` the same bands and stretch.

    Raises:
        PluginError: The outputs have no position on the map.
    """
    job = jobs[0]
    if not gdal_io.is_georeferenced(gdal_io.open_dataset(job.source.data_sources[0], str(job.destination))):
        raise PluginError(tr("The layer has no georeference. Use the preview in the dock."))
    layers = [open_layer(str(item.destination)) for item in jobs]
    job.style_output(layers[0])
    for layer in layers[1:]:
        styles.apply_style(layer, styles.export_style(layers[0]))
    for layer in layers:
        _set_resampling(layer, is_cubic=True)
    for layer in source_layers if job.band_numbers else ():
        is_cubic = layer.resampleFilter().zoomedInResampler() is not None
        preview.match_source_style(job, layer, layers[0])
        _set_resampling(layer, is_cubic)
    return layers


def _set_resampling(layer: QgsRasterLayer, is_cubic: bool) -> None:
    """Magnify `layer` with GDAL's cubic kernel, or with QGIS's own if the provider has none."""
    provider, methods = layer.dataProvider(), QgsRasterDataProvider.ResamplingMethod
    layer.resampleFilter().setZoomedInResampler(QgsCubicRasterResampler() if is_cubic else None)
    provider.setZoomedInResamplingMethod(methods.Cubic if is_cubic else methods.Nearest)
    stages = QgsRasterPipe.ResamplingStage
    layer.setResamplingStage(stages.Provider if layer.providerType() == "gdal" else stages.ResampleFilter)
