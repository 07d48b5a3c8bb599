"""The reduced-resolution test of guided fusion: downsample both grids, fuse them, and compare."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rssr.analysis.fusion import analyze_fusion
from rssr.analysis.fusion_samples import get_overlap_windows
from rssr.core.fusion import crop_margin
from rssr.core.fusion_kernels import DOWNSAMPLING_HALO_PX, Offset, downsample
from rssr.core.grids import GridSource
from rssr.core.nodata import compute_valid_medians, fill_nodata
from rssr.core.raster_info import Source
from rssr.core.resampling import Image, upsample_bicubic
from rssr.core.sampling import get_square_window
from rssr.core.windows import PixelBounds
from rssr.io.reader import wrap_array
from rssr.pipeline.fused_source import FusedSource

_BLUR = 0.25
_MAX_WINDOW_COUNT = 4
_MIN_LOW_RES_PX = 12
_TIMED_WINDOW_PX = 512
_TIMED_POSITIONS = (0.25, 0.5, 0.75)  # Along the diagonal of the area.


def measure_fusion_gains(grids: Sequence[GridSource]) -> dict[tuple[int, int], float]:
    """Return the PSNR gain of fusion over bicubic interpolation in dB, one ratio below the real task.

    Args:
        grids: The finest grid, whose image bands are the guides, and then the other grids.

    Returns:
        The gain of each fused band, by its grid's index and its index in that grid. A band that has too
        few valid pixels, or is constant, is absent.
    """
    gains_db = {}
    for grid_index, grid in enumerate(grids):
        if grid.ratio == 1 or not grid.image_band_indexes:
            continue
        errors = []
        for window in get_overlap_windows(grids[0], grid, 4 * _MAX_WINDOW_COUNT):
            if (squared_errors := _compute_squared_errors(grids[0], grid, window)) is not None:
                errors.append(squared_errors)
            if len(errors) == _MAX_WINDOW_COUNT:
                break
        for band_index, (bicubic, fused) in zip(
            grid.image_band_indexes, np.sum(errors, axis=0) if errors else ()
        ):
            if bicubic > 0 and fused > 0:
                gains_db[grid_index, band_index] = float(10 * np.log10(bicubic / fused))
    return gains_db


def estimate_fusion_seconds(source: Source, area: PixelBounds) -> float:
    """Return the time that reading `area` of the fused `source` takes, extrapolated from a few windows."""
    windows = {
        get_square_window(
            area.top + round(position * area.height) - _TIMED_WINDOW_PX // 2,
            area.left + round(position * area.width) - _TIMED_WINDOW_PX // 2,
            _TIMED_WINDOW_PX,
            area,
        )
        for position in _TIMED_POSITIONS
    }
    start_time = time.perf_counter()
    for window in windows:
        source.read(window)
    return (time.perf_counter() - start_time) * area.pixel_count / sum(x.pixel_count for x in windows)


def fuse_arrays(guides: np.ndarray, coarse: np.ndarray, ratio: int, use_network: bool = True) -> np.ndarray:
    """Fuse (bands, rows, columns) arrays that share their top-left corner. NaN is nodata."""
    grids = [GridSource(wrap_array(guides, None, None)), GridSource(wrap_array(coarse, None, None), ratio)]
    raster_info = replace(grids[1].source.raster_info, extent=grids[0].source.raster_info.extent)
    band_sources = [(1, index) for index in range(len(coarse))]
    source = FusedSource(
        "The array", raster_info, grids, band_sources, analyze_fusion(grids), use_network=use_network
    )
    return source.read(raster_info.extent).values


def _read_image_bands(grid: GridSource, window: PixelBounds) -> Image:
    values, valid = grid.read_image_bands(window)
    return (values if valid is None else np.where(valid, values, np.nan)).astype(np.float32)


def _compute_squared_errors(
    guide_grid: GridSource, grid: GridSource, window: PixelBounds
) -> np.ndarray | None:
    """Return each band's summed squared error for bicubic and for fusion, or None for an unusable window."""
    ratio = grid.ratio
    height, width = window.height // ratio, window.width // ratio
    if min(height, width) < _MIN_LOW_RES_PX:
        return None
    window = window._replace(bottom=window.top + height * ratio, right=window.left + width * ratio)

    def reduce(planes: Image, offset: Offset) -> Image:
        return downsample(planes, ratio, _BLUR, offset)

    bands = _read_image_bands(grid, window.buffer(DOWNSAMPLING_HALO_PX * ratio))
    reference, coarse = crop_margin(bands, DOWNSAMPLING_HALO_PX * ratio), reduce(bands, (0, 0))
    valid = np.isfinite(coarse)
    if valid.mean() < 0.25:
        return None
    guides = reduce(
        _read_image_bands(guide_grid, grid.to_fine(window.buffer(DOWNSAMPLING_HALO_PX))), grid.offset
    )
    fused = fuse_arrays(guides, coarse, ratio)
    bicubic = upsample_bicubic(fill_nodata(coarse, valid, compute_valid_medians(coarse, valid)), ratio)
    squared_errors = np.zeros((len(reference), 2))
    for index, band in enumerate(reference):
        is_scored = np.isfinite(band + fused[index])
        expected = band[is_scored].astype(np.float64)
        if expected.size and expected.min() < expected.max():
            for column, result in enumerate((bicubic[index], fused[index])):
                difference = result[is_scored] - expected
                squared_errors[index, column] = difference @ difference
    return squared_errors
