"""Deterministic selection of sample windows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rssr.core.windows import PixelBounds

PATCH_PX = 64
MAX_PATCHES = 32


SAMPLE_WINDOW_PX = 2 * PATCH_PX
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def get_sample_windows(extent: PixelBounds, count: int = MAX_PATCHES // 2) -> list[PixelBounds]:
    """Return up to `count` windows in row-major order, on a Fibonacci lattice over `extent`."""
    tops, lefts = (
        get_window_offsets(extent.height, SAMPLE_WINDOW_PX),
        get_window_offsets(extent.width, SAMPLE_WINDOW_PX),
    )
    if len(tops) * len(lefts) <= count:
        corners = {(top, left) for top in tops for left in lefts}
    else:
        corners = set()
        for index in range(count):
            major, minor = (index + 0.5) / count, (index * _GOLDEN_RATIO + 0.5) % 1
            y, x = (major, minor) if len(tops) >= len(lefts) else (minor, major)
            corners.add((tops[int(y * len(tops))], lefts[int(x * len(lefts))]))
    return [get_square_window(top, left, SAMPLE_WINDOW_PX, extent) for top, left in sorted(corners)]


def get_window_offsets(length_px: int, size_px: int) -> list[int]:
    """Return the offsets of windows that cover `length_px`. The last overlaps its predecessor."""
    return [*range(0, length_px - size_px, size_px), max(length_px - size_px, 0)]


def get_square_window(top: int, left: int, size_px: int, extent: PixelBounds) -> PixelBounds:
    """Return a square of `size_px` at (`top`, `left`), shifted and clipped to fit in `extent`."""
    top, left = max(min(top, extent.bottom - size_px), 0), max(min(left, extent.right - size_px), 0)
    return PixelBounds(top, left, top + size_px, left + size_px).intersection(extent)


_Item = TypeVar("_Item")


def subsample_evenly(items: list[_Item], max_count: int) -> list[_Item]:
    """Return at most `max_count` elements of `items`, at evenly spaced indexes."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def iterate_sample_rounds(
    extent: PixelBounds,
    counts: Iterable[int],
    snap: Callable[[PixelBounds], PixelBounds] = lambda window: window,
) -> Iterator[list[PixelBounds]]:
    """Yield sample windows at increasing density, one sorted list per round, without repeats.

    Args:
        extent: The area to sample.
        counts: The number of lattice points in each round.
        snap: Maps each sample window to the window to yield.
    """
    visited: set[PixelBounds] = set()
    for count in counts:
        windows = set(map(snap, get_sample_windows(extent, count))) - visited
        visited |= windows
        yield sorted(windows)
