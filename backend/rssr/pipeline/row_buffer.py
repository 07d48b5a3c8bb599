"""A source wrapper that decodes each block once when overlapping windows are read from the top down."""

from __future__ import annotations

from rssr.core.raster_info import MaskedPixels, Source
from rssr.core.windows import PixelBounds, round_up

_MAX_READ_AHEAD_ROWS = 1024


class RowBufferedSource:
    """Keeps the rows of the last window, and reads to the end of a block row when a window continues it."""

    def __init__(self, source: Source) -> None:
        self.name, self.raster_info, self.block_shape = source.name, source.raster_info, source.block_shape
        self._source = source
        self._chunks: list[tuple[PixelBounds, MaskedPixels]] = []

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return a copy of the pixels in `window`."""
        chunks = [
            (bounds, pixels)
            for bounds, pixels in self._chunks
            if (bounds.left, bounds.right) == (window.left, window.right) and bounds.bottom > window.top
        ]
        self._chunks = chunks = chunks if chunks and chunks[0][0].top <= window.top else []
        if not chunks:
            chunks.append((window, self._source.read(window)))
        elif chunks[-1][0].bottom < window.bottom:
            bottom = round_up(window.bottom, min(self.block_shape[0], _MAX_READ_AHEAD_ROWS))
            bounds = window._replace(
                top=chunks[-1][0].bottom, bottom=min(bottom, self.raster_info.extent.bottom)
            )
            chunks.append((bounds, self._source.read(bounds)))
        return MaskedPixels.stack(
            [
                pixels.crop(window.intersection(bounds).relative_to(bounds))
                for bounds, pixels in chunks
                if bounds.top < window.bottom
            ]
        )
