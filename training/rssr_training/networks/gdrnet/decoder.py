"""The D-Decoder (section 2.3), which maps the De-R to gates and kernels for one convolution of each block.

Tensors have the leading axes (blocks, batch), because all blocks' weights are computed together.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.gdrnet.encoder import DE_R_SIZE, NEGATIVE_SLOPE

TAPS = 9
_HIDDEN_SIZE = 32


class DecoderOutput(NamedTuple):
    """The outputs of the D-Decoder's two branches."""

    scores: Tensor  # (blocks, batch, channels): their sigmoid scales the channels, and they rank them
    depthwise: Tensor  # (blocks, batch, TAPS, channels)

    @property
    def gates(self) -> Tensor:
        """The multiplier of each channel, from 0 to 2."""
        return 2 * self.scores.sigmoid()


class _StackedMlp(nn.Module):
    """Two fully connected layers for each block."""

    def __init__(self, blocks: int, output_size: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(blocks, DE_R_SIZE, _HIDDEN_SIZE) / math.sqrt(DE_R_SIZE))
        self.second = nn.Parameter(
            0.3 * torch.randn(blocks, _HIDDEN_SIZE, output_size) / math.sqrt(_HIDDEN_SIZE)
        )
        self.bias = nn.Parameter(torch.zeros(blocks, 1, output_size))

    def forward(self, conditioning: Tensor) -> Tensor:
        return F.leaky_relu(conditioning @ self.first, NEGATIVE_SLOPE) @ self.second + self.bias


class DDecoder(nn.Module):
    """Branch 1 predicts channel weights. Branch 2 predicts depthwise kernels, followed by `pointwise`."""

    def __init__(self, blocks: int, channels: int) -> None:
        super().__init__()
        self.scorer = _StackedMlp(blocks, channels)
        self.generator = _StackedMlp(blocks, TAPS * channels)
        self.pointwise = nn.Parameter(torch.randn(blocks, channels, channels) / math.sqrt(channels))
        # Well-separated initial scores keep the ranking stable early in training.
        self.scorer.bias.data[..., : channels // 4] = 2

    def forward(self, conditioning: Tensor) -> DecoderOutput:
        """Decode `conditioning`, of shape (batch, DE_R_SIZE), in float32."""
        with torch.autocast(conditioning.device.type, enabled=False):
            return DecoderOutput(
                0.5 * self.scorer(conditioning), 0.2 * self.generator(conditioning).unflatten(-1, (TAPS, -1))
            )
