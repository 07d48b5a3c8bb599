"""Separable resampling between a fine grid and a coarse grid with an integer ratio.

`ratio` is the coarse pixel size in fine pixels. `offset` is the position of a coarse pixel's edge
relative to the nearest fine pixel's edge, in fine pixels, from -0.5 to 0.5. `blur` is the standard
deviation, in coarse pixels, of the Gaussian that precedes the mean over a coarse pixel.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Offset = tuple[float, float]  # Along rows, and along columns.

DOWNSAMPLING_HALO_PX = 2
UPSAMPLING_HALO_PX = 3
SHIFT_HALO_PX = 3
MAX_BLUR = 0.7
_CORRELATION_LENGTH_PX = 1.0
_NUGGET = 1e-3


def get_downsampling_kernel(ratio: int, blur: float, offset: float) -> NDArray[np.float64]:
    """Return a coarse pixel's weights on the fine pixels within DOWNSAMPLING_HALO_PX coarse pixels."""
    edges = np.arange(-DOWNSAMPLING_HALO_PX * ratio, (DOWNSAMPLING_HALO_PX + 1) * ratio)
    coverage = np.clip(np.minimum(edges + 1, offset + ratio) - np.maximum(edges, offset), 0, 1)
    kernel = np.exp(-0.5 * ((edges[:, None] - edges) / max(blur * ratio, 1e-3)) ** 2) @ coverage
    return kernel / kernel.sum()


@lru_cache(maxsize=64)
def get_upsampling_kernel(ratio: int, blur: float, offset: float) -> NDArray[np.float64]:
    """Return the weights of a coarse pixel's `ratio` fine pixels on the coarse pixels around it.

    This is area-to-point universal kriging under an exponential covariance: it inverts the
    downsampling kernel as far as the nugget allows, and reproduces linear gradients exactly.
    """
    kernel = get_downsampling_kernel(ratio, blur, offset)
    tap_count = 2 * UPSAMPLING_HALO_PX + 1
    downsampling = np.array(
        [np.pad(kernel, (tap * ratio, (tap_count - 1 - tap) * ratio)) for tap in range(tap_count)]
    )
    positions = np.arange(downsampling.shape[1]) / ratio
    covariance = np.exp(-np.abs(positions[:, None] - positions) / _CORRELATION_LENGTH_PX)
    trend = np.stack([np.ones_like(positions), positions])
    coarse_trend = trend @ downsampling.T
    system = np.block(
        [
            [downsampling @ covariance @ downsampling.T + _NUGGET * np.eye(tap_count), coarse_trend.T],
            [coarse_trend, np.zeros((2, 2))],
        ]
    )
    start = (UPSAMPLING_HALO_PX + DOWNSAMPLING_HALO_PX) * ratio
    targets = np.concatenate([downsampling @ covariance, trend])[:, start : start + ratio]
    return np.linalg.solve(system, targets)[:tap_count].T


def downsample(planes: NDArray[np.float32], ratio: int, blur: float, offset: Offset) -> NDArray[np.float32]:
    """Downsample (..., rows, columns), less DOWNSAMPLING_HALO_PX coarse pixels on each side."""
    row_kernel, column_kernel = (get_downsampling_kernel(ratio, blur, value)[None] for value in offset)
    transposed = _filter_rows(planes, row_kernel, ratio).swapaxes(-1, -2)
    return np.ascontiguousarray(_filter_rows(transposed, column_kernel, ratio).swapaxes(-1, -2))


def upsample(planes: NDArray[np.float32], ratio: int, blur: float, offset: Offset) -> NDArray[np.float32]:
    """Upsample (..., rows, columns), less UPSAMPLING_HALO_PX coarse pixels on each side."""
    row_kernel, column_kernel = (get_upsampling_kernel(ratio, blur, value) for value in offset)
    return _filter_rows(_filter_rows(planes.swapaxes(-1, -2), column_kernel).swapaxes(-1, -2), row_kernel)


def shift_subpixel(planes: NDArray[np.float32], shift: Offset) -> NDArray[np.float32]:
    """Resample `shift` (under a pixel) further on by Lanczos, less SHIFT_HALO_PX pixels on each side."""
    if not any(shift):
        return planes[..., SHIFT_HALO_PX:-SHIFT_HALO_PX, SHIFT_HALO_PX:-SHIFT_HALO_PX]
    for fraction in shift:
        distances = np.arange(-SHIFT_HALO_PX, SHIFT_HALO_PX + 1) - fraction
        kernel = np.sinc(distances) * np.sinc(distances / (SHIFT_HALO_PX + 1))
        planes = _filter_rows(planes, kernel[None] / kernel.sum()).swapaxes(-1, -2)
    return np.ascontiguousarray(planes)


def _filter_rows(
    planes: NDArray[np.float32], kernel: NDArray[np.float64], stride: int = 1
) -> NDArray[np.float32]:
    """Apply a (phases, taps) kernel down the rows, and interleave its phases."""
    windows = sliding_window_view(np.ascontiguousarray(planes), kernel.shape[1], axis=-2)[..., ::stride, :, :]
    filtered = kernel.astype(np.float32) @ windows.swapaxes(-1, -2)
    return filtered.reshape(*planes.shape[:-2], -1, planes.shape[-1])
