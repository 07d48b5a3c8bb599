"""Immutable descriptions of raster layers, which outlive the layer and are safe to pass between threads.

Create them on the main thread. Coordinates are in the layer's CRS, as QGIS displays them.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from osgeo import gdal
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsRasterDataProvider,
    QgsRasterInterface,
    QgsRasterLayer,
    QgsRectangle,
)

from ..common.errors import PluginError
from ..common.formatting import tr
from . import styles

MAX_MERGED_NAMES = 4
PRODUCT_PROPERTY = "rssr/product"
"""The custom property that holds the path or URL of the product that a layer displays."""


@dataclass(frozen=True)
class NodataSettings:
    """The nodata settings of one band in the layer's properties, with scale and offset applied."""

    ignores_file_value: bool
    ranges: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class DataSource:
    """The provider and URI of one layer, with the overrides from its properties."""

    name: str
    uri: str = field(repr=False)  # May contain a password.
    provider: str
    nodata: tuple[NodataSettings, ...]
    overrides_crs: bool


@dataclass(frozen=True)
class BandLayout:
    """The bands that one job writes, as `rssr info` reports them."""

    summary: str
    band_numbers: tuple[int, ...]
    """The source band of each output band, from 1."""
    fused_band_count: int
    composite_uri: str = ""
    """A VRT that draws a product or a stack on the grid of its displayed bands."""


@dataclass(frozen=True)
class LayerInfo:
    """A raster layer, a satellite product, or a stack of layers. The grid is that of the finest band."""

    name: str
    layer_id: str
    data_sources: tuple[DataSource, ...]
    crs: QgsCoordinateReferenceSystem
    extent: QgsRectangle
    pixel_size: tuple[float, float] | None
    """None for a web layer until `with_resolution` sets it."""
    zoom_levels: tuple[float, ...]
    band_count: int
    sample_bytes: int
    expands_to_rgb: bool
    """True for paletted and server-rendered layers, whose output holds RGB instead of the source values."""
    style: str
    """QML, or empty if the output is to be drawn in true color."""
    is_product: bool = False
    members: tuple[LayerInfo, ...] = ()
    """The layers of a stack."""
    layout: BandLayout | None = None

    def with_resolution(self, resolution: float) -> LayerInfo:
        """Return a web layer at the zoom level nearest to `resolution`, and any other layer unchanged.

        Using a native zoom level avoids the blur of resampling.
        """
        if self.pixel_size:
            return self
        size = min(
            self.zoom_levels,
            key=lambda level: max(level / resolution, resolution / level),
            default=resolution,
        )
        return replace(self, pixel_size=(size, size))


def describe_layer(layer: QgsRasterLayer) -> LayerInfo:
    """Return the `LayerInfo` of `layer`.

    Raises:
        PluginError: `layer` is invalid.
    """
    if not layer.isValid():
        raise PluginError(
            tr("The data source is unreadable. Repair the layer {} first.").format(layer.name())
        )
    provider = layer.dataProvider()
    uri = provider.dataSourceUri(layer.providerType() == "gdal")
    bands = range(1, _get_file_band_count(layer, uri) + 1)
    has_size = provider.capabilities() & QgsRasterInterface.Capability.Size
    is_rendered_rgba = styles.is_rendered_rgba(layer)
    product = layer.customProperty(PRODUCT_PROPERTY, "")
    data_source = DataSource(
        name=layer.name(),
        uri=product or uri,
        provider=layer.providerType(),
        nodata=tuple(_get_nodata_settings(provider, band) for band in bands),
        overrides_crs=layer.crs().isValid() and layer.crs() != provider.crs(),
    )
    return LayerInfo(
        name=layer.name(),
        layer_id=layer.id(),
        data_sources=(data_source,),
        crs=layer.crs(),
        extent=layer.extent(),
        pixel_size=(layer.rasterUnitsPerPixelX(), layer.rasterUnitsPerPixelY()) if has_size else None,
        zoom_levels=tuple(provider.nativeResolutions()),
        band_count=4 if is_rendered_rgba else len(bands),
        sample_bytes=1 if is_rendered_rgba else provider.dataTypeSize(1),
        expands_to_rgb=is_rendered_rgba or bool(provider.colorTable(1)),
        style=styles.export_style(layer),
        is_product=bool(product),
    )


