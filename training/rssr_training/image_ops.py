"""Operations on image tensors of shape (..., height, width)."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rssr.core.resampling import CUBIC_HALO_PX, compute_cubic_weights


def crop(image: Tensor, margin_px: int) -> Tensor:
    """Remove `margin_px` pixels from each side of `image`."""
    return image[..., margin_px:-margin_px, margin_px:-margin_px] if margin_px else image


def crop_like(image: Tensor, reference: Tensor) -> Tensor:
    """Center-crop `image` by the margin that gives it the width of `reference`."""
    return crop(image, (image.shape[-1] - reference.shape[-1]) // 2)


def pad_reflect(image: Tensor, margin_px: int) -> Tensor:
    """Pad each side of `image` with `margin_px` reflected pixels."""
    return F.pad(image, (margin_px,) * 4, mode="reflect")


def upsample_bicubic(image: Tensor, scale: int) -> Tensor:
    """Upsample `image` by `scale` in float32, dropping CUBIC_HALO_PX input pixels on each side."""
    vertical, horizontal = (image.new_tensor(_build_cubic_matrix(size, scale)) for size in image.shape[-2:])
    with torch.autocast(image.device.type, enabled=False):
        return vertical @ (image @ horizontal.T)


@cache
def _build_cubic_matrix(size_px: int, scale: int) -> np.ndarray:
    centers = (np.arange((size_px - 2 * CUBIC_HALO_PX) * scale) + 0.5) / scale - 0.5 + CUBIC_HALO_PX
    return compute_cubic_weights(centers[:, None] - np.arange(size_px)).astype(np.float32)


def channels_last(features: Tensor) -> Tensor:
    """Return `features` in channels-last memory format."""
    return features.contiguous(memory_format=torch.channels_last)


def apply_high_pass(image: Tensor) -> Tensor:
    """Subtract a 3x3 binomial blur from `image`, dropping one pixel on each side.

    The result is 0 on any linear ramp.
    """
    rows = image[..., :-2, :] + 2 * image[..., 1:-1, :] + image[..., 2:, :]
    return crop(image, 1) - (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def flip_subpixels(subpixels: Tensor, axes: tuple[int, ...], scale: int) -> Tensor:
    """Flip an image that is held as subpixel channels, without a pixel shuffle.

    Args:
        subpixels: Shape (batch, bands * scale * scale, height, width), in pixel-shuffle order.
        axes: The spatial axes to flip, from -2 and -1.
        scale: The upscaling factor.
    """
    return (
        subpixels.unflatten(1, (-1, scale, scale)).flip([*axes, *(axis - 2 for axis in axes)]).flatten(1, 3)
    )
