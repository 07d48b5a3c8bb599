"""Preview of a small crop of a job, before and after upscaling, rendered in the layer's style."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from qgis.core import QgsMapRendererCustomPainterJob, QgsMapSettings, QgsPointXY, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtCore import QSize, QSizeF, Qt
from qgis.PyQt.QtGui import QColor, QImage, QPainter

from ..common.feedback import Feedback
from ..common.scratch import ScratchDirectory
from ..layers import extents, gdal_io, styles
from ..layers.layer_info import open_layer
from ..runtime.installation import Runtime
from ..runtime.server import Server
from . import prepare_input, upscale

CROP_PX = (96, 72)
"""The crop size in source pixels: small enough that each covers several screen pixels."""
ZOOM = 12
"""Preview pixels per source pixel: a multiple of every scale."""
MAX_COPY_PX = (2048, 2048)


@dataclass(frozen=True)
class Preview:
    """The rendered source and output of one crop."""

    before: QImage
    after: QImage
    is_exact: bool
    """False if the layer must be copied and is too large to analyze over the same area as the full job."""


class PreviewSession:
    """The backend process and the directory, with its patch cache, that successive previews share."""

    def __init__(self) -> None:
        self.server = Server()
        self.scratch_directory = ScratchDirectory("rssr-preview-")

    def close(self) -> None:
        """End the process, and remove the directory."""
        self.server.stop()
        self.scratch_directory.remove()


def get_crop_bounds(job: upscale.Job, center: QgsPointXY) -> QgsRectangle:
    """Return the bounds of the preview crop at `center`, inside the area of `job`."""
    return extents.get_centered_bounds(job.source, center, CROP_PX, job.bounds)


def create_preview(
    job: upscale.Job, center: QgsPointXY, runtime: Runtime, session: PreviewSession, feedback: Feedback
) -> Preview:
    """Upscale and render the crop of `job` at `center`.

    Args:
        job: The job to preview. Its outputs are not written.
        center: A point in the layer's CRS.
        runtime: The backend runtime.
        session: Keeps the backend loaded between previews.
        feedback: Receives progress, and signals cancellation.
    """
    crop = get_crop_bounds(job, center)
    with _prepare_crop(job, center, runtime, feedback) as (prepared, is_exact):
        crop_job = _upscale_crop(
            job, crop, prepared.directory / "preview.tif", session, prepared, runtime, feedback
        )
        return Preview(*_render_pair(crop_job, prepared.names[0]), is_exact)


def upscale_crops(
    jobs: Sequence[upscale.Job],
    crop: QgsRectangle,
    runtime: Runtime,
    session: PreviewSession,
    feedback: Feedback,
) -> bool:
    """Write `crop` of each of `jobs`, which share a source and bounds. Return `Preview.is_exact`."""
    with _prepare_crop(jobs[0], crop.center(), runtime, feedback) as (prepared, is_exact):
        for job in jobs:
            _upscale_crop(job, crop, job.destination, session, prepared, runtime, feedback)
    return is_exact


def match_source_style(job: upscale.Job, before: QgsRasterLayer, after: QgsRasterLayer) -> None:
    """Style `before`, the source of `job`, so that it draws the same bands as the styled output `after`."""
    style = None
    if not job.source.expands_to_rgb or not before.dataProvider().colorTable(1):
        band_map = dict(enumerate(job.band_numbers or range(1, before.bandCount() + 1), 1))
        style = styles.remap_bands(styles.export_style(after), band_map)
    styles.apply_style(before, style or job.source.style)


@contextlib.contextmanager
def _prepare_crop(
    job: upscale.Job, center: QgsPointXY, runtime: Runtime, feedback: Feedback
) -> Iterator[tuple[prepare_input.PreparedInput, bool]]:
    """Yield the input for crops near `center`, and whether it is analyzed over the full job's area."""
    source = job.source
    _, columns, rows = extents.snap_to_pixels(source, job.bounds)
    is_large = columns * rows > MAX_COPY_PX[0] * MAX_COPY_PX[1]
    is_exact = not (is_large and prepare_input.needs_copy(source, runtime, feedback))
    bounds = job.bounds if is_exact else extents.get_centered_bounds(source, center, MAX_COPY_PX, job.bounds)
    with prepare_input.prepare_input(source, bounds, runtime, feedback) as prepared:
        yield prepared, is_exact


def _upscale_crop(
    job: upscale.Job,
    crop: QgsRectangle,
    destination: Path,
    session: PreviewSession,
    prepared: prepare_input.PreparedInput,
    runtime: Runtime,
    feedback: Feedback,
) -> upscale.Job:
    crop_job = replace(job, bounds=crop, destination=destination, uncertainty=None)
    arguments = [f"--survey={session.scratch_directory.path / 'patch_cache'}"]
    upscale.upscale_dataset(crop_job, prepared, arguments, runtime, feedback, session.server)
    return crop_job


def _render_pair(job: upscale.Job, name: str) -> tuple[QImage, QImage]:
    source = job.source
    name = (source.layout and source.layout.composite_uri) or name
    before, after = open_layer(name), open_layer(str(job.destination))
    job.style_output(after)
    match_source_style(job, before, after)

    crop, columns, rows = extents.snap_to_pixels(source, job.bounds)
    fitted_size = QSizeF(crop.width(), crop.height()).scaled(
        columns * ZOOM, rows * ZOOM, Qt.AspectRatioMode.KeepAspectRatio
    )
    size = fitted_size.toSize().expandedTo(QSize(1, 1))
    # Rendering takes time for each pixel, so it uses the output's resolution, and is then magnified.
    output_size = QSizeF(columns * job.options.scale, rows * job.options.scale)
    render_size = fitted_size.scaled(output_size, Qt.AspectRatioMode.KeepAspectRatioByExpanding).toSize()
    render_size = render_size.boundedTo(size).expandedTo(QSize(1, 1))
    # QGIS renders a non-georeferenced raster at one unit per pixel, so the crop has its own origin.
    is_georeferenced = gdal_io.is_georeferenced(gdal_io.open_dataset(source.data_sources[0], name))
    after_extent = crop if is_georeferenced else after.extent()
    return (
        _render_layer(before, crop, render_size).scaled(size),
        _render_layer(after, after_extent, render_size).scaled(size),
    )


def _render_layer(layer: QgsRasterLayer, extent: QgsRectangle, size: QSize) -> QImage:
    map_settings = QgsMapSettings()
    map_settings.setLayers([layer])
    map_settings.setDestinationCrs(layer.crs())
    map_settings.setBackgroundColor(QColor(Qt.GlobalColor.transparent))
    map_settings.setOutputSize(size)
    map_settings.setExtent(extent)
    image = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(Qt.GlobalColor.transparent)
    painter = QPainter(image)
    QgsMapRendererCustomPainterJob(map_settings, painter).renderSynchronously()
    painter.end()
    return image
