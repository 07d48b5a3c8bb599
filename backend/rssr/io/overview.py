"""The result of `rssr info`: an input's bands and grids, and the output that `upscale` would write."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rssr.core.raster_info import Band
from rssr.io.georeference import find_area, has_transform
from rssr.io.inputs import InputSpec, open_input, open_raster
from rssr.io.multi_grid import MultiGridRaster, wrap_file
from rssr.io.products.product import Product
from rssr.io.replication import split_replicated_bands
from rssr.io.resolution import choose_scale, get_map_unit, get_pixel_size, list_scales
from rssr.io.stack import get_band_grid, open_band_file, select_product_bands
from rssr.options import Options

_COLORS = ("red", "green", "blue")


@dataclass(frozen=True)
class BandOverview:
    """One available band. docs/cli.md specifies the fields of this module's records."""

    name: str
    selector: str
    role: str
    ratio: int
    color: str | None
    scale: float
    offset: float
    nodata: float | None
    selected: bool
    dataset: str
    index: int
    resolution: float | None = None


@dataclass(frozen=True)
class GridOverview:
    """The available bands of one resolution."""

    resolution: float | None
    ratio: int
    bands: list[str]


@dataclass(frozen=True)
class OutputOverview:
    """The planned output."""

    scale: int
    resolution: float | None
    width: int
    height: int
    dtype: str
    bands: list[str]
    true_color: list[int] | None


@dataclass(frozen=True)
class Overview:
    """An input. Its size and georeference are those of the finest grid."""

    source: str
    kind: str
    summary: str
    crs: str | None
    bounds: list[float] | None
    width: int
    height: int
    transform: list[float] | None
    unit: str
    scales: tuple[int, ...]
    grids: list[GridOverview]
    bands: list[BandOverview]
    output: OutputOverview


def describe_input(spec: InputSpec, options: Options, on_message: Callable[[str], None]) -> Overview:
    """Describe `spec` and its output for `options`. Raises RssrError where `upscale` would for the input."""
    with open_input(spec, on_message) as raster:
        dataset, output_bands = raster.dataset, raster.raster_info.bands
        scale, pixel_size = choose_scale(spec, raster, options), get_pixel_size(dataset)
        size = find_area(dataset, spec.name, options).scale(scale)
        bands = (
            _list_product_bands(spec, spec.product, raster)
            if spec.product
            else _list_file_bands(spec, raster)
        )
        colors = [band.color_interpretation for band in output_bands]
        return Overview(
            source=spec.name,
            kind=spec.product.kind if spec.product else "Raster",
            summary=_summarize(raster.band_ratios, scale, pixel_size, get_map_unit(dataset)),
            crs=dataset.crs.to_string() if dataset.crs else None,
            bounds=list(dataset.bounds) if has_transform(dataset) else None,
            width=dataset.width,
            height=dataset.height,
            transform=list(dataset.transform[:6]) if has_transform(dataset) else None,
            unit=get_map_unit(dataset),
            scales=list_scales(spec, raster),
            grids=[
                GridOverview(
                    pixel_size and pixel_size * ratio, ratio, [b.name for b in bands if b.ratio == ratio]
                )
                for ratio in sorted({band.ratio for band in bands})
            ],
            bands=[replace(band, resolution=pixel_size and pixel_size * band.ratio) for band in bands],
            output=OutputOverview(
                scale=scale,
                resolution=pixel_size and pixel_size / scale,
                width=size.width,
                height=size.height,
                dtype=raster.raster_info.dtype.name,
                bands=list(map(_get_band_name, output_bands)),
                true_color=[colors.index(color) + 1 for color in _COLORS]
                if set(_COLORS) <= set(colors)
                else None,
            ),
        )


def _summarize(ratios: Sequence[int], scale: int, pixel_size: float | None, unit: str) -> str:
    """Return a sentence such as "10 bands: 10 and 20 m become 5 m"."""
    subject = f"{len(ratios)} band{'s' * (len(ratios) > 1)}"
    if pixel_size is None:
        return f"{subject}: {'fused to the finest grid' if scale == 1 else f'upscaled {scale} times'}"
    *others, last = (f"{pixel_size * ratio:.4g}" for ratio in sorted(set(ratios)))
    sizes = f"{', '.join(others)} and {last} {unit} become" if others else f"{last} {unit} becomes"
    return f"{subject}: {sizes} {pixel_size / scale:.4g} {unit}"


def _get_band_name(band: Band) -> str:
    return band.description or (band.color_interpretation if band.colormap else f"Band {band.bidx}")


def _to_json_number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _list_product_bands(spec: InputSpec, product: Product, raster: MultiGridRaster) -> list[BandOverview]:
    selected = select_product_bands(spec.name, product, spec.bands)
    rows = []
    for index, band in enumerate(product.bands):
        if not band.is_missing:
            with open_band_file(product, band) as file:
                rows.append((index, band, get_band_grid(band, file), file.raster_info.bands[band.index].bidx))
    finest_size = get_pixel_size(raster.dataset) or 1 / raster.dataset.width
    return [
        BandOverview(
            name=band.name,
            selector=band.name if product.is_known_sensor else str(index + 1),
            role=band.role.value,
            ratio=round(grid.pixel_size / finest_size),
            color=band.color if band.color in _COLORS else None,
            scale=band.scale,
            offset=band.offset,
            nodata=_to_json_number(
                band.nodata if spec.nodata is None or band.role.value != "image" else spec.nodata
            ),
            selected=index in selected,
            dataset=band.path,
            index=bidx,
        )
        for index, band, grid, bidx in rows
    ]


def _list_file_bands(spec: InputSpec, raster: MultiGridRaster) -> list[BandOverview]:
    scales, offsets = raster.dataset.scales, raster.dataset.offsets
    selected = set(map(_get_band_key, raster.raster_info.bands))
    with open_raster(spec, lambda _: None) as (_, whole):
        ratios = (split_replicated_bands(whole, whole) or wrap_file(whole)).band_ratios
    return [
        BandOverview(
            name=_get_band_name(band),
            selector=str(number),
            role=band.role.value,
            ratio=ratio,
            color=band.color_interpretation if band.color_interpretation in _COLORS else None,
            scale=scales[band.bidx - 1],
            offset=offsets[band.bidx - 1],
            nodata=_to_json_number(band.nodata),
            selected=_get_band_key(band) in selected,
            dataset=spec.name,
            index=band.bidx,
        )
        for number, (band, ratio) in enumerate(zip(whole.raster_info.bands, ratios), start=1)
    ]


def _get_band_key(band: Band) -> tuple[int, str]:
    return band.bidx, band.color_interpretation  # The channels of a palette share their band number.
