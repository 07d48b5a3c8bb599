"""A bounded sample of a raster, as chips that are large enough for evaluation or fine-tuning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rssr.analysis.patches import extract_image_bands, scan_for_sample_windows
from rssr.core.raster_info import Source
from rssr.core.sampling import iterate_sample_rounds, subsample_evenly
from rssr.core.windows import PixelBounds

_WINDOWS_PER_CHIP = (1, 4, 16)  # Sample windows per chip in each round, until enough chips contain data.


@dataclass(frozen=True)
class Chip:
    """The image bands in `window`, and their valid mask."""

    window: PixelBounds
    values: np.ndarray
    valid: np.ndarray


def sample_chips(source: Source, side_px: int, count: int) -> list[Chip]:
    """Return up to `count` non-overlapping, nonconstant chips of `source`, of one size near `side_px`."""
    extent = source.raster_info.extent
    row_count, column_count = (
        max(round(length_px / side_px), 1) for length_px in (extent.height, extent.width)
    )
    height, width = extent.height // row_count, extent.width // column_count

    def snap_to_cell(window: PixelBounds) -> PixelBounds:
        top = min((window.top + window.bottom) // 2 // height, row_count - 1) * height
        left = min((window.left + window.right) // 2 // width, column_count - 1) * width
        return PixelBounds(top, left, top + height, left + width)

    if row_count * column_count <= count:
        return list(
            _read_chips(
                source, set(PixelBounds(0, 0, row_count * height, column_count * width).split(height, width))
            )
        )
    chips: list[Chip] = []
    for cells in iterate_sample_rounds(
        extent, [factor * count for factor in _WINDOWS_PER_CHIP], snap_to_cell
    ):
        chips += _read_chips(source, cells)
        if 2 * len(chips) >= count:
            break
    chips = chips or list(
        _read_chips(source, set(map(snap_to_cell, subsample_evenly(scan_for_sample_windows(source), count))))
    )
    return subsample_evenly(chips, count)


def _read_chips(source: Source, cells: Iterable[PixelBounds]) -> Iterator[Chip]:
    for cell in sorted(cells):
        values, valid, is_nonconstant = extract_image_bands(source.read(cell), source.raster_info)
        if is_nonconstant:
            yield Chip(cell, values, valid)
