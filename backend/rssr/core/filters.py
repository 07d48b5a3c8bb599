"""Small spatial filters on (..., rows, columns) arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rssr.core.resampling import Image


def reduce_neighbors(operation: np.ufunc, image: NDArray[Any], step_px: int = 1) -> NDArray[Any]:
    """Combine each pixel and its eight neighbors at `step_px` with `operation`. Each side loses `step_px`."""
    before, center, after = slice(-2 * step_px), slice(step_px, -step_px), slice(2 * step_px, None)
    rows = operation(image[..., before, :], image[..., center, :])
    operation(rows, image[..., after, :], out=rows)
    result: NDArray[Any] = operation(rows[..., before], rows[..., center])
    operation(result, rows[..., after], out=result)
    return result


def apply_binomial_filter(image: Image) -> Image:
    """Smooth `image` with the taps (1, 2, 1) / 4 along both axes. Each side loses one pixel."""
    for _ in range(2):
        image = image[..., 1:, :] + image[..., :-1, :]
        image = image[..., 1:] + image[..., :-1]
    return image * np.float32(1 / 16)


def apply_high_pass(image: Image) -> Image:
    """Return what `apply_binomial_filter` removes from `image`. Each side loses one pixel."""
    return image[..., 1:-1, 1:-1] - apply_binomial_filter(image)


def apply_gaussian_filter(image: Image, sigma_px: float) -> Image:
    """Smooth a small `image` with a Gaussian that is normalized at the borders. The size is preserved."""
    matrices = []
    for offsets in map(np.arange, image.shape[-2:]):
        weights = np.exp(-np.square(offsets[:, None] - offsets) / (2 * sigma_px**2))
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    smoothed: Image = matrices[0] @ image @ matrices[1].T
    return smoothed
