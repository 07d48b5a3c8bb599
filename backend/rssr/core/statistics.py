"""Statistics of how the output differs from its source, accumulated tile by tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rssr.core.nodata import get_values_adjacent_to_nodata
from rssr.core.raster_info import BandRole, RasterInfo
from rssr.core.windows import PixelBounds

_MAX_UNSAMPLED_PIXELS = 2**17
_ROW_STEP = 13  # Prime, so that the sampled rows cover every phase of a source's blocks.


@dataclass(frozen=True)
class BandStatistics:
    """The statistics of one band, in source units. A value is None if no valid pixel was measured.

    Attributes:
        band: The band number in the output, from 1.
        mean_shift: The output's mean minus the source's.
        shrink_rmse: The consistency error: the RMSE between the downsampled output and the source.
        clamped_share: The fraction of output pixels at a clipping limit.
    """

    band: int
    mean_shift: float | None
    shrink_rmse: float | None
    clamped_share: float | None


class BandAccumulator(NamedTuple):
    """Sums over the valid source pixels of one band. The RSSR_TALLY tag stores the fields in this order."""

    valid_count: float = 0.0
    difference_sum: float = 0.0
    sampled_count: float = 0.0  # This and the next fields cover only the rows of `get_sampled_rows`.
    squared_difference_sum: float = 0.0
    clipped_count: float = 0.0

    def merge(self, other: BandAccumulator) -> BandAccumulator:
        """Return the sums over the pixels of both accumulators."""
        return BandAccumulator(*(first + second for first, second in zip(self, other)))


def get_sampled_rows(tile: PixelBounds, area: PixelBounds) -> slice:
    """Return the rows of `tile` to measure: every _ROW_STEP-th, or all if `area` is small."""
    step = 1 if area.pixel_count <= _MAX_UNSAMPLED_PIXELS else _ROW_STEP
    return slice((area.top - tile.top) % step, None, step)


def accumulate_statistics(
    source: np.ndarray, valid: np.ndarray | None, result: np.ndarray, rows: slice, raster_info: RasterInfo
) -> list[BandAccumulator]:
    """Return the sums for each band of one tile.

    Args:
        source: The source pixels, of shape (bands, rows, columns).
        valid: Their valid mask, or None if all are valid.
        result: The upscaled pixels.
        rows: The source rows for the costlier sums. The mean uses all rows.
        raster_info: Determines the clipping limits.
    """
    bands, height, width = source.shape
    scale = result.shape[-1] // width
    sum_dtype = np.int32 if result.dtype.kind != "f" and result.itemsize <= 2 else np.float64
    blocks = result.reshape(bands, height, scale, width * scale)
    if valid is None:
        valid = np.ones(source.shape, bool)
        output_sums, source_sums = (
            array.sum(axis=2, dtype=sum_dtype).sum(axis=1, dtype=float) for array in (result, source)
        )
        shift = output_sums / scale**2 - source_sums
    else:
        shift = _compute_differences(blocks, source, valid, sum_dtype).sum(axis=(1, 2))
    blocks, sampled_valid = blocks[:, rows], valid[:, rows]
    squares = _compute_differences(blocks, source[:, rows], sampled_valid, sum_dtype) ** 2
    is_clipped = np.zeros(blocks.shape, bool)
    for limit in _get_clip_limits(raster_info):
        is_clipped |= blocks == limit
    clipped = _sum_blocks(is_clipped.view(np.uint8), np.uint8) * sampled_valid
    sampled = [array.sum(axis=(1, 2)) for array in (sampled_valid, squares, clipped)]
    counts = [np.count_nonzero(band) for band in valid]
    sums = np.stack([counts, shift, *sampled], axis=1) / (1, 1, 1, 1, scale**2)
    return [BandAccumulator(*band_sums) for band_sums in sums.tolist()]


def _compute_differences(
    blocks: np.ndarray, source: np.ndarray, valid: np.ndarray, sum_dtype: type
) -> np.ndarray:
    downsampled = _sum_blocks(blocks, sum_dtype) / blocks.shape[2] ** 2
    return np.subtract(downsampled, source, out=np.zeros(source.shape), where=valid)


def _sum_blocks(blocks: np.ndarray, dtype: type) -> np.ndarray:
    scale = blocks.shape[2]
    rows = blocks.sum(axis=2, dtype=dtype)
    return sum((rows[..., column::scale] for column in range(1, scale)), rows[..., ::scale])


def _get_clip_limits(raster_info: RasterInfo) -> set[np.generic]:
    """Return the values that outputs are clipped to."""
    limits = {0} if raster_info.dtype.kind == "f" else {0, *raster_info.value_range}
    adjacent = set(get_values_adjacent_to_nodata(raster_info)) if raster_info.nodata in limits else set()
    return {raster_info.dtype.type(limit) for limit in limits} | adjacent


def summarize_statistics(
    totals: Sequence[BandAccumulator], raster_info: RasterInfo
) -> tuple[BandStatistics, ...]:
    """Return the statistics of the image bands, given `totals` for all bands."""
    statistics = []
    for index in raster_info.get_band_indexes(BandRole.IMAGE):
        sums = totals[index]
        mean_shift = sums.difference_sum / sums.valid_count if sums.valid_count else None
        rmse = clipped_fraction = None
        if sums.sampled_count:
            rmse = (sums.squared_difference_sum / sums.sampled_count) ** 0.5
            clipped_fraction = sums.clipped_count / sums.sampled_count
        statistics.append(BandStatistics(index + 1, mean_shift, rmse, clipped_fraction))
    return tuple(statistics)
