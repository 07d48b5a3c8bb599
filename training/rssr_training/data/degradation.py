"""The degradation model that turns high-resolution images into low-resolution ones.

Training and evaluation share it. The order is blur, downsampling, noise, quantization, clamping, JPEG. Images
have shape (bands, height, width).
"""

import io
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.fft import next_fast_len
from torch import Tensor

from rssr.core.resampling import compute_cubic_weights

_BLUR_RADIUS_PX = 10


@dataclass(frozen=True)
class Degradation:
    """The parameters of one degradation.

    Attributes:
        blur_px: The Gaussian's two standard deviations, in high-resolution pixels.
        angle_deg: At 0 the first axis of the blur is horizontal; it rotates toward increasing rows.
        noise_std: The standard deviation of additive Gaussian noise, in the image's units.
        aliasing: Blends the downsampling filter from antialiased bicubic (0) to a square detector (1).
        fill_factor: The detector's width as a fraction of a low-resolution pixel.
        jpeg_quality: The JPEG quality, or None for no compression.
        quantization_step: The interval between storable values, or 0 for no quantization.
    """

    blur_px: tuple[float, float] = (0.0, 0.0)
    angle_deg: float = 0.0
    noise_std: float = 0.0
    aliasing: float = 0.0
    fill_factor: float = 1.0
    jpeg_quality: int | None = None
    quantization_step: float = 1.0

    @property
    def covariance(self) -> np.ndarray:
        """The blur's 2x2 covariance over (column, row)."""
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        rotation = np.array([[cos, -sin], [sin, cos]])
        return rotation @ np.diag(np.square(self.blur_px)) @ rotation.T


def build_blur_kernel(degradation: Degradation) -> np.ndarray:
    """Return the normalized 21x21 Gaussian kernel of `degradation`."""
    (xx, xy), (_, yy) = np.linalg.inv(degradation.covariance + 1e-6 * np.eye(2))
    x = np.arange(-_BLUR_RADIUS_PX, _BLUR_RADIUS_PX + 1)
    y = x[:, None]
    kernel = np.exp(-0.5 * (xx * x * x + 2 * xy * x * y + yy * y * y))
    return kernel / kernel.sum()


def degrade(
    high_res: Tensor, degradation: Degradation, scale: int, rng: np.random.Generator, peak: float | None = 255
) -> Tensor:
    """Apply `degradation` to `high_res` and downsample it.

    Args:
        high_res: Shape (bands, height, width), with height and width multiples of `scale`.
        degradation: The parameters to apply.
        scale: The downsampling factor.
        rng: The source of the noise.
        peak: The result is clamped to 0..`peak`; None disables clamping.

    Returns:
        The image of shape (bands, height / scale, width / scale).
    """
    low_res = _blur_and_downsample(high_res, degradation, scale)
    if degradation.noise_std:
        low_res += degradation.noise_std * torch.from_numpy(
            rng.standard_normal(low_res.shape, dtype=np.float32)
        )
    if degradation.quantization_step:
        low_res = (low_res / degradation.quantization_step).round() * degradation.quantization_step
    if peak is not None:
        low_res = low_res.clamp(0, peak)
    if degradation.jpeg_quality is not None:
        low_res = apply_jpeg_compression(low_res, degradation.jpeg_quality, peak or 255)
    return low_res


def _blur_and_downsample(high_res: Tensor, degradation: Degradation, scale: int) -> Tensor:
    """Apply both filters as one product of spectra, inverting only the rows that are kept."""
    margin = math.ceil(_BLUR_RADIUS_PX / scale + 1.5)
    rows, columns = (size // scale for size in high_res.shape[1:])
    height, width = (next_fast_len(size + 2 * margin, real=True) * scale for size in (rows, columns))
    padding_px = margin * scale
    padding = [
        (0, 0),
        (padding_px, height - rows * scale - padding_px),
        (padding_px, width - columns * scale - padding_px),
    ]
    spectrum = torch.fft.rfft2(torch.from_numpy(np.pad(high_res.numpy(), padding, mode="symmetric")))

    offsets = np.arange(-2 * scale, 3 * scale)
    distance = offsets - (scale - 1) / 2
    cubic = compute_cubic_weights(distance / scale)
    box = np.clip(max(degradation.fill_factor * scale, 1) / 2 + 0.5 - np.abs(distance), 0, 1)
    taps = (1 - degradation.aliasing) * cubic / cubic.sum() + degradation.aliasing * box / box.sum()
    weights = torch.from_numpy(taps).to(torch.cfloat)
    vertical, horizontal = (
        _get_shift_spectra(size, -2 * scale, 3 * scale) @ weights for size in (height, width)
    )
    frequency_count = width // 2 + 1
    blur_vertical = _get_shift_spectra(height, -_BLUR_RADIUS_PX, _BLUR_RADIUS_PX + 1) * vertical[:, None]
    blur_horizontal = (
        _get_shift_spectra(width, -_BLUR_RADIUS_PX, _BLUR_RADIUS_PX + 1) * horizontal[:, None]
    )[:frequency_count]
    spectrum *= (
        blur_vertical @ torch.from_numpy(build_blur_kernel(degradation)).to(torch.cfloat) @ blur_horizontal.T
    )

    kept_rows = torch.fft.ifft(spectrum.unflatten(1, (scale, -1)).sum(1), dim=1)[:, margin : margin + rows]
    return torch.fft.irfft(kept_rows, width)[..., padding_px : padding_px + columns * scale : scale] / scale


@cache
def _get_shift_spectra(size: int, start: int, stop: int) -> Tensor:
    """Return, as columns, the spectrum of a circular shift by each offset in range(start, stop)."""
    cycles = np.outer(np.arange(size), np.arange(start, stop)) / size
    return torch.from_numpy(np.exp(2j * np.pi * cycles)).to(torch.cfloat)


def apply_jpeg_compression(image: Tensor, quality: int, peak: float) -> Tensor:
    """Encode and decode `image`, in 0..`peak`: three bands as RGB, any other count per band."""
    pixels = (image * (255 / peak)).round().clamp(0, 255).byte().numpy()
    decoded = []
    for plane in [pixels.transpose(1, 2, 0)] if len(pixels) == 3 else pixels:
        buffer = io.BytesIO()
        Image.fromarray(plane).save(buffer, "JPEG", quality=quality)
        decoded.append(np.atleast_3d(np.asarray(Image.open(buffer))))
    return torch.from_numpy(np.concatenate(decoded, axis=2)).permute(2, 0, 1) * (peak / 255)
