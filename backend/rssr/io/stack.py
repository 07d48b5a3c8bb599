"""Open the selected bands of a product or stack, and the guides that they need, grouped by grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.transform import Affine

from rssr.core.grids import GridSource
from rssr.core.raster_info import Band, BandRole, RasterInfo
from rssr.errors import RssrError
from rssr.io.alignment import Grid, Placement, locate_grid
from rssr.io.band_selection import find_band_indexes
from rssr.io.bands import cast_nodata, choose_common_nodata
from rssr.io.georeference import has_transform
from rssr.io.multi_grid import MultiGridRaster, unify_nodata
from rssr.io.physical_zero import compute_zero
from rssr.io.products.product import Product, ProductBand
from rssr.io.reader import FileSource, open_first_band, open_source
from rssr.io.stack_metadata import open_stack_metadata
from rssr.io.stacked_source import StackedSource

_SAME_SIZE_RATIO = 1.001


class _OpenBand(NamedTuple):
    facts: ProductBand
    file: FileSource
    grid: Grid


def select_product_bands(name: str, product: Product, selection: Sequence[int | str] | None) -> list[int]:
    """Return the indexes in `product.bands` of `selection`, or of the default bands. Raises RssrError."""
    if selection is None:
        indexes = range(len(product.bands))
        return [index for index in indexes if product.bands[index].is_default] or list(indexes)
    if product.is_known_sensor:
        selection = [f"B{item}" if isinstance(item, int) else item for item in selection]
    return find_band_indexes(selection, [(band.name, *band.aliases) for band in product.bands], name)


def get_band_grid(band: ProductBand, file: FileSource) -> Grid:
    """Return the grid of `file`, or else the one that the product's metadata state for `band`."""
    dataset = file.dataset
    if has_transform(dataset):
        return Grid(file.name, dataset.height, dataset.width, dataset.transform, dataset.crs)
    if band.georeference:
        crs, coefficients = band.georeference
        return Grid(
            file.name, dataset.height, dataset.width, Affine.from_gdal(*coefficients), CRS.from_string(crs)
        )
    return Grid(file.name, dataset.height, dataset.width, None, None)


@contextmanager
def open_band_file(product: Product, band: ProductBand) -> Iterator[FileSource]:
    """Open the file of `band`. Raises RssrError if it is unreadable."""
    # A product names its files, so listing a remote directory for sidecars would only add requests.
    is_remote = product.kind == "STAC item" and "://" in band.path
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if is_remote else {}
    environment = rasterio.Env(CPL_VSIL_GZIP_WRITE_PROPERTIES=False, **settings)
    opener = (
        open_first_band(band.path)
        if product.is_known_sensor
        else open_source(band.path, None, lambda _: None)
    )
    with environment, opener as file:
        yield file


@contextmanager
def open_stack(
    name: str, product: Product, selection: Sequence[int | str] | None, on_message: Callable[[str], None]
) -> Iterator[MultiGridRaster]:
    """Open the bands of `product` that `selection` names.

    Raises:
        RssrError: A band is unknown, missing or unreadable, or the grids cannot be aligned.
    """
    selected = select_product_bands(name, product, selection)
    candidates = [index for index, band in enumerate(product.bands) if band.is_guide]
    with ExitStack() as stack:
        files: dict[str, FileSource] = {}
        bands: dict[int, _OpenBand] = {}
        for index in sorted({*selected, *candidates}):
            facts = product.bands[index]
            if facts.is_missing:
                raise RssrError(
                    f"The product lacks the file of a band: {facts.path}, in {name}. Download the whole "
                    "product again."
                )
            if facts.path not in files:
                files[facts.path] = stack.enter_context(open_band_file(product, facts))
            bands[index] = _OpenBand(facts, files[facts.path], get_band_grid(facts, files[facts.path]))
        finest, guides = _choose_guides(bands, candidates or selected)
        placements = {index: locate_grid(bands[index].grid, finest.grid) for index in [*selected, *guides]}
        output_bands = [bands[index] for index in selected]
        raster_info = _describe_bands(output_bands, finest.file, on_message)
        members = [(band.facts, band.file) for band in output_bands]
        dataset = stack.enter_context(
            open_stack_metadata(finest.file.dataset, finest.grid, members, product.tags)
        )

        finest_placement = locate_grid(finest.grid, finest.grid)
        if all(placements[index] == finest_placement for index in selected):
            grids = [GridSource(_stack_bands(output_bands, raster_info))]
            band_sources = [(0, index) for index in range(len(selected))]
        else:
            if not guides:
                raise RssrError(
                    f"The finest input has no image band to guide the others: {finest.grid.name}. Omit it, "
                    "or add an image of its resolution."
                )
            groups = _group_by_grid(guides, selected, placements)
            grids = []
            for group in groups:
                group_bands, (ratio, origin, _) = [bands[index] for index in group], placements[group[0]]
                group_info = _describe_bands(group_bands, group_bands[0].file, lambda _: None)
                grids.append(GridSource(_stack_bands(group_bands, group_info), ratio, origin))
            locations = {
                index: (row, column) for row, group in enumerate(groups) for column, index in enumerate(group)
            }
            raster_info, band_sources = unify_nodata(raster_info), [locations[index] for index in selected]
        yield MultiGridRaster(raster_info, dataset, list(files.values()), grids, band_sources)


