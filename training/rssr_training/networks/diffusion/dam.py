"""Degradation-aware modeling (section 3.2): the degradation embedding v, and its injection into features."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.data.batches import DEGRADATION_PARAM_NAMES
from rssr_training.image_ops import apply_high_pass, channels_last
from rssr_training.networks.base import BANDS_PER_PASS, EncoderOutput, denormalize_degradation_params

EMBEDDING_SIZE = 16
_CHANNELS, _REDUCTION = 32, 4
_TIME_FREQUENCY_COUNT = 4
TIME_EMBEDDING_SIZE = 2 * _TIME_FREQUENCY_COUNT


def build_light_extractor() -> nn.Sequential:
    """Build the three convolution, batch normalization and ReLU layers of Eqs. 1-3."""
    layers: list[nn.Module] = []
    for in_channels, stride in ((BANDS_PER_PASS, 1), (_CHANNELS, 2), (_CHANNELS, 1)):
        convolution = nn.Conv2d(in_channels, _CHANNELS, 3, stride, bias=False)
        layers += [convolution, nn.BatchNorm2d(_CHANNELS, momentum=0.02), nn.ReLU()]
    return nn.Sequential(*layers)


class Dacr(nn.Module):
    """Channel recalibration of (scenes, channels, pixels) features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.w_1 = nn.Linear(channels, channels // _REDUCTION, bias=False)
        self.w_2 = nn.Linear(channels // _REDUCTION, channels, bias=False)

    def forward(self, f_deg: Tensor) -> Tensor:
        """Scale each channel of `f_deg` by a gate computed from all channel means."""
        z = f_deg.mean(2)  # Eq. 4
        s = self.w_2(F.relu(self.w_1(z))).sigmoid()  # Eq. 5
        return s[..., None] * f_deg  # Eq. 6


class Dam(nn.Module):
    """The degradation encoder."""

    def __init__(self) -> None:
        super().__init__()
        self.extractor = build_light_extractor()
        self.dacr = Dacr(_CHANNELS)
        self.w_f = nn.Linear(2 * _CHANNELS + 1, EMBEDDING_SIZE)

    def forward(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        """Encode `patches`. The first entries of v are also trained to predict the degradation parameters."""
        f_deg = self.extractor(channels_last(apply_high_pass(patches.flatten(0, 1)))).float()
        with torch.autocast(patches.device.type, enabled=False):
            f_deg = self.dacr(f_deg.flatten(2).unflatten(0, (len(patches), -1)).transpose(1, 2).flatten(2))
            mean = f_deg.mean(2)
            std = ((f_deg - mean[..., None]).square().mean(2) + 1e-4).sqrt()
            pooled = [4 * mean - 1, std.log() + 1.5, (scale - 3).expand(len(patches), 1)]
            v = self.w_f(torch.cat(pooled, 1))  # Eq. 7, pooled so that any size fits
        return EncoderOutput(v, denormalize_degradation_params(v[:, : len(DEGRADATION_PARAM_NAMES)]))


def embed_noise_level(noise_level: Tensor) -> Tensor:
    """Return φ(t) for `noise_level` (η), of shape (batch, 1)."""
    angles = noise_level * noise_level.new_tensor(
        [math.pi / 2 * (index + 1) for index in range(_TIME_FREQUENCY_COUNT)]
    )
    return torch.cat([angles.sin(), angles.cos()], 1)


class Injection(nn.Module):
    """The ⊕ of Eqs. 10 and 12. Constant channels under a 1x1 convolution are a shift; this also scales."""

    def __init__(self, condition_size: int, channels: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(condition_size, 64), nn.SiLU(), nn.Linear(64, 2 * channels))

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Scale and shift each channel of `features` by values predicted from `condition`."""
        gain, shift = self.embed(condition)[..., None, None].chunk(2, 1)
        # In this order, ONNX Runtime folds constant values into a preceding convolution.
        return features * (1 + 0.5 * gain) + 0.5 * shift
