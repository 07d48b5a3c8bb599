"""The interface between the networks and the trainer and exporter.

Images have shape (batch, bands, height, width), with one to four normalized bands. Subpixel channels hold an
upscaled image on the low-resolution grid, as (batch, bands * scale * scale, height, width) in pixel-shuffle
order.

The attribute names of modules and parameters are stored in bundles and checkpoints: do not rename them.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr.core.resampling import CUBIC_HALO_PX
from rssr.options import SCALES
from rssr_training.data.batches import Batch
from rssr_training.image_ops import crop, crop_like, upsample_bicubic

BANDS_PER_PASS = 4


class EncoderOutput(NamedTuple):
    """A scene's degradation embedding, and its predicted DEGRADATION_PARAM_NAMES."""

    embedding: Tensor
    degradation_params: Tensor


class Restoration(NamedTuple):
    """An upscaled image: the bicubic upsampling of `base`, plus the subpixel channels `residual`."""

    base: Tensor
    residual: Tensor


class Network(nn.Module, ABC):
    """A degradation encoder, and a local restorer that is conditioned on its embedding."""

    summary: str  # A one-line description for users.

    @property
    @abstractmethod
    def halo_px(self) -> int:
        """The receptive radius of `restore`, in low-resolution pixels."""

    @abstractmethod
    def encode(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        """Estimate the degradation of each scene.

        Args:
            patches: Shape (scenes, patches, 4, height, width), at least 32 pixels a side. Absent bands are 0.
            scale: The upscaling factor, as a float scalar.
        """

    @abstractmethod
    def restore(self, image: Tensor, embedding: Tensor, scale: int) -> Restoration:
        """Upscale each image in `image` by `scale`, conditioned on its row of `embedding`.

        In training mode the result covers the whole image. In evaluation mode it may be center-cropped:
        `residual` by up to `halo_px` on each side, and `base` by two pixels less.
        """

    @abstractmethod
    def compute_losses(self, batch: Batch, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        """Return the weighted loss terms by name. The trainer minimizes their sum.

        A CUDA graph replays this method, so it must not read a tensor on the host.

        Args:
            batch: The training batch.
            progress: The completed fraction of the run. Use it only through `get_training_phase`.
            generator: The only permitted source of random numbers.
        """

    def get_training_phase(self, progress: float) -> Hashable:
        """Return the phase at `progress`. Within a phase, `compute_losses` runs the same operations."""
        return None

    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        """Return the parameters that Muon trains, each with its number of leading stack axes."""
        layers = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
        weights = (layer.weight for layer in layers if min(len(layer.weight), layer.weight[0].numel()) >= 24)
        return {weight: 0 for weight in weights if isinstance(weight, nn.Parameter) and weight.requires_grad}

    def encode_images(self, images: Tensor, scale: int) -> EncoderOutput:
        """Encode each of `images` as a separate scene."""
        return self.encode(pad_bands(images)[:, None], images.new_tensor(scale))

    def upscale(self, images: Tensor, scale: int) -> Tensor:
        """Encode and restore whole `images` by `scale`. The network must be in evaluation mode."""
        padded = images
        for axis in (2, 3):
            indexes = np.pad(np.arange(images.shape[axis]), self.halo_px, mode="symmetric")
            padded = padded.index_select(axis, images.new_tensor(indexes).long())
        base, residual = self.restore(padded, self.encode_images(images, scale).embedding, scale)
        base = crop(base, (base.shape[-1] - images.shape[-1]) // 2 - CUBIC_HALO_PX)
        return upsample_bicubic(base, scale) + F.pixel_shuffle(crop_like(residual, images), scale)


def pad_bands(images: Tensor) -> Tensor:
    """Append zero bands to `images`, up to BANDS_PER_PASS."""
    return F.pad(images, (0, 0, 0, 0, 0, BANDS_PER_PASS - images.shape[1]))


def denormalize_degradation_params(output: Tensor) -> Tensor:
    """Map a standardized `output` to the mean and standard deviation of each degradation parameter."""
    std, mean = output.new_tensor([[0.3, 0.15, 0.15, 1.5, 0.3, 3], [0.4, 0, 0, -3.5, 0, -4]])
    return output * std + mean


def encode_scale_one_hot(embedding: Tensor, scale: int) -> Tensor:
    """Return the one-hot encoding of `scale` for each row of `embedding`, of shape (batch, len(SCALES))."""
    return embedding.new_tensor([float(scale == other) for other in SCALES]).expand(len(embedding), -1)
