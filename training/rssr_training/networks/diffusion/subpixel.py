"""Layers that read and write subpixel channels. These always hold four bands, with absent bands set to 0."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr.options import SCALES
from rssr_training.networks.base import BANDS_PER_PASS

# Bands have most detail in common. Favoring the shared kernel trains faster and avoids chroma noise.
_PER_BAND_GAIN = 0.25


def multiply_by_band(subpixels: Tensor, gains: Tensor) -> Tensor:
    """Multiply each band's `subpixels` by that band's channel of `gains`."""
    return (subpixels.unflatten(1, (BANDS_PER_PASS, -1)) * gains[:, :, None]).flatten(1, 2)


def build_conv3x3(in_channels: int, out_channels: int, dilation: int = 1) -> nn.Conv2d:
    """Build a 3x3 convolution that preserves height and width."""
    return nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation)


class _BandKernels(nn.Module):
    """For each scale, a kernel that all bands share plus a residual kernel for each band."""

    def __init__(
        self, features: int, kernel_size: int, init_stds: dict[int, float], gain: float = 1.0
    ) -> None:
        super().__init__()
        self.padding, self.gain = kernel_size // 2, gain
        self.weights = nn.ParameterDict()
        for scale, std in init_stds.items():
            weight = torch.zeros(1 + BANDS_PER_PASS, scale * scale, features, kernel_size, kernel_size)
            weight[0].normal_(0, std)
            self.weights[f"x{scale}"] = nn.Parameter(weight)

    def get_kernels(self, scale: int) -> Tensor:
        """Return the (subpixel channels, features, height, width) kernels for `scale`."""
        weight = self.weights[f"x{scale}"]
        return self.gain * (weight[:1] + _PER_BAND_GAIN * weight[1:]).flatten(0, 1)


class SubpixelInput(_BandKernels):
    """A convolution from subpixel channels to features."""

    def __init__(self, out_channels: int, kernel_size: int = 1) -> None:
        super().__init__(out_channels, kernel_size, {scale: 0.3 / (scale * kernel_size) for scale in SCALES})

    def forward(self, subpixels: Tensor, scale: int) -> Tensor:
        """Convolve `subpixels` with the kernels for `scale`."""
        return F.conv2d(subpixels, self.get_kernels(scale).transpose(0, 1), padding=self.padding)


class SubpixelOutput(_BandKernels):
    """A 1x1 convolution from features to subpixel channels. Its gain lowers its effective learning rate."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, 1, dict.fromkeys(SCALES, 0.3 / math.sqrt(in_channels)), gain=0.3)

    def forward(self, features: Tensor, scale: int) -> Tensor:
        """Map `features` to the subpixel channels of `scale`."""
        return F.conv2d(features, self.get_kernels(scale))
