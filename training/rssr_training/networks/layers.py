"""Convolutions with per-sample kernels and bounded activations, for int8 inference without calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor

from rssr_training.image_ops import crop_like


class Bounds(NamedTuple):
    """The range to which an activation is clamped."""

    low: float
    high: float


HIDDEN_BOUNDS, OUTPUT_BOUNDS = Bounds(0, 6), Bounds(-4, 4)
OUTPUT_GAIN = 2.0
_USE_TRITON = find_spec("triton") is not None  # PyTorch includes it on Linux.


class ClampInPlace(torch.autograd.Function):
    """In-place clamping whose gradient is computed from its output. `clamp_` would copy its input."""

    @staticmethod
    @override
    def forward(context: Any, values: Tensor, bounds: Bounds) -> Tensor:
        context.bounds = bounds
        context.mark_dirty(values)
        context.save_for_backward(values.clamp_(*bounds))
        return values

    @staticmethod
    @override
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.hardtanh_backward(gradient, *context.saved_tensors, *context.bounds), None


class ConvWeights(NamedTuple):
    """One convolution's kernels and biases for each sample of a batch."""

    kernels: Tensor  # (batch, out_channels, height, width, in_channels)
    biases: Tensor  # (batch, out_channels)


@dataclass(frozen=True)
class PerSampleOps:
    """Operations on a batch packed as (1, batch * channels, height, width).

    Packing turns per-sample kernels into one grouped convolution.

    Attributes:
        batch_size: The number of samples.
        hidden_bounds: The activation function between layers.
        training: Whether convolutions pad their input. Otherwise each one crops it.
    """

    batch_size: int
    hidden_bounds: Bounds
    training: bool

    def convolve(self, features: Tensor, weights: ConvWeights, bounds: Bounds | None = None) -> Tensor:
        """Convolve packed `features` with `weights`, and clamp to `bounds` (default: `hidden_bounds`)."""
        bounds = bounds or self.hidden_bounds
        if self.training and torch.is_autocast_enabled("cuda") and features.is_cuda and _USE_TRITON:
            from rssr_training.networks.triton_conv import convolve_per_sample

            return convolve_per_sample(features, *weights, bounds, torch.get_autocast_dtype("cuda"))
        weight = weights.kernels.flatten(0, 1).permute(0, 3, 1, 2)
        padding = weight.shape[-1] // 2 if self.training else 0
        result = F.conv2d(features, weight, weights.biases.flatten(), padding=padding, groups=self.batch_size)
        return ClampInPlace.apply(result, bounds) if self.training else _apply_bounds(result, bounds)

    def pack(self, images: Tensor, bounds: Bounds) -> Tensor:
        """Clamp `images`, of shape (batch, channels, height, width), to `bounds` and pack them."""
        return _apply_bounds(images.flatten(0, 1)[None], bounds).contiguous(memory_format=torch.channels_last)

    def unpack(self, features: Tensor) -> Tensor:
        """Return packed `features` as (batch, channels, height, width)."""
        return features.contiguous().reshape(self.batch_size, -1, *features.shape[2:])

    def split(self, features: Tensor, head_channels: int) -> tuple[Tensor, Tensor]:
        """Split each sample after `head_channels` channels. If none remain, return `features` twice."""
        tail_channels = features.shape[1] // self.batch_size - head_channels
        if not tail_channels:
            return features, features
        if self.batch_size == 1:  # Keeps the exported graph simple.
            return features[:, :head_channels], features[:, head_channels:]
        head, tail = self._view_by_sample(features).split([head_channels, tail_channels], -1)
        return _pack_samples(head), _pack_samples(tail)

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor:
        """Concatenate each sample's channels, cropping `parts` to the size of the last."""
        cropped = [crop_like(part, parts[-1]) for part in parts]
        if self.batch_size == 1:
            return torch.cat(cropped, 1)
        return _pack_samples(torch.cat([self._view_by_sample(part) for part in cropped], -1))

    def _view_by_sample(self, features: Tensor) -> Tensor:
        """Return a (1, height, width, batch, channels) view, whose copies remain channels-last."""
        return features.permute(0, 2, 3, 1).unflatten(3, (self.batch_size, -1))


def _pack_samples(by_sample: Tensor) -> Tensor:
    return by_sample.flatten(3).permute(0, 3, 1, 2)


def _apply_bounds(values: Tensor, bounds: Bounds) -> Tensor:
    """Clamp only to finite `bounds`, because the exporter reads each clamp as an int8 range."""
    if math.isfinite(bounds.high):
        return values.clamp(*bounds)
    return values.relu() if bounds.low == 0 else values


def build_identity_matrix(size: int, device: torch.device) -> Tensor:
    """Return `torch.eye(size)`, whose own export is a uint8 comparison that ONNX Runtime 1.19 cannot run."""
    indexes = torch.arange(size, device=device)
    return (indexes == indexes[:, None]).float()


def compute_residual(subpixels: Tensor, contrast: Tensor | None, scale: int) -> Tensor:
    """Convert a head's output to a float32 residual.

    Args:
        subpixels: The output, as subpixel channels.
        contrast: Each band's local contrast, by which the frontend divided the input, or None without one.
        scale: The upscaling factor.
    """
    by_band = subpixels.unflatten(1, (-1, scale * scale)).float()
    if contrast is not None:
        by_band = by_band * (OUTPUT_GAIN * crop_like(contrast, subpixels))[:, :, None]
    return by_band.flatten(1, 2)
