"""Sources on grids whose pixel sizes are integer multiples of the finest one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rssr.core.fusion_kernels import Offset
from rssr.core.nodata import compute_valid_mask
from rssr.core.raster_info import BandRole, Source
from rssr.core.resampling import pad_symmetric
from rssr.core.windows import PixelBounds


class GridPixels(NamedTuple):
    """The (bands, rows, columns) values of a window, and where they are valid (None: everywhere)."""

    values: np.ndarray
    valid: np.ndarray | None

    def select(self, band_indexes: Sequence[int], window: PixelBounds) -> GridPixels:
        """Return a copy of some bands in `window`, which is relative to these pixels."""
        index = (list(band_indexes), *window.slices[1:])
        valid = None if self.valid is None else self.valid[index]
        return GridPixels(self.values[index], None if valid is None or valid.all() else valid)


@dataclass(frozen=True)
class GridSource:
    """A source, and the position of its grid in the finest grid.

    `ratio` is its pixel size, and `origin` the (row, column) of its top-left corner, in fine pixels.
    """

    source: Source
    ratio: int = 1
    origin: tuple[float, float] = (0.0, 0.0)

    @property
    def image_band_indexes(self) -> list[int]:
        """The indexes of the bands that guide, on the finest grid, or are fused, on a coarse grid."""
        return self.source.raster_info.get_band_indexes(BandRole.IMAGE)

    @property
    def whole_origin(self) -> tuple[int, int]:
        """`origin`, rounded to whole fine pixels."""
        return math.floor(self.origin[0] + 0.5), math.floor(self.origin[1] + 0.5)

    @property
    def offset(self) -> Offset:
        """The subpixel part of `origin`."""
        return self.origin[0] - self.whole_origin[0], self.origin[1] - self.whole_origin[1]

    def to_coarse(self, window: PixelBounds) -> PixelBounds:
        """Return the smallest window of this grid that covers a window of the finest grid."""
        shifted = window.translate(-self.whole_origin[0], -self.whole_origin[1])
        return PixelBounds(*(edge // self.ratio for edge in shifted.align(self.ratio)))

    def to_fine(self, window: PixelBounds) -> PixelBounds:
        """Return the window of the finest grid that a window of this grid covers, ignoring `offset`."""
        return window.scale(self.ratio).translate(*self.whole_origin)

    def get_overlap(self, fine_extent: PixelBounds) -> PixelBounds:
        """Return the part of this grid's extent that covers the extent of the finest grid."""
        return self.to_coarse(fine_extent).intersection(self.source.raster_info.extent)

    def read_image_bands(self, window: PixelBounds) -> GridPixels:
        """Return the image bands of `read(window)`."""
        return self.read(window).select(self.image_band_indexes, window.relative_to(window))

    def read(self, window: PixelBounds) -> GridPixels:
        """Read every band in a window of this grid, mirrored where it exceeds the extent."""
        raster_info = self.source.raster_info
        inside = window.intersection(raster_info.extent)
        pixels = self.source.read(inside)
        valid = compute_valid_mask(pixels, raster_info, range(len(raster_info.bands)))
        return GridPixels(
            pad_symmetric(pixels.values, inside, window),
            None if valid is None else pad_symmetric(valid, inside, window),
        )
