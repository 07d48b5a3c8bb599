"""The filters and warps that processing chains apply to an image, in PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def get_radial_frequencies(size_px: int) -> Tensor:
    """Return the radial frequency, in cycles per pixel, of each `rfft2` coefficient of a square image."""
    return torch.hypot(torch.fft.fftfreq(size_px)[:, None], torch.fft.rfftfreq(size_px))


def get_gaussian_response(size_px: int, sigma_px: float) -> Tensor:
    """Return the frequency response of a Gaussian blur of `sigma_px`."""
    return torch.exp(-2 * (math.pi * sigma_px * get_radial_frequencies(size_px)) ** 2)


def apply_frequency_response(image: Tensor, response: Tensor) -> Tensor:
    """Multiply the spectrum of `image` by `response`. The image is treated as periodic."""
    return torch.fft.irfft2(torch.fft.rfft2(image) * response, image.shape[-2:])


def apply_gaussian_blur(image: Tensor, sigma_px: float) -> Tensor:
    """Blur a square `image` of shape (bands, size, size), reflecting it at its edges."""
    size_px = image.shape[-1]
    margin_px = min(math.ceil(3 * sigma_px), size_px - 1)
    padded = F.pad(image, (margin_px,) * 4, "reflect")
    blurred = apply_frequency_response(padded, get_gaussian_response(padded.shape[-1], sigma_px))
    return blurred[:, margin_px : margin_px + size_px, margin_px : margin_px + size_px]


def warp_images(images: Tensor, matrices: Tensor, mode: str) -> Tensor:
    """Resample (batch, bands, height, width) `images` by (batch, 2, 3) affine `matrices`.

    The matrices and `mode` are those of `affine_grid` and `grid_sample`.
    """
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, "reflection", align_corners=False)


def interpolate_images(images: Tensor, matrices: Tensor, cubic_weight: float) -> Tensor:
    """Warp `images`. A `cubic_weight` of 0 is bilinear, 0.7 is GDAL's cubic, and 1 is close to Lanczos."""
    bilinear, bicubic = (warp_images(images, matrices, mode) for mode in ("bilinear", "bicubic"))
    return torch.lerp(bilinear, bicubic, cubic_weight)
