"""Rectangles with integer pixel coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


def round_up(value: int, step: int) -> int:
    """Return the smallest multiple of `step` that is at least `value`."""
    return -(-value // step) * step


class PixelBounds(NamedTuple):
    """A rectangle of pixels. Rows count from the top; `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        """The number of rows."""
        return self.bottom - self.top

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.right - self.left

    @property
    def pixel_count(self) -> int:
        """The area, which is 0 for empty or inverted bounds."""
        return max(self.height, 0) * max(self.width, 0)

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The row and column ranges, as rasterio accepts them for `window`."""
        return (self.top, self.bottom), (self.left, self.right)

    @property
    def slices(self) -> tuple[slice, slice, slice]:
        """The index into a (bands, rows, columns) array."""
        return slice(None), slice(self.top, self.bottom), slice(self.left, self.right)

    def buffer(self, distance_px: int) -> PixelBounds:
        """Return these bounds extended by `distance_px` on every side."""
        return PixelBounds(
            self.top - distance_px,
            self.left - distance_px,
            self.bottom + distance_px,
            self.right + distance_px,
        )

    def align(self, step_px: int) -> PixelBounds:
        """Return the smallest enclosing bounds whose edges are multiples of `step_px`."""
        top, left = self.top - self.top % step_px, self.left - self.left % step_px
        return PixelBounds(top, left, round_up(self.bottom, step_px), round_up(self.right, step_px))

    def intersection(self, other: PixelBounds) -> PixelBounds:
        """Return the overlap with `other`. Its `pixel_count` is 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return PixelBounds(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def translate(self, rows: int, columns: int) -> PixelBounds:
        """Return these bounds moved down by `rows` and right by `columns`."""
        return PixelBounds(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def relative_to(self, outer: PixelBounds) -> PixelBounds:
        """Return these bounds with the top left corner of `outer` as the origin."""
        return self.translate(-outer.top, -outer.left)

    def scale(self, factor: int) -> PixelBounds:
        """Return the same area on a grid that is `factor` times finer."""
        return PixelBounds(*(edge * factor for edge in self))

    def split(self, height_px: int, width_px: int) -> Iterator[PixelBounds]:
        """Yield tiles in row-major order. The last of each row and column may be smaller."""
        for top in range(self.top, self.bottom, height_px):
            for left in range(self.left, self.right, width_px):
                yield PixelBounds(top, left, top + height_px, left + width_px).intersection(self)
