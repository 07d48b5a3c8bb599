"""Local power spectra: fixed statistics in which Gaussian blur and noise are almost linear."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.image_ops import apply_high_pass
from rssr_training.networks.base import BANDS_PER_PASS

_WINDOW_PX, _STRIDE_PX = 12, 4
_EPSILON = 1e-9


def _build_windowed_fourier_basis() -> Tensor:
    """Return the cosine kernels, then the sine kernels, of one half of the frequency plane."""
    half = _WINDOW_PX // 2
    frequencies = [(u, v) for u in range(half + 1) for v in range(1 - half, half + 1) if u > 0 or v > 0]
    offsets = np.arange(_WINDOW_PX)
    window = np.kaiser(_WINDOW_PX + 2, 7)[1:-1]
    phases = np.array([2 * np.pi * (u * offsets[:, None] + v * offsets) / _WINDOW_PX for u, v in frequencies])
    fourier_basis = (
        np.concatenate([np.cos(phases), np.sin(phases)]) * np.outer(window, window) / np.sum(window**2)
    )
    return torch.from_numpy(fourier_basis[:, None]).float()


class Spectrum(nn.Module):
    """The log power spectrum of the band mean, its sparsity, and the log power of a color difference.

    All features but the last, the overall power, are invariant to the scene's gain. Power is pooled before
    the logarithm, so the sharpest regions determine the high frequencies.
    """

    fourier_basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fourier_basis", _build_windowed_fourier_basis(), persistent=False)
        self.feature_count = 3 * len(self.fourier_basis) // 2 + BANDS_PER_PASS + 1

    def forward(self, patches: Tensor) -> Tensor:
        """Map `patches` of shape (scenes, patches, 4, height, width) to float32 (scenes, feature_count)."""
        with torch.autocast(patches.device.type, enabled=False):
            high_pass = apply_high_pass(patches)
            band_power = high_pass.square().mean((1, 3, 4))
            band_mask = (band_power > 0).float()
            mean = high_pass.sum(2) / band_mask.sum(1).clamp(min=1)[:, None, None, None]
            difference = (high_pass[:, :, 1] - (high_pass[:, :, 0] + high_pass[:, :, 2]) / 2) * band_mask[
                :, 2, None, None, None
            ]
            channels = torch.stack([mean, difference], 2).flatten(0, 2)[:, None]
            squares = F.conv2d(channels, self.fourier_basis, stride=_STRIDE_PX).square().flatten(2)
            squares = squares.reshape(
                len(patches), -1, 2, 2, len(self.fourier_basis) // 2, squares.shape[-1]
            ).sum(3)
            power = (squares.mean((1, 4)) + _EPSILON).log()
            amplitude = (squares[:, :, 0].sqrt().mean((1, 3)) + _EPSILON**0.5).log()
            log_power = (
                band_power.sum(1, keepdim=True) / band_mask.sum(1, keepdim=True).clamp(min=1) + _EPSILON
            ).log()
            shape = (power[:, 0] - log_power + 2) / 2
            sparsity = 2 * (power[:, 0] - 2 * amplitude) - 1.5
            color = (power[:, 1] - power[:, 0] + 3).clamp(min=-6) / 2 * band_mask[:, 2:3]
            return torch.cat([shape, sparsity, color, band_mask, (log_power + 3) / 2], 1)
