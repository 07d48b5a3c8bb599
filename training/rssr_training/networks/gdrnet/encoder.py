"""The D-Encoder: from patches to the global prior g, and from g to the De-R (sections 2.1 and 2.2)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.gdrnet.config import GdrnetConfig
from rssr_training.networks.gdrnet.mscn import (
    append_neighbor_products,
    compute_luminance,
    compute_mscn_g,
    get_neighbors,
)

DE_R_SIZE = 64
NEGATIVE_SLOPE = 0.1
_PYRAMID = (1, 2, 4)
_PRIOR_CHANNELS = 32
# MSCN-G coefficients have a deviation near 0.2.
_COEFFICIENT_GAIN = 4.0


def pyramid_pool(features: Tensor) -> Tensor:
    """Return each channel's means over 1x1, 2x2 and 4x4 grids, of shape (batch, channels * 21)."""

    def build_pooling_matrix(size: int, cell_count: int) -> Tensor:
        pixel_indexes, cell_indexes = (
            torch.arange(count, device=features.device) for count in (size, cell_count)
        )
        inside = (pixel_indexes * cell_count // size == cell_indexes[:, None]).float()
        return inside / inside.sum(1, keepdim=True).clamp(min=1)  # A small map leaves cells empty.

    height, width = features.shape[2:]
    grids = [
        build_pooling_matrix(height, cell_count) @ features @ build_pooling_matrix(width, cell_count).T
        for cell_count in _PYRAMID
    ]
    return torch.cat([grid.flatten(1) for grid in grids], 1)


class GlobalPrior(nn.Module):
    """MSCN-G and its four products, three convolutions, then spatial pyramid pooling."""

    size = _PRIOR_CHANNELS * sum(cell_count * cell_count for cell_count in _PYRAMID)

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__()
        self.config = config
        shapes = [(5 + config.log_sigma, 32, 3, 1), (32, 32, 3, 2), (32, _PRIOR_CHANNELS, 3, 1)]
        self.layers = nn.ModuleList(nn.Conv2d(*shape) for shape in shapes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the prior g of each of `images`, of shape (batch, size)."""
        with torch.autocast(images.device.type, enabled=False):
            coefficients, sigma = compute_mscn_g(compute_luminance(images), self.config.modulation)
            features = append_neighbor_products(_COEFFICIENT_GAIN * coefficients)
            if self.config.log_sigma:
                features = torch.cat([features, (get_neighbors(sigma)[0] + 1).log() - 2], 1)
        features = features.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            features = F.leaky_relu(layer(features), NEGATIVE_SLOPE)
        with torch.autocast(images.device.type, enabled=False):
            return pyramid_pool(features.float().contiguous())


class DEncoder(nn.Module):
    """Maps the global prior to the distortion representation (De-R)."""

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__()
        self.prior = GlobalPrior(config)
        sizes = (self.prior.size, 128, 128, 128, 128, DE_R_SIZE)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, NEGATIVE_SLOPE)

    def forward(self, patches: Tensor) -> Tensor:
        """Apply Eq. 9 to (scenes, patches, 4, height, width), averaging g over each scene's patches."""
        hidden = self.prior(patches.flatten(0, 1)).reshape(len(patches), -1, self.prior.size).mean(1)
        with torch.autocast(patches.device.type, enabled=False):
            for layer in self.layers[:-1]:
                hidden = F.leaky_relu(layer(hidden), NEGATIVE_SLOPE)
            return F.layer_norm(self.layers[-1](hidden), (DE_R_SIZE,))
