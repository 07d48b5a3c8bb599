"""The local decoder D_L (Eqs. 10-11): a feature pyramid and a two-level U-Net."""

import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.diffusion.subpixel import build_conv3x3

_DILATIONS = (1, 2, 4)
# The pyramid, one convolution at half size, and the residual block. Valid for even window bounds.
LOCAL_HALO_PX = max(_DILATIONS) + 2 + 2


class ResBlock(nn.Module):
    """Two 3x3 convolutions with a residual connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = build_conv3x3(channels, channels), build_conv3x3(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Return `features` plus the block's residual."""
        return features + self.second(F.relu(self.first(features), inplace=True))


class FeaturePyramid(nn.Module):
    """Eq. 11. Its scales are dilations, so all terms have the same size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(build_conv3x3(channels, channels, dilation) for dilation in _DILATIONS)

    def forward(self, f_0: Tensor) -> Tensor:
        """Return the sum of the dilated convolutions of `f_0`."""
        first, *others = (convolution(f_0) for convolution in self.scales)
        return sum(others, first)


class LocalDecoder(nn.Module):
    """The feature pyramid, followed by one U-Net level."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pyramid = FeaturePyramid(channels)
        self.down = nn.Conv2d(channels, channels, 2, stride=2)
        self.bottom = build_conv3x3(channels, channels)
        self.up = nn.ConvTranspose2d(channels, channels, 2, stride=2)
        self.block = ResBlock(channels)

    def forward(self, f_0: Tensor) -> Tensor:
        """Decode `f_0`, whose height and width must be even, to features of the same shape."""
        skip = f_0 + F.relu(self.pyramid(f_0), inplace=True)
        downsampled = self.down(skip)
        return self.block(skip + self.up(downsampled + F.relu(self.bottom(downsampled), inplace=True)))
