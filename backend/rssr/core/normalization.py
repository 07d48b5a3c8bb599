"""The mapping between source units and network units.

A band's scale is proportional to its mean absolute gradient. Its standard deviation would depend far more
on large-scale content such as sea, cloud and terrain.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]

# This factor gives typical imagery a standard deviation near 1.
_SCALE_PER_GRADIENT = 3.0


def compute_band_normalization(patches: NDArray[np.generic]) -> tuple[FloatArray, FloatArray]:
    """Return the mean and scale of each band of (count, bands, rows, columns) `patches`.

    A constant band has the scale 0.
    """
    values = patches.astype(np.float64)
    first = values[0, :, 0, 0]
    band_means = first + (values - first[:, None, None]).mean(axis=(0, 2, 3))  # Exact for a constant.
    total = sum(np.abs(np.diff(values, axis=axis)).sum(axis=(0, 2, 3)) for axis in (2, 3))
    count, _, rows, columns = patches.shape
    gradient_count = count * (2 * rows * columns - rows - columns)
    return band_means, _SCALE_PER_GRADIENT * np.asarray(total) / max(gradient_count, 1)


def normalize_bands(
    pixels: NDArray[Any], band_means: FloatArray, band_scales: FloatArray
) -> NDArray[np.float32]:
    """Map (..., bands, rows, columns) `pixels` to network units. A band of scale 0 becomes 0."""
    gains = np.divide(1.0, band_scales, out=np.zeros_like(band_scales), where=band_scales > 0)
    return ((pixels - band_means[:, None, None]) * gains[:, None, None]).astype(np.float32)
