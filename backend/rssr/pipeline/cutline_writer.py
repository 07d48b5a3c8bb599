"""Apply a cutline to finished tiles, so that the pixels inside it equal those of the uncut result."""

from __future__ import annotations

import numpy as np

from rssr.core.nodata import get_fill_value
from rssr.core.raster_info import BandRole, RasterInfo
from rssr.core.tile_result import TileResult, Writer
from rssr.core.windows import PixelBounds
from rssr.io.cutline import Cutline


class CutlineWriter:
    """Passes tiles to `writer`, with the pixels outside `cutline` made invalid.

    Integer pixels with no nodata value get a per-dataset mask, since any value may be valid.

    Args:
        writer: The destination. Tiles that it never receives are invalid.
        cutline: The polygons.
        raster_info: The source's description.
        scale: The upscaling factor.
    """

    def __init__(self, writer: Writer, cutline: Cutline, raster_info: RasterInfo, scale: int) -> None:
        self._writer, self._cutline, self._scale = writer, cutline, scale
        self._fill_value = get_fill_value(raster_info)
        self._alpha_indexes = raster_info.get_band_indexes(BandRole.ALPHA)
        has_invalid_value = raster_info.nodata is not None or raster_info.dtype.kind == "f"
        self._adds_mask = not (has_invalid_value or raster_info.shared_mask or self._alpha_indexes)
        self._has_mask = self._adds_mask or raster_info.shared_mask
        self._tile: PixelBounds | None = None
        self._outside = np.empty(0, bool)

    def write(self, result: TileResult) -> None:
        """Cut `result` in place, and write it. The results of one tile are expected consecutively."""
        if result.tile != self._tile:
            inside = self._cutline.rasterize(result.tile, self._scale)
            self._tile, self._outside = result.tile, ~inside
            if self._adds_mask:
                self._writer.write(TileResult(result.tile, [], None, mask=inside * np.uint8(255)))
        if self._outside.any():
            for index, values in zip(result.band_indexes, () if result.values is None else result.values):
                values[self._outside] = 0 if index in self._alpha_indexes else self._fill_value
            if result.deviation is not None:
                result.deviation[:, self._outside] = np.nan
            if result.mask is not None:
                result.mask[self._outside] = 0
        self._writer.write(result)

    def write_empty_window(self, window: PixelBounds) -> None:
        """Mark `window`, which lies outside, as invalid: an output has a mask only once part is written."""
        if self._has_mask:
            corner = window._replace(bottom=window.top + 1, right=window.left + 1)
            self._writer.write(TileResult(corner, [], None, mask=np.zeros((self._scale,) * 2, np.uint8)))
