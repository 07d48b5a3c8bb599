"""VRTs that let QGIS draw the bands of a product or a stack, which lie in several files and grids."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from osgeo import gdal

from . import extents, gdal_io
from .layer_info import LayerInfo


@dataclass(frozen=True)
class CompositeBand:
    """Band `index` of the dataset `uri`, with its name and units. An empty `uri` gives an empty band."""

    name: str
    uri: str
    index: int
    ratio: int
    """The pixel size relative to the finest band."""
    scale: float
    offset: float
    nodata: float | None


def write_composite(source: LayerInfo, bands: Sequence[CompositeBand], path: Path) -> None:
    """Write a VRT of `bands`, which belong to `source`, to `path`, on the finest of their grids.

    Raises:
        PluginError: QGIS's GDAL cannot open a band.
    """
    data_source = source.data_sources[0]
    datasets = {band.uri: gdal_io.open_dataset(data_source, band.uri) for band in bands if band.uri}
    transforms = {band.uri: _get_geotransform(datasets[band.uri], band, source) for band in bands if band.uri}
    finest_uri = max(datasets, key=lambda uri: datasets[uri].RasterXSize)
    finest = datasets[finest_uri]
    size = finest.RasterXSize, finest.RasterYSize
    vrt = gdal_io.call_gdal(data_source, lambda: gdal.GetDriverByName("VRT").Create(str(path), *size, 0))
    if source.is_product or gdal_io.has_geotransform(finest):
        vrt.SetGeoTransform(transforms[finest_uri])
        vrt.SetProjection(source.crs.toWkt())
    elif finest.GetGCPCount():
        vrt.SetGCPs(finest.GetGCPs(), finest.GetGCPProjection())
    vrt.SetMetadata(finest.GetMetadata("RPC") or {}, "RPC")
    for bidx, band in enumerate(bands, 1):
        dataset = datasets.get(band.uri)
        vrt.AddBand(dataset.GetRasterBand(band.index).DataType if dataset else gdal.GDT_Float32)
        vrt_band = vrt.GetRasterBand(bidx)
        vrt_band.SetDescription(band.name)
        vrt_band.SetScale(band.scale)
        vrt_band.SetOffset(band.offset)
        if band.nodata is not None:
            with contextlib.suppress(RuntimeError):  # The value is outside this band's data type.
                vrt_band.SetNoDataValue(band.nodata)
        if dataset:
            rectangles = _format_rectangles(dataset, transforms[band.uri], transforms[finest_uri])
            source_xml = gdal_io.format_source_xml(band.uri, band.index, rectangles=rectangles)
            vrt_band.SetMetadataItem("source_0", source_xml, "new_vrt_sources")
    vrt.FlushCache()


def _get_geotransform(dataset: gdal.Dataset, band: CompositeBand, source: LayerInfo) -> Sequence[float]:
    """Return the geotransform of `band`. If only a product's metadata has one, the grids are concentric."""
    if not source.is_product or gdal_io.has_geotransform(dataset):
        return dataset.GetGeoTransform()
    size_x, size_y = (band.ratio * size for size in extents.get_pixel_size(source))
    center = source.extent.center()
    left, top = center.x() - size_x * dataset.RasterXSize / 2, center.y() + size_y * dataset.RasterYSize / 2
    return left, size_x, 0, top, 0, -size_y


def _format_rectangles(dataset: gdal.Dataset, transform: Sequence[float], target: Sequence[float]) -> str:
    """Return the VRT elements that position `dataset`, by `transform`, on the geotransform `target`."""
    to_target = gdal.InvGeoTransform(target)
    width, height = dataset.RasterXSize, dataset.RasterYSize
    (left, top), (right, bottom) = (
        gdal.ApplyGeoTransform(to_target, *gdal.ApplyGeoTransform(transform, *corner))
        for corner in ((0, 0), (width, height))
    )
    return (
        f'<SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{height}"/>'
        f'<DstRect xOff="{left:.6f}" yOff="{top:.6f}" xSize="{right - left:.6f}" ySize="{bottom - top:.6f}"/>'
    )
