"""The bounded sample of matching guide and coarse windows from which guided fusion is estimated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rssr.analysis.patches import scan_for_sample_windows
from rssr.core.fusion import (
    crop_margin,
)
from rssr.core.fusion_kernels import (
    DOWNSAMPLING_HALO_PX,
)
from rssr.core.grids import GridPixels, GridSource
from rssr.core.nodata import sum_neighbors
from rssr.core.resampling import downsample_average
from rssr.core.sampling import get_sample_windows
from rssr.core.windows import PixelBounds

_WINDOW_COUNTS = (16, 64, 256)  # Tried in turn, until enough windows hold valid pixels.
_MIN_VALID_WINDOW_COUNT = 4
_MAX_FINE_WINDOW_PX = 384
_MAX_SAMPLE_VALUE_COUNT = 2**23
MAX_SHIFT_PX = 2
GUIDE_MARGIN_PX = DOWNSAMPLING_HALO_PX + MAX_SHIFT_PX + 2  # The last term covers SHIFT_HALO_PX.


class FusionSample(NamedTuple):
    """One window of a coarse grid, and its guides."""

    guides: GridPixels  # With a margin of GUIDE_MARGIN_PX coarse pixels and one fine pixel.
    coarse: GridPixels
    usable: np.ndarray  # Per band, where the high-pass depends on valid pixels only.


def get_overlap_windows(guide_grid: GridSource, grid: GridSource, count: int) -> list[PixelBounds]:
    """Return up to `count` windows of `grid`, spread over the part of it that the guides cover."""
    extent = grid.get_overlap(guide_grid.source.raster_info.extent)
    windows = get_sample_windows(extent.relative_to(extent), count)
    return [window.translate(extent.top, extent.left) for window in windows]


def collect_fusion_samples(guide_grid: GridSource, grid: GridSource) -> list[FusionSample]:
    """Return windows in which a band of `grid` varies and the guides are valid; none if there are none."""
    samples: list[FusionSample] = []
    visited: set[PixelBounds] = set()

    def iterate_rounds() -> Iterator[list[PixelBounds]]:
        for count in _WINDOW_COUNTS:
            yield get_overlap_windows(guide_grid, grid, count)
        if not samples:
            extent = grid.get_overlap(guide_grid.source.raster_info.extent)
            yield [window.intersection(extent) for window in scan_for_sample_windows(grid.source)]

    size_px, value_count = max(_MAX_FINE_WINDOW_PX // grid.ratio, 16), 0
    for windows in iterate_rounds():
        for window in (window for window in windows if window not in visited):
            visited.add(window)
            candidates = (_read_sample(guide_grid, grid, part) for part in window.split(size_px, size_px))
            if sample := next(filter(None, candidates), None):
                samples.append(sample)
                value_count += sample.guides.values.size + sample.coarse.values.size
            if value_count > _MAX_SAMPLE_VALUE_COUNT:
                return samples
        if sum(sample.usable.mean() for sample in samples) >= _MIN_VALID_WINDOW_COUNT:
            break
    return samples


def _read_sample(guide_grid: GridSource, grid: GridSource, window: PixelBounds) -> FusionSample | None:
    """Read a window of the coarse grid. Return None unless a band varies where all guides are valid."""
    if min(window.height, window.width) < 3:
        return None
    coarse = grid.read_image_bands(window)
    if coarse.valid is not None and not coarse.valid.any():
        return None
    guides = guide_grid.read_image_bands(grid.to_fine(window.buffer(GUIDE_MARGIN_PX)).buffer(1))
    invalid = np.zeros(coarse.values.shape, bool) if coarse.valid is None else ~coarse.valid
    if guides.valid is not None:
        missing = downsample_average(crop_margin(~guides.valid.all(axis=0, keepdims=True), 1), grid.ratio) > 0
        invalid |= crop_margin(sum_neighbors(sum_neighbors(missing), 3), GUIDE_MARGIN_PX)
    usable = ~crop_margin(sum_neighbors(invalid), 1)
    bands = (band[mask] for band, mask in zip(crop_margin(coarse.values, 1), usable))
    return (
        FusionSample(guides, coarse, usable)
        if any(band.size and band.min() < band.max() for band in bands)
        else None
    )
