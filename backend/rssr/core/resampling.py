"""Resampling, cropping and padding of (..., rows, columns) arrays.

Bicubic interpolation uses the Keys kernel with a = -0.5, and aligns pixel centers.
"""

from __future__ import annotations

from functools import cache
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from rssr.core.raster_info import get_dtype_range
from rssr.core.windows import PixelBounds

Image = NDArray[np.float32]
_Scalar = TypeVar("_Scalar", bound=np.generic)

CUBIC_HALO_PX = 2
_TAP_COUNT = 2 * CUBIC_HALO_PX + 1


def compute_cubic_weights(distance_px: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the Keys cubic kernel evaluated at `distance_px`."""
    distance = np.abs(distance_px)
    return np.where(
        distance <= 1,
        (1.5 * distance - 2.5) * distance * distance + 1,
        (((-0.5 * distance + 2.5) * distance - 4) * distance + 2) * (distance < 2),
    )


@cache
def _get_phase_weights(scale: int) -> NDArray[np.float32]:
    """Return the (scale, 5) weights of each subpixel on the surrounding low-resolution pixels."""
    offsets_px = (np.arange(scale) + 0.5) / scale - 0.5
    return compute_cubic_weights(offsets_px[:, None] - np.arange(-CUBIC_HALO_PX, CUBIC_HALO_PX + 1)).astype(
        np.float32
    )


def _view_neighbors(image: Image, axis: int) -> Image:
    """Return a view with the _TAP_COUNT neighbors along `axis`, -1 or -2, as a new second to last axis."""
    shape, strides = list(image.shape), list(image.strides)
    shape[axis] -= 2 * CUBIC_HALO_PX
    shape.insert(-1, _TAP_COUNT)
    strides.insert(-1, image.strides[axis])
    return as_strided(image, shape, strides, writeable=False)


def upsample_bicubic_subpixels(image: Image, scale: int) -> Image:
    """Like `upsample_bicubic_valid`, but return (..., rows, scale * scale, columns) subpixels."""
    weights = _get_phase_weights(scale)
    horizontal = weights @ np.ascontiguousarray(_view_neighbors(image, -1))
    vertical = weights @ _view_neighbors(horizontal.reshape(*image.shape[:-1], -1), -2)
    return vertical.reshape(*vertical.shape[:-2], scale * scale, -1)


def upsample_bicubic_valid(image: Image, scale: int) -> Image:
    """Upsample `image` by `scale` without padding: each side loses CUBIC_HALO_PX input pixels."""
    weights = _get_phase_weights(scale)
    horizontal = np.ascontiguousarray(_view_neighbors(image, -1)).swapaxes(-1, -2) @ weights.T
    vertical = weights @ _view_neighbors(horizontal.reshape(*image.shape[:-1], -1), -2)
    return vertical.reshape(*image.shape[:-2], -1, vertical.shape[-1])


def center_crop(image: NDArray[_Scalar], rows: int, columns: int, halo_px: int = 0) -> NDArray[_Scalar]:
    """Return the central `rows` x `columns` of `image`, plus `halo_px` on every side."""
    top, left = (image.shape[-2] - rows) // 2 - halo_px, (image.shape[-1] - columns) // 2 - halo_px
    return image[..., top : top + rows + 2 * halo_px, left : left + columns + 2 * halo_px]


def cast_to_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return float `values` as `dtype`, rounded and clipped if that is an integer type."""
    if dtype.kind == "f":
        return values.astype(dtype)
    return np.rint(values).clip(*get_dtype_range(dtype)).astype(dtype)


def upsample_bicubic(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Upsample (bands, rows, columns) `pixels` by `scale`, in their data type: the bicubic baseline."""
    band_means = pixels.mean(axis=(1, 2), keepdims=True, dtype=np.float64)
    padding = [(0, 0), (CUBIC_HALO_PX, CUBIC_HALO_PX), (CUBIC_HALO_PX, CUBIC_HALO_PX)]
    padded = np.pad((pixels - band_means).astype(np.float32), padding, mode="symmetric")
    return cast_to_dtype(upsample_bicubic_valid(padded, scale) + band_means, pixels.dtype)


def downsample_average(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Downsample (bands, rows, columns) `pixels` to the float64 means of `scale` x `scale` blocks."""
    bands, rows, columns = pixels.shape
    return pixels.reshape(bands, rows // scale, scale, columns // scale, scale).mean((2, 4), np.float64)


def upsample_nearest(array: np.ndarray, scale: int) -> np.ndarray:
    """Upsample the last two axes of `array` by `scale`, repeating each pixel."""
    return array.repeat(scale, axis=-1).repeat(scale, axis=-2)


def pad_symmetric(values: np.ndarray, available: PixelBounds, requested: PixelBounds) -> np.ndarray:
    """Return the `requested` window of `values`, which cover `available`, reflected beyond that."""
    overlap = requested.intersection(available)
    rows = (overlap.top - requested.top, requested.bottom - overlap.bottom)
    columns = (overlap.left - requested.left, requested.right - overlap.right)
    values = values[overlap.relative_to(available).slices]
    return values if overlap == requested else np.pad(values, ((0, 0), rows, columns), mode="symmetric")
