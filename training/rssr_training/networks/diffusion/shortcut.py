"""A linear shortcut from the state to the estimate; an addition to the paper.

To a first approximation, denoising is a band-pass filter with a spatially varying gain. The filters are fixed
and the decoders predict only their gains, so even a short run learns texture of the right type and
orientation.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.image_ops import channels_last
from rssr_training.networks.base import BANDS_PER_PASS

_ANGLES = (0, np.pi / 3, 2 * np.pi / 3)
FILTER_COUNT = len(_ANGLES) + 1
_INITIAL_GAIN, _GAIN_RANGE = 0.1, 0.2


def build_band_pass_filters(scale: int) -> np.ndarray:
    """Return high-resolution second derivatives of a Gaussian, each of mean 0 and norm 1.

    Three orientations, which span all others, pass the frequencies just above the input's Nyquist frequency.
    The last filter is isotropic and narrower.
    """
    rows, columns = np.mgrid[-scale : scale + 1, -scale : scale + 1]
    base_sigma_px, squares = 0.3 + scale / 4, rows**2 + columns**2
    shapes = [((columns * np.cos(angle) + rows * np.sin(angle)) ** 2, base_sigma_px) for angle in _ANGLES]
    filters = []
    for distances, sigma_px in (*shapes, (squares, 0.6 * base_sigma_px)):
        window = np.exp(-squares / (2 * sigma_px**2))
        taps = window * (np.average(distances, weights=window) - distances)
        filters.append(taps / np.linalg.norm(taps))
    return np.array(filters, np.float32)


@cache
def _build_subpixel_kernels(scale: int) -> np.ndarray:
    """Return the band-pass filters as one 3x3 convolution of a band's subpixel channels."""
    kernels = np.zeros((FILTER_COUNT, scale, scale, 3 * scale, 3 * scale), np.float32)
    for row, column in np.ndindex(scale, scale):
        kernels[:, row, column, row : row + 2 * scale + 1, column : column + 2 * scale + 1] = (
            build_band_pass_filters(scale)
        )
    return kernels.reshape(-1, 3, scale, 3, scale).transpose(0, 2, 4, 1, 3).reshape(-1, scale * scale, 3, 3)


class Shortcut(nn.Module):
    """Band-pass filters on the state, with gains predicted from the decoded features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gains = nn.Conv2d(channels, FILTER_COUNT, 1)
        for parameter in self.gains.parameters():
            nn.init.zeros_(parameter)

    def forward(self, state: Tensor, relative_contrast: Tensor, decoded: Tensor, scale: int) -> Tensor:
        """Return the same subpixel channels for every band, so the texture keeps the local color."""
        subpixel_count, weights = scale * scale, relative_contrast[:, :: scale * scale]
        shared_state = (
            sum((state * relative_contrast).split(subpixel_count, 1))
            * (weights.square().sum(1, keepdim=True) + 0.01).rsqrt()
        )
        filtered = F.conv2d(
            channels_last(shared_state), state.new_tensor(_build_subpixel_kernels(scale)), padding=1
        )
        gains = _INITIAL_GAIN + _GAIN_RANGE * self.gains(decoded)
        first, *others = (
            a * b for a, b in zip(filtered.split(subpixel_count, 1), gains.split(1, 1), strict=True)
        )
        return torch.cat([sum(others, first)] * BANDS_PER_PASS, 1)
