"""Recognize coarse bands that were replicated to a finer grid, and read them on their own grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rssr.core.grids import GridSource
from rssr.core.nodata import compute_valid_mask
from rssr.core.raster_info import BandRole, MaskedPixels, RasterInfo, Source
from rssr.core.sampling import iterate_sample_rounds
from rssr.core.windows import PixelBounds
from rssr.io.multi_grid import MultiGridRaster, select_file_bands, unify_nodata
from rssr.io.reader import FileSource

_RATIOS = (6, 4, 3, 2)
_PERIOD_PX = math.lcm(*_RATIOS)
_WINDOW_COUNTS = (16, 64)
_MIN_EDGE_COUNT = 64  # Per axis. Fewer edges could lie on block boundaries by chance.
_MIN_EDGE_FRACTION = 0.2  # Of the block boundaries. Below it, a band is a map: neither fused nor a guide.


class Replication(NamedTuple):
    """The block size of a band, and the (row, column) at which its first block starts, which is at most 0."""

    ratio: int = 1
    origin: tuple[int, int] = (0, 0)


def detect_replication(source: Source) -> list[Replication | None]:
    """Return each band's replication, from a bounded sample. None: it has too little detail."""
    raster_info = source.raster_info
    band_indexes = range(len(raster_info.bands))
    # By band, axis and coordinate modulo _PERIOD_PX: the neighboring valid pixels, and those that differ.
    pair_counts, edge_counts = np.zeros((2, len(band_indexes), 2, _PERIOD_PX), np.int64)
    results: list[Replication | None] = []
    for windows in iterate_sample_rounds(raster_info.extent, _WINDOW_COUNTS):
        for window in windows:
            pixels = source.read(window)
            valid = compute_valid_mask(pixels, raster_info, band_indexes)
            valid = np.ones(pixels.values.shape, bool) if valid is None else valid
            for axis, start_px in enumerate((window.top, window.left)):
                values, mask = (array.swapaxes(1, axis + 1) for array in (pixels.values, valid))
                pairs = mask[:, 1:] & mask[:, :-1]
                coordinates = start_px + np.arange(1, values.shape[1])
                phases = np.eye(_PERIOD_PX, dtype=int)[coordinates % _PERIOD_PX]
                pair_counts[:, axis] += pairs.sum(axis=2) @ phases
                edge_counts[:, axis] += (pairs & (values[:, 1:] != values[:, :-1])).sum(axis=2) @ phases
            results = list(map(_classify_band, pair_counts, edge_counts))
            if set(results) == {Replication()}:  # The usual case, which no further window can change.
                return results
        if any(results):
            break
    return results


def _classify_band(pair_counts: np.ndarray, edge_counts: np.ndarray) -> Replication | None:
    if edge_counts.sum(axis=1).min() < _MIN_EDGE_COUNT:
        return None
    for ratio in _RATIOS:
        pairs, edges = (counts.reshape(2, -1, ratio).sum(axis=1) for counts in (pair_counts, edge_counts))
        if ((edges > 0).sum(axis=1) == 1).all():
            if not (edges > _MIN_EDGE_FRACTION * pairs).any(axis=1).all():
                return None
            row, column = (-(-int(phase) % ratio) for phase in edges.argmax(axis=1))
            return Replication(ratio, (row, column))
    return Replication()