def _choose_guides(bands: dict[int, _OpenBand], candidates: Sequence[int]) -> tuple[_OpenBand, list[int]]:
    """Return a band that defines the finest grid, and the image bands among `candidates` on that grid."""
    max_size = _SAME_SIZE_RATIO * min(band.grid.pixel_size for band in bands.values())
    fine = [index for index, band in bands.items() if band.grid.pixel_size <= max_size]
    images = [index for index in fine if index in candidates and bands[index].facts.role is BandRole.IMAGE]
    finest = bands[(images or fine)[0]]
    placement = locate_grid(finest.grid, finest.grid)
    return finest, [index for index in images if locate_grid(bands[index].grid, finest.grid) == placement]


def _group_by_grid(
    guides: list[int], selected: list[int], placements: dict[int, Placement]
) -> list[list[int]]:
    """Return the guides, and then the other selected bands grid by grid, each once."""
    groups: dict[Placement, list[int]] = {}
    for index in sorted(set(selected) - set(guides)):
        groups.setdefault(placements[index], []).append(index)
    return [guides, *groups.values()]


def _stack_bands(bands: Sequence[_OpenBand], raster_info: RasterInfo) -> StackedSource:
    return StackedSource(raster_info, [(band.file, band.facts.index) for band in bands])


def _describe_bands(
    bands: Sequence[_OpenBand], extent_file: FileSource, on_message: Callable[[str], None]
) -> RasterInfo:
    """Return the description of `bands` in one raster of the size of `extent_file`."""
    infos = [band.file.raster_info for band in bands]
    records: list[Band] = []
    for bidx, ((facts, _, _), info) in enumerate(zip(bands, infos), start=1):
        is_new_color = all(record.color_interpretation != facts.color for record in records)
        record = Band(bidx, facts.role, cast_nodata(facts.nodata, info.dtype), description=facts.name)
        records.append(
            replace(
                record,
                color_interpretation=facts.color if is_new_color else "undefined",
                unit=facts.unit,
                zero=compute_zero(facts.scale, facts.offset) or info.bands[facts.index].zero,
            )
        )
    dtype = np.result_type(*{info.dtype for info in infos})
    has_masks = any(
        info.shared_mask or info.band_masks or info.get_band_indexes(BandRole.ALPHA) for info in infos
    )
    maskable = [record for record in records if record.role is BandRole.IMAGE or record.nodata is not None]
    bit_depths = [info.bits or 8 * info.dtype.itemsize for info in infos]
    has_bit_depth = dtype.kind == "u" and max(bit_depths) < 8 * dtype.itemsize
    return RasterInfo(
        extent=extent_file.raster_info.extent,
        dtype=dtype,
        bands=tuple(records),
        nodata=choose_common_nodata(maskable, dtype, has_masks, on_message),
        band_masks=has_masks,
        bits=max(bit_depths) if has_bit_depth else None,
    )
