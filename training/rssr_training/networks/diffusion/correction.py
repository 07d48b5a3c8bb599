"""Residual correction recursion (Eqs. 20-27), which follows the last diffusion step.

It runs at high resolution, where one filter serves every subpixel position, so it learns texture in far fewer
steps than a network on subpixel channels.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr.options import SCALES
from rssr_training.image_ops import channels_last
from rssr_training.networks.base import BANDS_PER_PASS
from rssr_training.networks.diffusion.dam import Injection
from rssr_training.networks.diffusion.guide import Guide
from rssr_training.networks.diffusion.subpixel import build_conv3x3

_CHANNELS = 24
_CHANNEL_BLOCK = 8
_POOL_PX = 3
_DESCRIPTOR_CHANNELS = 3 * BANDS_PER_PASS + 2
# The gains of a pass's shared and per-band updates. Per-band detail looks like chroma noise.
_SHARED_GAIN, _PER_BAND_GAIN = 0.3, 0.075
# These small filters see many pixels, so they tolerate a higher learning rate than the rest of the model.
_LR_MULTIPLIER = 5.0


def _get_dilations(scale: int) -> tuple[int, ...]:
    return scale // 2, scale, scale // 2, 1


def get_correction_halo_px(passes: int) -> int:
    """Return the receptive radius of `Correction` with `passes` passes, in low-resolution pixels."""
    high_res_px = 1 + passes * (3 + _POOL_PX // 2)
    return max(2 + -(-(sum(_get_dilations(scale)) + high_res_px) // scale) for scale in SCALES)


def _apply_hann_blur(features: Tensor, radius_px: int) -> Tensor:
    taps = np.hanning(2 * radius_px + 3)[1:-1]
    vertical_kernel = features.new_tensor(taps / taps.sum())[:, None].expand(features.shape[1], 1, -1, -1)
    features = F.conv2d(features, vertical_kernel, padding=(radius_px, 0), groups=len(vertical_kernel))
    return F.conv2d(features, vertical_kernel.mT, padding=(0, radius_px), groups=len(vertical_kernel))


def _upsample_bilinear(features: Tensor, scale: int) -> Tensor:
    return F.interpolate(features, scale_factor=scale, mode="bilinear")


def _compute_descriptors(y: Tensor, scale: int) -> list[Tensor]:
    """Return the normalized high-pass of `y`, its finest band, its log contrast and its color."""
    high_pass = y - _apply_hann_blur(y, scale)
    contrast = (_apply_hann_blur(high_pass.square().mean(1, keepdim=True), scale) + 1e-6).sqrt()
    gray = high_pass.mean(1, keepdim=True) / contrast
    fine_detail = 3 * (gray - _apply_hann_blur(gray, 1))
    return [high_pass / contrast, fine_detail, 0.5 * contrast.log() + 1, (0.5 * y).clamp(-2, 2)]


class _ScaledConv(nn.Conv2d):
    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, _CHANNELS, 3)
        self.weight.data /= _LR_MULTIPLIER

    def forward(self, features: Tensor, dilation: int = 1) -> Tensor:
        weight = _LR_MULTIPLIER * self.weight
        # Without whole blocks of channels, ONNX Runtime would convert the layout at every later layer.
        if not self.training and (missing_count := -self.in_channels % _CHANNEL_BLOCK):
            features, weight = (
                F.pad(tensor, (0, 0, 0, 0, 0, missing_count)) for tensor in (features, weight)
            )
        return F.conv2d(features, weight, self.bias, padding=dilation, dilation=dilation)


class ChannelAttention(nn.Module):
    """Eqs. 22-24, pooling over a sliding window, since a mean over the tile would leave seams."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.taps = nn.Parameter(torch.tensor([0.0, 1.0, 0.0]))

    def forward(self, f_conv: Tensor) -> Tensor:
        """Scale each channel of `f_conv` by its attention weight at each pixel."""
        z = F.avg_pool2d(f_conv, _POOL_PX, stride=1, padding=_POOL_PX // 2)  # Eq. 22
        # A convolution along the channels is a banded matrix at each pixel.
        shifts = F.pad(torch.eye(self.channels, device=z.device), (1, 1))
        banded_matrix = torch.stack([shifts[:, 2 - tap :][:, : self.channels] for tap in range(3)], 2)
        w = F.conv2d(z, (banded_matrix * self.taps).sum(2)[..., None, None]).sigmoid()  # Eq. 23
        return f_conv * w  # Eq. 24


class Correction(nn.Module):
    """The network C. Its first layers read the last step's image once, and every pass starts from them."""

    def __init__(self, guide_channels: int, condition_size: int, passes: int) -> None:
        super().__init__()
        self.passes = passes
        self.guide = nn.Conv2d(guide_channels, _CHANNELS, 1)
        self.guide.weight.data *= 0.1
        self.injection = Injection(condition_size, _CHANNELS)
        self.reader = _ScaledConv(_DESCRIPTOR_CHANNELS)
        self.layers = nn.ModuleList(_ScaledConv(_CHANNELS) for _ in _get_dilations(SCALES[0]))
        self.first, self.second = build_conv3x3(BANDS_PER_PASS, _CHANNELS), _ScaledConv(_CHANNELS)
        self.attention = ChannelAttention(_CHANNELS)
        self.last = build_conv3x3(_CHANNELS, 1 + BANDS_PER_PASS)
        for parameter in self.last.parameters():
            parameter.data *= 0.1

    def forward(self, estimate: Tensor, guide: Guide, condition: Tensor, scale: int) -> Tensor:
        """Return the corrected `estimate` as subpixel channels to add to y, in normalized units."""
        residual, y = (
            channels_last(F.pixel_shuffle(subpixels, scale)) for subpixels in (estimate, guide.base)
        )
        relative_contrast = _upsample_bilinear(guide.shares[:, :: scale * scale], scale)
        with torch.autocast(y.device.type, enabled=False):
            descriptors = _compute_descriptors(y, scale)
        f_0 = self.reader(channels_last(torch.cat([*descriptors, 2 * residual * relative_contrast], 1)))
        f_0 = f_0 + _upsample_bilinear(self.injection(self.guide(guide.features), condition), scale)
        for layer, dilation in zip(self.layers, _get_dilations(scale), strict=True):
            f_0 = f_0 + layer(F.relu(f_0), dilation)
        for _ in range(self.passes):  # Eq. 27
            f_conv = f_0 + self.second(
                F.relu(f_0 + self.first(channels_last(residual * relative_contrast)))
            )  # Eq. 21
            update = self.last(self.attention(f_conv))  # Eq. 25
            residual = residual + _SHARED_GAIN * update[:, :1] + _PER_BAND_GAIN * update[:, 1:]  # Eq. 26
        return F.pixel_unshuffle(residual * _upsample_bilinear(guide.contrast, scale), scale)
