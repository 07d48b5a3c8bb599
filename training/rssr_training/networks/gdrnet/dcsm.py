"""The distortion-related channel segmentation modules (DCSM) of section 2.3 and Table 1.

Gates, generated kernels and channel selections depend only on the De-R, so they are folded into the weights.
Each block then costs four 3x3 convolutions and one 1x1 per pixel.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.gdrnet.config import GdrnetConfig
from rssr_training.networks.gdrnet.decoder import TAPS, DDecoder
from rssr_training.networks.gdrnet.segmentation import ChannelSegments, segment_channels
from rssr_training.networks.layers import ConvWeights, PerSampleOps, build_identity_matrix

BLOCK_HALO_PX = 4
_STAGE_COUNT = 3


def init_kernels(*shape: int, gain: float) -> nn.Parameter:
    """Return random (..., out_channels, taps, in_channels) kernels that scale white noise by `gain`."""
    return nn.Parameter(torch.randn(shape) * gain / math.sqrt(shape[-2] * shape[-1]))


def _select_input_channels(kernels: Tensor, selection: Tensor | None) -> Tensor:
    """Reduce (blocks, batch, out_channels, TAPS, channels) `kernels` to the selected inputs, as 3x3."""
    selected = kernels.flatten(2, 3) if selection is None else kernels.flatten(2, 3) @ selection.mT
    return selected.unflatten(2, (-1, 3, 3))


class Stage(nn.Module):
    """One of Eqs. 11 to 13 in every block: gates * (F + CL(F)) + 1x1(depthwise(F)), then the CSL."""

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__()
        self.strategy, blocks, channels = config.segmentation, config.blocks, config.channels
        self.decoder = DDecoder(blocks, channels)
        self.weight = init_kernels(blocks, channels, TAPS, channels, gain=1)
        self.bias = nn.Parameter(torch.zeros(blocks, 1, channels))

    def forward(self, conditioning: Tensor, rough: Tensor | None) -> tuple[ConvWeights, ChannelSegments]:
        """Fold the stage into one layer per block, which reads the `rough` channels of the last stage."""
        decoded = self.decoder(conditioning)
        segments = segment_channels(decoded.scores, self.strategy)
        gated = (segments.order * decoded.gates[:, :, None]).flatten(1, 2)
        identity = build_identity_matrix(self.weight.shape[1], conditioning.device)
        skip = F.pad(identity[:, None], (0, 0, TAPS // 2, TAPS // 2))
        first = gated @ (0.5 * self.weight + skip).flatten(2)
        first = first.reshape(*decoded.scores.shape, TAPS, -1)
        pointwise = segments.order @ self.decoder.pointwise[:, None]
        kernels = first + pointwise[:, :, :, None] * decoded.depthwise[:, :, None].to(first.dtype)
        biases = (gated @ self.bias.mT).reshape(decoded.scores.shape)
        return ConvWeights(_select_input_channels(kernels, rough), biases), segments


class Dcsms(nn.Module):
    """All the blocks. Each parameter's first axis is the block."""

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__()
        blocks, channels = config.blocks, config.channels
        self.matched_channels = channels if config.segmentation == "none" else channels // 4
        self.stages = nn.ModuleList(Stage(config) for _ in range(_STAGE_COUNT))
        self.last = init_kernels(blocks, self.matched_channels, TAPS, channels, gain=1)
        self.last_bias = nn.Parameter(torch.zeros(blocks, 1, self.matched_channels))
        self.merge = init_kernels(
            blocks, channels, 1, _STAGE_COUNT * channels + self.matched_channels, gain=1
        )
        self.merge_bias = nn.Parameter(torch.zeros(blocks, 1, channels))

    def fold(self, conditioning: Tensor) -> list[list[ConvWeights]]:
        """Return each block's five convolutions for `conditioning`, of shape (batch, DE_R_SIZE)."""
        batch_size, channels = len(conditioning), self.merge.shape[1]
        merge = (0.3 * self.merge).transpose(1, 2).split(channels, -1)
        layers, merge_columns, rough = [], [], None
        for stage, columns in zip(self.stages, merge, strict=False):
            layer, (_, matched, rough) = stage(conditioning, rough)
            layers.append(layer)
            merge_columns.append(columns @ matched.mT)
        last = _select_input_channels(self.last[:, None].expand(-1, batch_size, -1, -1, -1), rough)
        layers.append(ConvWeights(last, self.last_bias.expand(-1, batch_size, -1)))
        # The block's input goes through the 1x1 unchanged, which is the local residual connection.
        residual = build_identity_matrix(channels, conditioning.device).expand(len(last), batch_size, -1, -1)
        columns = torch.cat([residual, *merge_columns, merge[-1].expand(-1, batch_size, -1, -1)], -1)
        layers.append(ConvWeights(columns[:, :, :, None, None], self.merge_bias.expand(-1, batch_size, -1)))
        by_layer = [
            map(ConvWeights, layer.kernels.unbind(), layer.biases.unbind(), strict=True) for layer in layers
        ]
        return [list(block) for block in zip(*by_layer, strict=True)]

    def forward(self, features: Tensor, conditioning: Tensor, ops: PerSampleOps) -> Tensor:
        """Apply every block to `features`, which are packed for `ops`."""
        for *stages, last, merge in self.fold(conditioning):
            rough, parts = features, [features]
            for stage in stages:
                matched, rough = ops.split(ops.convolve(rough, stage), self.matched_channels)  # Eqs. 11 to 13
                parts.append(matched)
            parts.append(ops.convolve(rough, last))  # Eq. 14
            features = ops.convolve(ops.concatenate(parts), merge)  # Eq. 15
        return features
