"""`rssr info` for inputs whose bands only the backend knows: products, stacks and bands selected by name."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qgis.core import QgsApplication, QgsCoordinateReferenceSystem, QgsProcessingUtils, QgsRectangle
from qgis.PyQt.QtCore import QFileInfo

from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.options import Options
from ..layers import composites, extents, styles
from ..layers.layer_info import BandLayout, DataSource, LayerInfo, open_layer
from ..runtime import client
from ..runtime.installation import Runtime
from ..runtime.results import RasterDescription
from .prepare_input import prepare_input, use_layer_names_in_errors

SAMPLE_PX = (64, 64)
"""The area that is copied for `rssr info` if the backend cannot read a layer itself."""
PRODUCT_SUFFIXES = (".zip", ".safe", ".xml", ".tar", ".tar.gz", ".tgz", ".txt", ".json")


def needs_inspection(source: LayerInfo, options: Options) -> bool:
    """Return whether only the backend can tell which bands a job on `source` with `options` writes."""
    has_band_names = any(isinstance(band, str) for band in options.bands)
    return source.is_product or bool(source.members) or options.scale == 1 or has_band_names


def inspect_source(
    source: LayerInfo, options: Options, runtime: Runtime, feedback: Feedback, is_drawn: bool = True
) -> LayerInfo:
    """Return `source` with the `layout` that `options` give.

    Args:
        source: A layer, a product or a stack.
        options: Only the scale and the bands apply.
        runtime: The backend runtime.
        feedback: Signals cancellation.
        is_drawn: Whether to prepare a product or a stack for drawing, as previews need.

    Raises:
        PluginError: The backend rejects the input or the options.
    """
    sample = extents.get_centered_bounds(source, source.extent.center(), SAMPLE_PX, None)
    with prepare_input(source, sample, runtime, feedback) as prepared, use_layer_names_in_errors(prepared):
        arguments = [*Options(options.scale, bands=options.bands).to_arguments(), *prepared.to_arguments()]
        description = client.describe_raster(runtime, arguments, feedback)
    layout = BandLayout(
        description.summary,
        description.output_bands,
        sum(description.bands[number - 1].ratio > 1 for number in description.output_bands),
    )
    source = replace(source, layout=layout, sample_bytes=description.sample_bytes)
    if not (source.is_product or source.members):
        return source

    drawn_bands: Sequence[int] = styles.list_rendered_bands(source.style)
    if not drawn_bands or not set(drawn_bands) <= set(layout.band_numbers):
        source, drawn_bands = replace(source, style=""), description.display_bands
    if not is_drawn:
        return source
    layer_uris = {name: item.uri for name, item in zip(prepared.names, source.data_sources)}
    bands = [
        replace(band, uri=layer_uris.get(band.uri, band.uri) if number in drawn_bands else "")
        for number, band in enumerate(_list_composite_bands(description), 1)
    ]
    path = Path(QgsProcessingUtils.generateTempFilename("composite.vrt"))
    composites.write_composite(source, bands, path)
    style = source.style or _create_style(path, drawn_bands)
    return replace(source, layout=replace(layout, composite_uri=str(path)), style=style)


def may_be_product(name: str) -> bool:
    """Return whether the file name or URL `name` has the form of a product."""
    return name.lower().endswith(PRODUCT_SUFFIXES) or QFileInfo(name).isDir()


def create_product_info(name: str, description: RasterDescription) -> LayerInfo:
    """Return the `LayerInfo` of the product `name`, which has no layer."""
    width, height = description.size_px
    a, b, _, d, e, _ = description.transform or (1, 0, 0, 0, -1, 0)
    layer_name = get_product_name(name)
    return LayerInfo(
        name=layer_name,
        layer_id="",
        data_sources=(DataSource(layer_name, name, "gdal", (), overrides_crs=False),),
        crs=QgsCoordinateReferenceSystem(description.crs)
        if description.crs
        else QgsCoordinateReferenceSystem(),
        extent=QgsRectangle(*(description.bounds or (0, -height, width, 0))),
        pixel_size=(math.hypot(a, d), math.hypot(b, e)),
        zoom_levels=(),
        band_count=len(description.bands),
        sample_bytes=description.sample_bytes,
        expands_to_rgb=False,
        style="",
        is_product=True,
    )


def get_product_name(name: str) -> str:
    """Return a layer name for the product at the path or URL `name`."""
    path = Path(name.partition("?")[0])
    if path.parent.suffix.lower() == ".safe":
        path = path.parent
    return path.name.partition(".")[0].removesuffix("_MTL") or path.name


def write_product_view(name: str, runtime: Runtime, feedback: Feedback) -> tuple[str, str]:
    """Write a VRT of all bands of the product `name` into the QGIS profile, where saved projects find it.

    Returns:
        The VRT's path and its true-color QML. For a plain raster, `name` and an empty style.

    Raises:
        PluginError: `name` is neither a product nor a raster.
    """
    try:
        description = client.describe_raster(runtime, ["--", name], feedback)
    except PluginError as error:
        raise PluginError(str(error).replace(name, QFileInfo(name).fileName(), 1), error.details) from error
    if description.is_plain_raster:
        return name, ""
    directory = Path(QgsApplication.qgisSettingsDirPath(), "rssr", "products")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.vrt"
    path.with_suffix(".vrt.aux.xml").unlink(missing_ok=True)  # The statistics of an earlier file at `name`.
    composites.write_composite(
        create_product_info(name, description), _list_composite_bands(description), path
    )
    return str(path), _create_style(path, description.display_bands)


def _list_composite_bands(description: RasterDescription) -> list[composites.CompositeBand]:
    return [
        composites.CompositeBand(
            band.name, band.dataset, band.index, band.ratio, band.scale, band.offset, band.nodata
        )
        for band in description.bands
    ]


def _create_style(path: Path, bands: Sequence[int]) -> str:
    layer = open_layer(str(path))
    styles.apply_composite_style(layer, bands)
    return styles.export_style(layer)
