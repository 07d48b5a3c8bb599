"""Read overlapping tiles in bounded memory, decoding each source block about once.

The area is read in vertical stripes, each from top to bottom, buffering the rows that the next tiles share.
Striped TIFFs and JPEGs, which decode whole rows or only forward, therefore cost no more than tiled files.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from rssr.core.raster_info import MaskedPixels, Source
from rssr.core.windows import PixelBounds, round_up

_MAX_BUFFER_BYTES = 192 * 2**20
_STRIPE_BLOCKS = 16  # The stripe width in blocks; wide enough that few blocks are decoded for two stripes.


def read_tiles(
    source: Source,
    area: PixelBounds,
    tile_px: int,
    halo_px: int = 0,
    alignment_px: int = 1,
    is_needed: Callable[[PixelBounds], bool] = lambda _: True,
) -> Iterator[tuple[PixelBounds, PixelBounds, MaskedPixels]]:
    """Yield (tile, the window read for it, that window's pixels) for each tile of `area`.

    Args:
        source: The raster.
        area: The pixels to cover.
        tile_px: The tile size.
        halo_px: How far each window extends beyond its aligned tile, within the raster.
        alignment_px: Each tile is first extended to multiples of this.
        is_needed: Selects the tiles. The others are neither read nor yielded.
    """

    def get_read_window(window: PixelBounds) -> PixelBounds:
        return window.align(alignment_px).buffer(halo_px).intersection(source.raster_info.extent)

    block_rows, block_columns = source.block_shape
    chunk_rows = min(round_up(64, block_rows), 1024)
    buffer_rows = min(tile_px + 2 * (halo_px + chunk_rows), source.raster_info.extent.height)
    max_width_px = _MAX_BUFFER_BYTES // (buffer_rows * source.raster_info.bytes_per_pixel)
    preferred_width_px = round_up(_STRIPE_BLOCKS * block_columns, tile_px)
    stripe_px = max(min(max_width_px // tile_px * tile_px, preferred_width_px), tile_px)
    for stripe in area.split(area.height, stripe_px):
        tiles = [tile for tile in stripe.split(tile_px, tile_px) if is_needed(tile)]
        unread = deque(_plan_chunks(map(get_read_window, tiles), chunk_rows))
        chunks: deque[tuple[PixelBounds, MaskedPixels]] = deque()
        for tile in tiles:
            read_window = get_read_window(tile)
            while chunks and chunks[0][0].bottom <= read_window.top:
                chunks.popleft()
            while unread and unread[0].top < read_window.bottom:
                chunk = unread.popleft()
                chunks.append((chunk, source.read(chunk)))
            crops = [
                pixels.crop(overlap.relative_to(chunk))
                for chunk, pixels in chunks
                if (overlap := read_window.intersection(chunk)).pixel_count
            ]
            yield tile, read_window, MaskedPixels.stack(crops)


def _plan_chunks(windows: Iterable[PixelBounds], chunk_rows: int) -> list[PixelBounds]:
    """Cover `windows` with disjoint chunks, sorted by top, that cross no multiple of `chunk_rows`."""
    parts_by_row: dict[int, list[PixelBounds]] = defaultdict(list)
    for window in windows:
        for top in range(window.top - window.top % chunk_rows, window.bottom, chunk_rows):
            parts_by_row[top].append(window.intersection(window._replace(top=top, bottom=top + chunk_rows)))
    chunks: list[PixelBounds] = []
    for parts in parts_by_row.values():
        first, *others = sorted(parts, key=lambda part: part.left)
        chunks.append(first)
        for part in others:
            top, left, bottom, right = chunks[-1]
            if part.left <= right:
                chunks[-1] = PixelBounds(
                    min(top, part.top), left, max(bottom, part.bottom), max(right, part.right)
                )
            else:
                chunks.append(part)
    return sorted(chunks)
