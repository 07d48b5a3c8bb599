"""Features of the base model's result y, computed once for all steps and samples."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.image_ops import channels_last, pad_reflect
from rssr_training.networks.base import BANDS_PER_PASS
from rssr_training.networks.diffusion.dam import Injection
from rssr_training.networks.diffusion.local_decoder import ResBlock
from rssr_training.networks.diffusion.subpixel import SubpixelInput, build_conv3x3

_BLOCK_COUNT = 6
_CONTRAST_HALO_PX = 2
GUIDE_HALO_PX = _CONTRAST_HALO_PX + 1 + 2 * _BLOCK_COUNT
_WINDOW = np.outer([1, 2, 1], [1, 2, 1]) / 16
# In normalized units. Limits the gain applied to regions with almost no contrast.
CONTRAST_EPSILON = 2e-3
_CONTRAST_FLOOR = 0.025


class Guide(NamedTuple):
    """The conditioning from y. The field names are ONNX tensor names.

    Attributes:
        features: The input features of every step.
        shares: Each subpixel channel's local contrast, relative to the band with the highest.
        contrast: Each band's unit of residuals.
        base: y, as subpixel channels.
    """

    features: Tensor
    shares: Tensor
    contrast: Tensor
    base: Tensor


def _apply_binomial_blur(maps: Tensor) -> Tensor:
    window = maps.new_tensor(_WINDOW).expand(BANDS_PER_PASS, 1, -1, -1)
    return F.conv2d(pad_reflect(maps, 1), window, groups=BANDS_PER_PASS)


def compute_high_pass_and_contrast(y: Tensor) -> tuple[Tensor, Tensor]:
    """Return each band of `y` minus its local mean, and the local RMS of that difference."""
    bands = y.unflatten(1, (BANDS_PER_PASS, -1))
    high_pass = bands - _apply_binomial_blur(bands.mean(2))[:, :, None]
    return high_pass.flatten(1, 2), _apply_binomial_blur(high_pass.square().mean(2)).sqrt()


def _compute_texture_mask(high_pass: Tensor, contrast: Tensor) -> Tensor:
    """Return 1 in textured regions, falling to 0 on linear ramps, which have contrast but no texture."""
    curvature = _apply_binomial_blur(high_pass.unflatten(1, (BANDS_PER_PASS, -1)).mean(2).square()).sqrt()
    return (4 * curvature / (contrast + CONTRAST_EPSILON)).clamp(max=1)


class Guidance(nn.Module):
    """Computes the Guide from the input image and y."""

    def __init__(self, channels: int, condition_size: int) -> None:
        super().__init__()
        self.relief = SubpixelInput(channels, 3)
        self.maps = build_conv3x3(2 * BANDS_PER_PASS, channels)
        self.injection = Injection(condition_size, channels)
        self.blocks = nn.Sequential(*(ResBlock(channels) for _ in range(_BLOCK_COUNT)))

    def forward(self, image: Tensor, y: Tensor, condition: Tensor, scale: int) -> Guide:
        """Return the Guide for the four-band `image` and the subpixel channels `y`."""
        with torch.autocast(image.device.type, enabled=False):
            high_pass, contrast = compute_high_pass_and_contrast(y)
            gain = 1 / (contrast.amax(1, keepdim=True) + CONTRAST_EPSILON)
            # The difference between the input and the base model's result indicates noise and blur.
            base_difference = ((image - y.unflatten(1, (BANDS_PER_PASS, -1)).mean(2)) * gain).clamp(-4, 4)
            maps = torch.cat([base_difference, 0.5 * (contrast + CONTRAST_EPSILON).log() + 1], 1)
            # Relative to their contrast, smooth regions lack more texture than edges do.
            residual_gain = 0.6 + 0.1 / (contrast.amax(1, keepdim=True) + _CONTRAST_FLOOR)
            residual_unit = contrast * residual_gain * _compute_texture_mask(high_pass, contrast)
            high_pass = high_pass * gain
        features = self.relief(channels_last(high_pass), scale) + self.maps(channels_last(maps))
        relative_contrast = (contrast * gain).to(features.dtype).repeat_interleave(scale * scale, 1)
        return Guide(
            self.blocks(self.injection(features, condition)),
            channels_last(relative_contrast),
            residual_unit,
            y.clone(),
        )
