"""Export of a layer's area to a GeoTIFF through its QGIS data provider, as for XYZ and WMS layers."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateTransformContext,
    QgsRasterBlockFeedback,
    QgsRasterFileWriter,
    QgsRasterNuller,
    QgsRasterPipe,
    QgsRasterRange,
    QgsRectangle,
)
from qgis.PyQt.QtCore import Qt, QTimer

from ..common.errors import PluginError
from ..common.feedback import Feedback, raise_if_cancelled
from ..common.formatting import format_number, tr
from . import extents, gdal_io, reply_monitor, xyz
from .layer_info import DataSource, LayerInfo, open_layer

MAX_WEB_PIXELS = 400e6
POLL_INTERVAL_MS = 50


def validate_size(source: LayerInfo, columns: int, rows: int) -> None:
    """Reject a web layer export of `columns` by `rows` pixels that exceeds `MAX_WEB_PIXELS`.

    Raises:
        PluginError: The export is too large.
    """
    if source.data_sources[0].provider != "gdal" and columns * rows > MAX_WEB_PIXELS:
        message = tr(
            "{} would be fetched as {} million pixels, and the limit is {}. Choose a smaller area or larger "
            "source pixels."
        )
        raise PluginError(
            message.format(
                source.name, format_number(columns * rows / 1e6), format_number(MAX_WEB_PIXELS / 1e6)
            )
        )


def export_geotiff(
    source: LayerInfo, data_source: DataSource, bounds: QgsRectangle, path: Path, feedback: Feedback
) -> None:
    """Export an area of a layer.

    Args:
        source: The layer or stack that defines the pixel grid.
        data_source: The member of `source` to read.
        bounds: The area, in the layer's CRS.
        path: The GeoTIFF to write.
        feedback: Receives progress, and signals cancellation.

    Raises:
        PluginError: The area is too large, or a request failed.
    """
    bounds, columns, rows = extents.snap_to_pixels(source, bounds)
    validate_size(source, columns, rows)
    if xyz.is_xyz_layer(source, data_source):
        xyz.fetch_tiles(source, data_source, bounds, path, feedback)
    else:
        _write_from_provider(source, data_source, bounds, (columns, rows), path, feedback)


def _write_from_provider(
    source: LayerInfo,
    data_source: DataSource,
    bounds: QgsRectangle,
    size_px: tuple[int, int],
    path: Path,
    feedback: Feedback,
) -> None:
    layer = open_layer(data_source.uri, data_source.provider)
    if not layer.isValid():
        raise PluginError(
            tr("{} cannot be opened. Check that it renders in the map.").format(data_source.name)
        )
    provider = layer.dataProvider().clone()
    pipe = QgsRasterPipe()
    pipe.set(provider)
    if any(nodata.ranges or nodata.ignores_file_value for nodata in data_source.nodata):
        nuller = QgsRasterNuller()
        for band, nodata in enumerate(data_source.nodata, 1):
            provider.setUseSourceNoDataValue(band, not nodata.ignores_file_value)
            nuller.setNoData(band, [QgsRasterRange(*value_range) for value_range in nodata.ranges])
        pipe.insert(1, nuller)

    # The timer fires in the event loop in which the provider waits for its server.
    block_feedback, poll_timer = QgsRasterBlockFeedback(), QTimer()

    def forward_feedback() -> None:
        feedback.setProgress(block_feedback.progress())
        if feedback.isCanceled():
            block_feedback.cancel()

    poll_timer.timeout.connect(forward_feedback, Qt.ConnectionType.DirectConnection)
    block_feedback.progressChanged.connect(lambda _: forward_feedback(), Qt.ConnectionType.DirectConnection)
    poll_timer.start(POLL_INTERVAL_MS)
    writer = QgsRasterFileWriter(str(path))
    # QGIS 3.44 renamed this method.
    set_creation_options = getattr(writer, "setCreationOptions", None) or writer.setCreateOptions
    set_creation_options(gdal_io.COPY_OPTIONS)
    with (
        reply_monitor.monitor_current_thread() as thread_monitor,
        reply_monitor.monitor_tile_requests() as tile_monitor,
    ):
        writer_error = writer.writeRaster(
            pipe, *size_px, bounds, source.crs, QgsCoordinateTransformContext(), block_feedback
        )
        poll_timer.stop()
        raise_if_cancelled(feedback)
        if writer_error != QgsRasterFileWriter.WriterError.NoError:
            raise gdal_io.create_read_error(
                data_source, f"Writer: {writer_error}. Requests: {thread_monitor.get_failures(False)}"
            )
        min_alpha, max_alpha = (
            _get_alpha_range(data_source, path)
            if data_source.provider == "wms" and source.expands_to_rgb
            else (0, 0)
        )
        failures = thread_monitor.get_failures(max_alpha > 0)
        # These include other layers' tiles, so they count only if the export has transparent pixels.
        if source.zoom_levels and min_alpha == 0:
            reply_monitor.flush_queued_signals(feedback)
            failures |= tile_monitor.get_failures(max_alpha > 0)
    if failures:
        raise gdal_io.create_read_error(data_source, f"Requests: {sorted(failures)}")


def _get_alpha_range(data_source: DataSource, path: Path) -> tuple[float, float]:
    """Return the minimum and maximum of the last band, which is alpha in a server-rendered image."""
    dataset = gdal_io.open_dataset(data_source, str(path))
    try:
        return dataset.GetRasterBand(dataset.RasterCount).ComputeRasterMinMax(False)
    finally:
        del dataset  # A traceback would keep the file open, and Windows could not delete it.
