"""Conversion of a layer to dataset names that the backend can open.

| Layer | Backend input |
|---|---|
| A product, or a local raster that the backend's GDAL reads | The same name |
| ... with a CRS, nodata or open options set in QGIS | A VRT that adds them |
| A remote raster, or a format that only QGIS's GDAL reads | A GeoTIFF copy of the area, on its native grid |
| XYZ, WMS and other providers | A GeoTIFF of the area, at the source's resolution |

The scene analysis covers the whole raster in the first two cases, and the area and its margin in the others.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsCoordinateReferenceSystem, QgsRectangle

from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.formatting import format_length, tr
from ..common.scratch import ScratchDirectory
from ..layers import extents, gdal_io, provider_export
from ..layers.layer_info import DataSource, LayerInfo, split_uri
from ..runtime import client
from ..runtime.installation import Runtime

MARGIN_PX = 64
"""The buffer around a copied area, so that the area's edge is not treated as the raster's edge."""

MAX_STEM_LENGTH = 80
QGIS_ONLY_PATH_PATTERN = re.compile(r"/vsi(?!zip/|tar/|gzip/|subfile/)\w+[/?]|\b(?:https?|ftp)://")
WEB_DRIVERS = {"WMS", "WMTS", "WCS", "OGCAPI", "PostGISRaster"}

_drivers_by_runtime: dict[Runtime, frozenset[str]] = {}


@dataclass(frozen=True)
class CopyArea:
    """The part of a layer to copy, and whether its QGIS provider reads it instead of GDAL."""

    bounds: QgsRectangle | None
    margin_px: int
    uses_provider: bool


@dataclass(frozen=True)
class PreparedInput:
    """The dataset name of each layer of `source`, and a scratch directory."""

    source: LayerInfo
    names: tuple[str, ...]
    directory: Path

    def to_arguments(self) -> list[str]:
        """Return the input arguments, which end the command line."""
        return [*(["--stack"] if self.source.members else []), "--", *self.names]

    def get_area_arguments(self, bounds: QgsRectangle | None) -> list[str]:
        """Return the `--bounds` or `--window` arguments that select `bounds`."""
        if bounds is None:
            return []
        if not self.source.is_product:
            dataset = gdal_io.open_dataset(self.source.data_sources[0], self.names[0])
            if not gdal_io.has_geotransform(dataset):
                return ["--window", *map(str, gdal_io.get_window(dataset, bounds))]
        corners = (bounds.xMinimum(), bounds.yMinimum(), bounds.xMaximum(), bounds.yMaximum())
        return ["--bounds", *(f"{value:.15f}" for value in corners)]


@contextlib.contextmanager
def prepare_input(
    source: LayerInfo, bounds: QgsRectangle | None, runtime: Runtime, feedback: Feedback
) -> Iterator[PreparedInput]:
    """Make a layer readable by the backend for the duration of the context.

    Args:
        source: The layer, product or stack.
        bounds: The area that must be readable, or None for the whole layer.
        runtime: The backend runtime, whose GDAL drivers decide whether a copy is needed.
        feedback: Receives progress, and signals cancellation.
    """
    with ScratchDirectory() as directory:
        is_copied = needs_copy(source, runtime, feedback)
        if is_copied:
            feedback.setProgressText(tr("Reading the layer…"))
            pixel_size = format_length(extents.get_pixel_size(source)[0], source.crs)
            feedback.pushInfo(tr("QGIS exports {} with a pixel size of {}.").format(source.name, pixel_size))
        members, margin_px = source.members or (source,), MARGIN_PX
        if source.members and bounds is not None:  # The copies of all members must cover the same area.
            coarsest = max(members, key=extents.get_pixel_size)
            bounds, margin_px = extents.snap_to_pixels(coarsest, bounds, MARGIN_PX)[0], 0
        copy_area = CopyArea(bounds, margin_px, any(map(_needs_provider, source.data_sources)))
        names = [
            _prepare_layer(member, copy_area if is_copied else None, directory / str(index), feedback)
            for index, member in enumerate(members)
        ]
        yield PreparedInput(source, tuple(names), directory)


def needs_copy(source: LayerInfo, runtime: Runtime, feedback: Feedback) -> bool:
    """Return whether QGIS must export `source` because `runtime` cannot read it directly."""

    def is_driver_supported(driver: str) -> bool:
        if driver in ("GTiff", "VRT"):
            return True
        if runtime not in _drivers_by_runtime:
            _drivers_by_runtime[runtime] = client.diagnose_runtime(runtime, feedback, skip_gpu=True).drivers
        return driver in _drivers_by_runtime[runtime] - WEB_DRIVERS

    def is_directly_readable(data_source: DataSource) -> bool:
        if _needs_provider(data_source) or QGIS_ONLY_PATH_PATTERN.search(data_source.uri):
            return False
        dataset = gdal_io.open_dataset(data_source, data_source.uri)
        drivers = [dataset.GetDriver()]
        if drivers[0].ShortName == "VRT":
            members = dataset.GetFileList() or []
            if any(map(QGIS_ONLY_PATH_PATTERN.search, members)):
                return False
            drivers += map(gdal.IdentifyDriver, {Path(name).suffix: name for name in members}.values())
        return all(is_driver_supported(driver.ShortName) for driver in drivers if driver)

    return not source.is_product and not all(map(is_directly_readable, source.data_sources))


def _needs_provider(data_source: DataSource) -> bool:
    """Return whether only the QGIS provider can read the layer. A VRT adds at most one nodata value."""
    band_ranges = [nodata.ranges for nodata in data_source.nodata]
    return data_source.provider != "gdal" or any(
        len(ranges) > 1 or low != high for ranges in band_ranges for low, high in ranges
    )


def _prepare_layer(source: LayerInfo, area: CopyArea | None, directory: Path, feedback: Feedback) -> str:
    """Return the dataset name of one layer. It is copied into `directory` unless `area` is None."""
    (data_source,) = source.data_sources
    uri = data_source.uri
    if source.is_product:
        return uri
    directory.mkdir()
    # The backend recognizes a band such as B04 by its file name.
    file_name = (
        Path(split_uri(uri)[0].partition("?")[0]).stem if data_source.provider == "gdal" else source.name
    )
    stem = re.sub(r"[^\w-]+", "_", file_name, flags=re.ASCII)[-MAX_STEM_LENGTH:] or "input"
    copy_path, vrt_path = directory / f"{stem}.tif", directory / f"{stem}.vrt"
    if area and area.uses_provider:
        bounds = extents.snap_to_pixels(source, area.bounds, area.margin_px)[0]
        provider_export.export_geotiff(source, data_source, bounds, copy_path, feedback)
        return str(copy_path)
    if area:
        dataset = gdal_io.open_dataset(data_source, uri)
        # Without a georeference, a cropped copy would lose its offset in the raster.
        is_cropped = area.bounds is not None and gdal_io.is_georeferenced(dataset)
        window = gdal_io.get_window(dataset, area.bounds, area.margin_px) if is_cropped else None
        gdal_io.copy_window(data_source, dataset, window, copy_path, feedback)
        uri = str(copy_path)
    name, open_options = split_uri(uri)
    if (
        open_options
        or data_source.overrides_crs
        or any(nodata.ignores_file_value or nodata.ranges for nodata in data_source.nodata)
    ):
        wkt = source.crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED_GDAL)
        gdal_io.write_override_vrt(data_source, uri, wkt, vrt_path)
        return str(vrt_path)
    return name


def list_source_files(source: LayerInfo) -> list[Path]:
    """Return the files that GDAL reads for `source`."""
    if source.is_product:
        return []  # The backend reads a product itself, and protects its files.
    gdal_sources = [data_source for data_source in source.data_sources if data_source.provider == "gdal"]
    return [
        Path(name)
        for data_source in gdal_sources
        for name in gdal_io.open_dataset(data_source, data_source.uri).GetFileList() or []
    ]


@contextlib.contextmanager
def use_layer_names_in_errors(prepared: PreparedInput) -> Iterator[None]:
    """In errors raised inside the context, replace the inputs' paths by layer names."""
    try:
        yield
    except PluginError as error:
        message = str(error)
        for name, data_source in zip(prepared.names, prepared.source.data_sources):
            if name != data_source.uri or prepared.source.members:
                message = message.replace(name, data_source.name)
            else:
                message = message.replace(f": {name}. ", f": {data_source.name}. ", 1)
        raise PluginError(message, error.details) from error