def open_layer(uri: str, provider: str = "gdal") -> QgsRasterLayer:
    """Open a layer outside the project, without prompting the user for a CRS."""
    options = QgsRasterLayer.LayerOptions()
    options.skipCrsValidation = True
    return QgsRasterLayer(uri, "", provider, options)


def split_uri(uri: str) -> tuple[str, list[str]]:
    """Split a QGIS `uri` into the GDAL dataset name and the open options."""
    name, *extras = re.split(r"\|(?=option:|credential:)", uri)
    return name, [extra.removeprefix("option:") for extra in extras if extra.startswith("option:")]


def _get_file_band_count(layer: QgsRasterLayer, uri: str) -> int:
    """Return the file's band count. QGIS exposes a mask as an additional alpha band."""
    count = layer.bandCount()
    if layer.providerType() != "gdal" or layer.dataProvider().colorInterpretationName(count) != "Alpha":
        return count
    name, options = split_uri(uri)
    with contextlib.suppress(RuntimeError, AttributeError):  # The job reports an unreadable file.
        return gdal.OpenEx(name, gdal.OF_RASTER, open_options=options).RasterCount
    return count


def _get_nodata_settings(provider: QgsRasterDataProvider, band: int) -> NodataSettings:
    ignored = provider.sourceHasNoDataValue(band) and not provider.useSourceNoDataValue(band)
    return NodataSettings(
        ignored,
        tuple((value_range.min(), value_range.max()) for value_range in provider.userNoDataValues(band)),
    )


def look_like_bands(sources: Sequence[LayerInfo]) -> bool:
    """Return whether `sources` are probably bands of one scene, not separate images.

    This only sets the dock's default. The backend decides whether their grids can be stacked.
    """
    first = sources[0]
    tolerance = max(max(source.pixel_size or (0.0,)) for source in sources)
    share_extent = all(
        source.crs == first.crs
        and source.extent.buffered(tolerance).contains(first.extent)
        and first.extent.buffered(tolerance).contains(source.extent)
        for source in sources
    )
    image_sizes = [source.pixel_size for source in sources if source.band_count > 1]
    return share_extent and len(set(image_sizes)) == len(image_sizes)


def stack_layers(sources: Sequence[LayerInfo]) -> LayerInfo:
    """Combine layers into one `LayerInfo`, with bands in the order of `sources`.

    Raises:
        PluginError: One of `sources` is a product or a web layer.
    """
    for source in sources:
        if source.is_product or not source.pixel_size:
            message = tr("A product or a web layer cannot be stacked. Upscale {} separately.")
            raise PluginError(message.format(source.name))
    return replace(
        min(sources, key=lambda source: source.pixel_size or ()),
        name=_format_stack_name([source.name for source in sources]),
        data_sources=tuple(data_source for source in sources for data_source in source.data_sources),
        band_count=sum(source.band_count for source in sources),
        sample_bytes=max(source.sample_bytes for source in sources),
        expands_to_rgb=False,
        style="",
        members=tuple(sources),
    )


def _format_stack_name(names: Sequence[str]) -> str:
    """Merge layer names: `T32_B02_10m` and `T32_B03_10m` give `T32_B02+B03_10m`."""
    name_tokens = [re.split(r"([_ ])", name) for name in names]
    if len(names) > MAX_MERGED_NAMES or len({len(tokens) for tokens in name_tokens}) > 1:
        return f"{names[0]}+{len(names) - 1}"
    return "".join("+".join(dict.fromkeys(column)) for column in zip(*name_tokens))


def sort_by_name(sources: Sequence[LayerInfo]) -> list[LayerInfo]:
    """Return `sources` in natural sort order: B2 before B10, and B8 before B8A."""

    def get_sort_key(source: LayerInfo) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), source.name.casefold())

    return sorted(sources, key=get_sort_key)
