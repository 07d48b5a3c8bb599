"""A source whose bands come from several files on one grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rssr.core.nodata import combine_masks
from rssr.core.raster_info import MaskedPixels, RasterInfo
from rssr.core.windows import PixelBounds
from rssr.io.multi_grid import select_file_bands
from rssr.io.reader import FileSource


class StackedSource:
    """The `Source` for bands of several files. Each file's mask and alpha band apply to its own bands.

    Args:
        raster_info: The description of the result.
        members: For each band of `raster_info`, its file and its index in that file.
    """

    def __init__(self, raster_info: RasterInfo, members: Sequence[tuple[FileSource, int]]) -> None:
        self.raster_info = raster_info
        self._parts: list[tuple[FileSource, list[int]]] = []
        for file in {id(file): file for file, _ in members}.values():
            outputs = [output for output, (other, _) in enumerate(members) if other is file]
            self._parts.append((select_file_bands(file, [members[output][1] for output in outputs]), outputs))
        self.name = " + ".join(part.name for part, _ in self._parts)
        rows, columns = zip(*(part.block_shape for part, _ in self._parts))
        self.block_shape = (max(rows), max(columns))

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return all bands of `window`. Raises RssrError."""
        shape = (len(self.raster_info.bands), window.height, window.width)
        values = np.empty(shape, self.raster_info.dtype)
        mask = np.ones(shape, bool) if self.raster_info.band_masks else None
        for part, outputs in self._parts:
            pixels = part.read(window)
            values[outputs] = pixels.values[: len(outputs)]
            if mask is not None and (part_mask := combine_masks(pixels, part.raster_info)) is not None:
                mask[outputs] = part_mask[: len(outputs)]
        return MaskedPixels(values, mask)
