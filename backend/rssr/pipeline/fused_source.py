"""A source on the finest of several grids, whose coarse bands are fused as they are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from rssr.core.fusion import FusionAnalysis, crop_margin
from rssr.core.grids import GridPixels, GridSource
from rssr.core.nodata import avoid_nodata, get_fill_value, sum_neighbors
from rssr.core.raster_info import MaskedPixels, RasterInfo
from rssr.core.resampling import cast_to_dtype, upsample_nearest
from rssr.core.windows import PixelBounds
from rssr.inference.precision import choose_precision
from rssr.pipeline.band_upsamplers import BandUpsampler, create_upsamplers
from rssr.pipeline.row_buffer import RowBufferedSource

_BLOCK_ROWS = 512
# Larger tiles would save halo, but the network needs about 2 kB per coarse pixel and thread.
_MAX_COARSE_TILE_WIDTH_PX, _MAX_FINE_TILE_PX = 144, 576


@dataclass(frozen=True)
class _Pass:
    """Bands of one grid that are computed together. Without `upsampler`, they are replicated."""

    grid_index: int
    band_indexes: list[int]
    upsampler: BandUpsampler | None = None


class FusedSource:
    """Presents bands of several grids on the finest one. Any window equals its crop of the whole.

    Image bands of a coarse grid are fused with the guides; all other bands are replicated.

    Args:
        name: The source's name in messages.
        raster_info: The result's description, with the extent of the finest grid.
        grids: The finest grid, whose image bands are the guides, and then the other grids.
        band_sources: For each band of `raster_info`, its grid's index and its index in that grid.
        analysis: The result of `analyze_fusion(grids)`.
        device: The device that runs the network.
        precision: The network's precision, or "auto".
        thread_count: The number of tiles that are fused at once.
        use_network: Whether networks run at the ratios that they support, or only the linear stage.

    Raises:
        ValueError: The first grid has no image band, or a grid does not cover its extent.
    """

    # Readers take stripes of a fixed number of blocks, so narrow blocks keep the buffers small.
    block_shape = (_BLOCK_ROWS, _BLOCK_ROWS // 2)

    def __init__(
        self,
        name: str,
        raster_info: RasterInfo,
        grids: Sequence[GridSource],
        band_sources: Sequence[tuple[int, int]],
        analysis: FusionAnalysis,
        *,
        device: str = "cpu",
        precision: str = "auto",
        thread_count: int = 1,
        use_network: bool = True,
    ) -> None:
        if not grids[0].image_band_indexes:
            raise ValueError(f"The first grid has no image band to guide fusion: {grids[0].source.name}.")
        for grid in grids:
            covered = grid.to_fine(grid.source.raster_info.extent.buffer(1))
            if covered.intersection(raster_info.extent) != raster_info.extent:
                raise ValueError(f"A grid does not cover the extent of the finest grid: {grid.source.name}.")
        self.name, self.raster_info, self._thread_count = name, raster_info, thread_count
        self._grids = [replace(grid, source=RowBufferedSource(grid.source)) for grid in grids]
        self._passes: list[_Pass] = []
        precision = choose_precision(precision, device, raster_info.extent.pixel_count)
        network_precision, extent = precision if use_network else None, raster_info.extent
        for grid_index, (grid, grid_analysis) in enumerate(zip(grids, analysis.grids)):
            bands = list(dict.fromkeys(band for index, band in band_sources if index == grid_index))
            fused = [band for band in bands if grid_analysis and band in grid.image_band_indexes]
            # Fused passes go first, so that the short copies even out the threads' loads.
            if grid_analysis:
                upsamplers = create_upsamplers(grid, grid_analysis, fused, extent, device, network_precision)
                self._passes[:0] = [_Pass(grid_index, *item) for item in upsamplers]
            if replicated := [band for band in bands if band not in fused]:
                self._passes.append(_Pass(grid_index, replicated))
        self._band_sources = band_sources

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return every band in `window` of the finest grid. Call it from one thread at a time."""
        raster_info = self.raster_info
        shape = (len(raster_info.bands), window.height, window.width)
        values = np.empty(shape, raster_info.dtype)
        mask = np.ones(shape, bool) if raster_info.shared_mask or raster_info.band_masks else None
        inputs = {
            index: (bounds, self._grids[index].read(bounds))
            for index, bounds in self._plan_reads(window).items()
        }

        def select(grid_index: int, band_indexes: Sequence[int], bounds: PixelBounds) -> GridPixels:
            read_bounds, pixels = inputs[grid_index]
            return pixels.select(band_indexes, bounds.relative_to(read_bounds))

        def compute_tile(task: tuple[_Pass, PixelBounds]) -> None:
            band_pass, tile = task
            grid = self._grids[band_pass.grid_index]
            bounds = grid.to_coarse(tile)
            crop = tile.relative_to(grid.to_fine(bounds)).slices
            source, valid = select(band_pass.grid_index, band_pass.band_indexes, bounds)
            if (upsampler := band_pass.upsampler) and (valid is None or valid.any()):
                coarse = select(
                    band_pass.grid_index, band_pass.band_indexes, bounds.buffer(upsampler.halo_px)
                )
                guide_bounds = upsampler.get_guide_bounds(bounds)
                guides = guide_bounds and select(0, self._grids[0].image_band_indexes, guide_bounds)
                result = self._constrain(
                    band_pass, upsampler.upsample(coarse, guides, bounds), coarse, upsampler.halo_px
                )
                avoid_nodata(result, source, raster_info)
            else:
                result = source if grid.ratio == 1 else upsample_nearest(source, grid.ratio)
            if valid is not None:
                valid = upsample_nearest(valid, grid.ratio)
                result = np.where(valid, result, get_fill_value(raster_info))
            for output_index, (grid_index, band_index) in enumerate(self._band_sources):
                if grid_index == band_pass.grid_index and band_index in band_pass.band_indexes:
                    index = (output_index, *tile.relative_to(window).slices[1:])
                    result_index = (band_pass.band_indexes.index(band_index), *crop[1:])
                    values[index] = result[result_index]
                    if mask is not None and valid is not None:
                        mask[index] = valid[result_index]

        tasks = []
        for band_pass in self._passes:
            ratio = self._grids[band_pass.grid_index].ratio
            limits_px = _MAX_FINE_TILE_PX, min(_MAX_COARSE_TILE_WIDTH_PX * max(ratio, 2), _MAX_FINE_TILE_PX)
            tile_shape = (
                math.ceil(side / math.ceil(side / limit)) for side, limit in zip(shape[1:], limits_px)
            )
            tasks += [(band_pass, tile) for tile in window.split(*tile_shape)]
        with ThreadPoolExecutor(self._thread_count, thread_name_prefix="rssr-fusion") as pool:
            list(pool.map(compute_tile, tasks))
        if mask is not None and not raster_info.band_masks:
            mask = mask.all(axis=0, keepdims=True)
        return MaskedPixels(values, mask)

    def _plan_reads(self, window: PixelBounds) -> dict[int, PixelBounds]:
        """Return the window of each grid that covers what all passes need."""
        requests: dict[int, list[PixelBounds]] = {}
        for band_pass in self._passes:
            bounds = self._grids[band_pass.grid_index].to_coarse(window)
            if band_pass.upsampler:
                if guide_bounds := band_pass.upsampler.get_guide_bounds(bounds):
                    requests.setdefault(0, []).append(guide_bounds)
                bounds = bounds.buffer(band_pass.upsampler.halo_px)
            requests.setdefault(band_pass.grid_index, []).append(bounds)
        return {
            index: PixelBounds(*(select(edges) for select, edges in zip((min, min, max, max), zip(*windows))))
            for index, windows in requests.items()
        }

    def _constrain(
        self, band_pass: _Pass, result: np.ndarray, coarse: GridPixels, halo_px: int
    ) -> np.ndarray:
        """Limit `result` to each band's physical zero where `coarse` is not below it, and cast it."""
        ratio = self._grids[band_pass.grid_index].ratio
        outputs = [self._band_sources.index((band_pass.grid_index, x)) for x in band_pass.band_indexes]
        zeros = np.array([self.raster_info.bands[index].zero for index in outputs])
        floors = zeros.astype(result.dtype)[:, None, None]
        if (result.min(axis=(1, 2)) < zeros).any():
            is_negative = coarse.values < floors
            if coarse.valid is not None:
                is_negative &= coarse.valid
            may_be_negative = crop_margin(sum_neighbors(is_negative), halo_px)
            np.maximum(result, floors, out=result, where=upsample_nearest(~may_be_negative, ratio))
        return cast_to_dtype(result.clip(*self.raster_info.value_range), self.raster_info.dtype)
