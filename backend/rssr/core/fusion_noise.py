"""Noise in the residual of guided fusion, which deblurring would amplify into a checkerboard."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rssr.core.fusion_kernels import get_downsampling_kernel
from rssr.core.nodata import sum_neighbors
from rssr.core.resampling import Image

DENOISING_HALO_PX = 3
_SUBBAND_NOISE_GAIN = 0.375  # The standard deviation of unit white noise in each subband.
# Per subband, in units of the estimated noise variance. Deblurring amplifies the diagonal one most, and
# its noise includes aliasing, which grows with local contrast.
_THRESHOLDS = (16.0, 3.0, 3.0)


def compute_subbands(planes: Image) -> tuple[Image, Image, Image]:
    """Return the diagonal and the two axial high-pass subbands, less one pixel on each side."""
    low = (planes[:, :-2] + planes[:, 2:]) / 4 + planes[:, 1:-1] / 2
    high = planes[:, 1:-1] - low
    low_high, high_high = (x[..., 1:-1] / 2 - (x[..., :-2] + x[..., 2:]) / 4 for x in (low, high))
    return high_high, low_high, high[..., 1:-1] - high_high


def estimate_noise(subbands: np.ndarray, ratio: int, blur: float) -> float:
    """Return a lower bound of the noise's standard deviation, from one band's (3, pixels) subbands.

    After `blur`, even a white scene has less power in the diagonal subband than in the axial ones.
    Noise has the same power in all three, so it accounts for the excess.
    """
    if not subbands.size:
        return 0.0
    kernel = get_downsampling_kernel(ratio, blur, 0)
    correlation = kernel[ratio:] @ kernel[:-ratio] / (kernel @ kernel)
    signal_ratio = (3 - 4 * correlation) / (3 + 4 * correlation)
    diagonal, *axial = np.abs(subbands).mean(axis=1) ** 2 * np.pi / 2
    # Above 0.7, signal and noise are too alike to separate, and deblurring amplifies little.
    variance = (diagonal - signal_ratio * np.mean(axial)) / (1 - signal_ratio) if signal_ratio < 0.7 else 0
    return float(np.sqrt(np.clip(variance, 0, min(diagonal, *axial))) / _SUBBAND_NOISE_GAIN)


def remove_noise(planes: Image, noise: Sequence[float]) -> Image:
    """Apply a local Wiener filter to the subbands. The result lacks DENOISING_HALO_PX on each side."""
    result = planes[:, DENOISING_HALO_PX:-DENOISING_HALO_PX, DENOISING_HALO_PX:-DENOISING_HALO_PX]
    if not any(noise):
        return result
    variances = np.square(_SUBBAND_NOISE_GAIN * np.array(noise, np.float32))[:, None, None]
    for subband, threshold in zip(compute_subbands(planes), _THRESHOLDS):
        energy = sum_neighbors(sum_neighbors(subband * subband)) / 81
        limit = threshold * variances
        result = result - (subband * limit / (np.maximum(energy, limit) + 1e-20))[:, 2:-2, 2:-2]
    return result
