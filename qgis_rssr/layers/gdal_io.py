"""Raster I/O with QGIS's GDAL: opening datasets, copying windows and writing VRTs."""

from __future__ import annotations

import html
from collections.abc import Callable
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsRectangle

from ..common.errors import PluginError
from ..common.feedback import Feedback, raise_if_cancelled
from ..common.formatting import tr
from . import extents
from .layer_info import DataSource, split_uri

Window = tuple[int, int, int, int]
"""Column, row, width and height, in pixels."""

COPY_OPTIONS = ["TILED=YES", "BIGTIFF=IF_SAFER"]
POINTS_PER_EDGE = 9


def call_gdal(data_source: DataSource, action: Callable[[], gdal.Dataset | None]) -> gdal.Dataset:
    """Return the dataset from `action`, whether or not GDAL's process-wide exceptions are enabled.

    Raises:
        PluginError: `action` raised or returned None. The message names the layer of `data_source`.
    """
    try:
        dataset, cause = action(), gdal.GetLastErrorMsg()
    except RuntimeError as error:
        dataset, cause = None, str(error)
    if dataset is None:
        cause = cause.replace(split_uri(data_source.uri)[0], data_source.name).rstrip(".")
        message = tr("QGIS could not read or copy {}: {}. Check the file and the free disk space.")
        raise PluginError(message.format(data_source.name, cause))
    return dataset


def create_read_error(data_source: DataSource, details: str) -> PluginError:
    """Return the error for a partial read of `data_source`, with `details` for the log."""
    message = tr(
        "{} could not be read completely, so nothing was upscaled. Check that it renders in the map"
        " at this resolution and that there is free disk space."
    )
    return PluginError(message.format(data_source.name), details)


def open_dataset(data_source: DataSource, uri: str) -> gdal.Dataset:
    """Open `uri`, which may have QGIS open options. Errors name the layer of `data_source`."""
    name, options = split_uri(uri)
    return call_gdal(
        data_source, lambda: gdal.OpenEx(name, gdal.OF_RASTER | gdal.OF_VERBOSE_ERROR, open_options=options)
    )


def has_geotransform(dataset: gdal.Dataset) -> bool:
    """Return whether `dataset` has an affine geotransform."""
    return dataset.GetGeoTransform(can_return_null=True) is not None


def is_georeferenced(dataset: gdal.Dataset) -> bool:
    """Return whether `dataset` has a geotransform, GCPs or RPCs."""
    return has_geotransform(dataset) or dataset.GetGCPCount() > 0 or bool(dataset.GetMetadata("RPC"))


def get_window(dataset: gdal.Dataset, bounds: QgsRectangle, margin_px: int = 0) -> Window:
    """Return the pixel window of `dataset` that covers `bounds` (in layer coordinates) and `margin_px`."""
    fractions = [index / (POINTS_PER_EDGE - 1) for index in range(POINTS_PER_EDGE)]
    points = [
        (bounds.xMinimum() + x_fraction * bounds.width(), bounds.yMinimum() + y_fraction * bounds.height())
        for x_fraction in fractions
        for y_fraction in fractions
    ]
    if is_georeferenced(dataset):
        transformed, succeeded = gdal.Transformer(dataset, None, []).TransformPoints(True, points)
        pixels = [point[:2] for point, is_valid in zip(transformed, succeeded) if is_valid]
    else:
        pixels = [(x, -y) for x, y in points]
    (left, right), (top, bottom) = (
        extents.get_pixel_range(min(axis), max(axis) - min(axis), 1.0, size, margin_px)
        for axis, size in zip(zip(*pixels), (dataset.RasterXSize, dataset.RasterYSize))
    )
    return left, top, right - left, bottom - top


def copy_window(
    data_source: DataSource, dataset: gdal.Dataset, window: Window | None, path: Path, feedback: Feedback
) -> None:
    """Copy `window` of `dataset`, or all of it if None, to the GeoTIFF `path`."""

    def on_progress(fraction: float, *_: object) -> bool:
        feedback.setProgress(100 * fraction)
        return not feedback.isCanceled()

    options = {"srcWin": window, "creationOptions": COPY_OPTIONS, "callback": on_progress}
    try:
        call_gdal(data_source, lambda: gdal.Translate(str(path), dataset, format="GTiff", **options))
    finally:
        raise_if_cancelled(feedback)


def write_override_vrt(data_source: DataSource, uri: str, crs_wkt: str, path: Path) -> None:
    """Write a VRT of `uri` to `path`, with the CRS and nodata values from the layer's properties."""
    dataset = open_dataset(data_source, uri)
    # With a modifying option, GDAL wraps a VRT input instead of copying it: one source per band.
    vrt = call_gdal(data_source, lambda: gdal.Translate(str(path), dataset, format="VRT", noData="none"))
    if data_source.overrides_crs and vrt.GetGCPCount():
        vrt.SetGCPs(vrt.GetGCPs(), crs_wkt)
    elif data_source.overrides_crs:
        vrt.SetProjection(crs_wkt)
    for bidx, nodata in enumerate(data_source.nodata, 1):
        source_band, band = dataset.GetRasterBand(bidx), vrt.GetRasterBand(bidx)
        values = [] if nodata.ignores_file_value else [source_band.GetNoDataValue()]
        values += [_unscale_value(source_band, scaled_value) for scaled_value, _ in nodata.ranges]
        values = [value for value in values if value is not None]
        if values:
            band.SetNoDataValue(values[0])
        if len(values) > 1:  # Pixels that a source skips take the band's nodata value.
            band.SetMetadataItem("source_0", format_source_xml(uri, bidx, values[1]), "vrt_sources")
    vrt.FlushCache()


def _unscale_value(band: gdal.Band, scaled_value: float) -> float | None:
    """Undo the scale and offset of `scaled_value`. Return None if the band's type cannot hold the result."""
    stored = (scaled_value - (band.GetOffset() or 0.0)) / (band.GetScale() or 1.0)
    name = gdal.GetDataTypeName(band.DataType)
    if "Float" in name:
        return stored
    bits = (getattr(gdal, "GetDataTypeSizeBits", None) or gdal.GetDataTypeSize)(band.DataType)
    minimum = -(2 ** (bits - 1)) if name.startswith("Int") else 0
    is_representable = abs(stored - round(stored)) < 1e-3 and minimum <= round(stored) < minimum + 2**bits
    return round(stored) if is_representable else None


def format_source_xml(uri: str, band: int, nodata_value: float | None = None, rectangles: str = "") -> str:
    """Return a VRT source for `band` of `uri`. It skips `nodata_value`, and `rectangles` position it."""
    name, options = split_uri(uri)
    pairs = [html.escape(option).partition("=") for option in options]
    items = "".join(f'<OOI key="{key}">{value}</OOI>' for key, _, value in pairs)
    source = f"<SourceFilename>{html.escape(name)}</SourceFilename><OpenOptions>{items}</OpenOptions>"
    source += f"<SourceBand>{band}</SourceBand>{rectangles}"
    if nodata_value is None:
        return f"<SimpleSource>{source}</SimpleSource>"
    return f"<ComplexSource>{source}<NODATA>{nodata_value!r}</NODATA></ComplexSource>"