class DecimatedSource:
    """The `Source` with one pixel per block of `source`: a valid one, if the block has any."""

    def __init__(self, source: Source, replication: Replication) -> None:
        self._source, (self._ratio, self._origin) = source, replication
        covered = source.raster_info.extent.translate(-self._origin[0], -self._origin[1]).align(self._ratio)
        extent = PixelBounds(*(edge // self._ratio for edge in covered))
        self.name, self.raster_info = source.name, replace(source.raster_info, extent=extent)
        rows, columns = (math.ceil(side / self._ratio) for side in source.block_shape)
        self.block_shape = (rows, columns)

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return all bands of `window`, in coarse pixels."""
        raster_info, blocks = self._source.raster_info, window.scale(self._ratio).translate(*self._origin)
        inside = blocks.intersection(raster_info.extent)
        pixels = self._source.read(inside)
        valid = compute_valid_mask(pixels, raster_info, range(len(raster_info.bands)))
        rows = np.arange(blocks.top, blocks.bottom).clip(inside.top, inside.bottom - 1) - inside.top
        columns = np.arange(blocks.left, blocks.right).clip(inside.left, inside.right - 1) - inside.left

        def decimate(array: np.ndarray, row: int = 0, column: int = 0) -> np.ndarray:
            return array.take(rows[row :: self._ratio], 1).take(columns[column :: self._ratio], 2)

        values = decimate(pixels.values)
        if valid is None:
            return MaskedPixels(values)
        mask = decimate(valid)
        for row, column in np.ndindex(self._ratio, self._ratio):
            is_valid = decimate(valid, row, column)
            np.copyto(values, decimate(pixels.values, row, column), where=is_valid)
            mask |= is_valid
        return MaskedPixels(values, None if pixels.mask is None else mask)


class BandGroup(NamedTuple):
    """The indexes of the bands that share one grid."""

    band_indexes: list[int]
    replication: Replication


def group_replicated_bands(
    raster_info: RasterInfo, band_indexes: Sequence[int], select_bands: Callable[[Sequence[int]], Source]
) -> list[BandGroup] | None:
    """Return the guides and then each other grid, or None if no band is replicated or none can guide.

    Args:
        raster_info: All bands of a raster. Its fine image bands guide, whether or not they are selected.
        band_indexes: The bands to write.
        select_bands: Returns the source for some bands of that raster.
    """
    image_indexes = raster_info.get_band_indexes(BandRole.IMAGE)
    if len(image_indexes) < 2 or any(band.colormap for band in raster_info.bands):
        return None

    def detect(indexes: Sequence[int]) -> dict[int, Replication | None]:
        return dict(zip(indexes, detect_replication(select_bands(indexes)))) if indexes else {}

    replications = detect([index for index in image_indexes if index in band_indexes])
    coarse = {index: item for index, item in replications.items() if item and item.ratio > 1}
    if not coarse:
        return None
    replications |= detect([index for index in image_indexes if index not in band_indexes])
    guides = [index for index in image_indexes if replications[index] == Replication()]
    if not guides:
        return None
    groups: dict[Replication, list[int]] = {}
    for index in sorted(set(band_indexes) - set(guides)):
        groups.setdefault(coarse.get(index, Replication()), []).append(index)
    return [BandGroup(guides, Replication()), *(BandGroup(group, key) for key, group in groups.items())]


def build_grids(
    groups: Sequence[BandGroup], band_indexes: Sequence[int], select_bands: Callable[[Sequence[int]], Source]
) -> tuple[list[GridSource], list[tuple[int, int]]]:
    """Return the `grids` and `band_sources` of a `MultiGridRaster`, from `group_replicated_bands`."""
    grids = [GridSource(select_bands(groups[0].band_indexes))]
    for indexes, replication in groups[1:]:
        grids.append(GridSource(DecimatedSource(select_bands(indexes), replication), *replication))
    locations = {
        index: (row, column)
        for row, group in enumerate(groups)
        for column, index in enumerate(group.band_indexes)
    }
    return grids, [locations[index] for index in band_indexes]


def split_replicated_bands(selected: FileSource, whole: FileSource) -> MultiGridRaster | None:
    """Return the bands of `selected` on their own grids, if any is replicated. `whole` has all bands."""
    band_indexes = [band.bidx - 1 for band in selected.raster_info.bands]
    select_bands = partial(select_file_bands, whole)
    if not (groups := group_replicated_bands(whole.raster_info, band_indexes, select_bands)):
        return None
    grids, band_sources = build_grids(groups, band_indexes, select_bands)
    raster_info = unify_nodata(selected.raster_info)
    return MultiGridRaster(raster_info, selected.dataset, [selected], grids, band_sources, selected)
