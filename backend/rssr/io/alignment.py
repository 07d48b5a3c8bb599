"""Locate the grids of several rasters in the finest one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from rasterio.crs import CRS
from rasterio.transform import Affine

from rssr.errors import RssrError

_TOLERANCE_PX = 0.01  # In fine pixels, anywhere in the raster.
_WARP_REMEDY = "Resample it first, for example with gdalwarp."


class Grid(NamedTuple):
    """The size and georeference of the raster `name`. `transform` is None if it has no geotransform."""

    name: str
    height: int
    width: int
    transform: Affine | None
    crs: CRS | None

    @property
    def pixel_size(self) -> float:
        """The pixel width: in CRS units, or else as a fraction of the raster's width."""
        return math.hypot(self.transform.a, self.transform.d) if self.transform else 1 / self.width


class Placement(NamedTuple):
    """A grid's pixel size and its top-left (row, column), in fine pixels, and its own (rows, columns)."""

    ratio: int
    origin: tuple[float, float]
    shape: tuple[int, int]


def locate_grid(grid: Grid, finest: Grid) -> Placement:
    """Return the position of `grid` in `finest`. Raises RssrError if they cannot be aligned."""

    def create_error(cause: str, remedy: str = _WARP_REMEDY) -> RssrError:
        return RssrError(
            f"An input cannot be aligned with the finest grid ({cause}): {grid.name}, against {finest.name}. "
            f"{remedy}"
        )

    if grid.transform and finest.transform:
        if grid.crs != finest.crs:
            raise create_error(f"its CRS is {grid.crs or 'missing'}, not {finest.crs or 'missing'}")
        matrices = ([t[:3], t[3:6], (0, 0, 1)] for t in (finest.transform, grid.transform))
        relative = Affine(*np.linalg.solve(*matrices)[:2].ravel().tolist())
    elif grid.transform or finest.transform:
        raise create_error("only one of them has a geotransform", "Georeference both.")
    else:
        relative = Affine.scale(finest.width / grid.width, finest.height / grid.height)
        factor = round(relative.a)  # The last coarse pixel may be incomplete.
        if max(abs(finest.width - factor * grid.width), abs(finest.height - factor * grid.height)) < factor:
            relative = Affine.scale(factor)
    ratio, side_px = round(relative.a), max(grid.height, grid.width)
    if max(abs(relative.b), abs(relative.d)) * side_px > _TOLERANCE_PX or min(relative.a, relative.e) < 0:
        raise create_error("its grid is rotated or flipped")
    if max(abs(relative.a - ratio), abs(relative.e - ratio)) * side_px > _TOLERANCE_PX * ratio:
        raise create_error(
            f"the ratio of their pixel sizes is {relative.a:.6g} by {relative.e:.6g}, not one whole number"
        )
    row, column = (_snap_to_half(value) for value in (relative.f, relative.c))
    if ratio == 1 and (row % 1 or column % 1):
        raise create_error(f"its grid is shifted by {column:.3g} columns and {row:.3g} rows")
    # A coarse grid may end less than one of its pixels short, as when an odd size was halved.
    gap_px = max(
        row, column, finest.height - row - grid.height * ratio, finest.width - column - grid.width * ratio
    )
    if gap_px > ratio - 0.5:
        raise create_error("it does not cover the same extent", "Clip the inputs to a common area first.")
    return Placement(ratio, (row, column), (grid.height, grid.width))


def _snap_to_half(value: float) -> float:
    nearest = round(2 * value) / 2
    return nearest if abs(value - nearest) <= _TOLERANCE_PX else value
