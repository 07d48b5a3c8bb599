"""Gradient sparsity after a bank of filters: fixed statistics that reveal an unsharp mask.

A power spectrum cannot tell a sharpened image from a sharper scene. But edges are sparse, so the gradients
are sparsest after the filter that best undoes the processing.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.signal import convolve2d
from torch import Tensor, nn

_WINDOW_PX = 6
_STATISTIC_COUNT = 6
# Each filter interpolates between two binomial blurs, given by their level. Level 0 is the identity.
_FILTER_WEIGHTS = {(0, 1): (0, -2, -0.7, 0.5, 1), (0, 2): (-0.4, 0.3, 0.6), (1, 2): (-2, -0.8, 0.5)}
_FILTER_COUNT = sum(map(len, _FILTER_WEIGHTS.values()))
SPARSITY_FEATURE_COUNT = (2 * _FILTER_COUNT - 2) * _STATISTIC_COUNT


def _build_gradient_kernels() -> Tensor:
    """Return each filter's gradient along one diagonal, then each one's along the other."""
    taps = np.array([[0, 0, 0, 16, 0, 0, 0], [0, 0, 4, 8, 4, 0, 0], [1, 2, 3, 4, 3, 2, 1]]) / 16
    blurs = taps[:, :, None] * taps[:, None]
    filters = [
        blurs[first] + weight * (blurs[second] - blurs[first])
        for (first, second), weights in _FILTER_WEIGHTS.items()
        for weight in weights
    ]
    diagonals = [[1, 0], [0, -1]], [[0, 1], [-1, 0]]
    return torch.tensor(np.array([[convolve2d(x, d)] for d in diagonals for x in filters])).float()


class Sparsity(nn.Module):
    """Compares norms of the gradient magnitude, over the scene and in small windows, between the filters."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kernels", _build_gradient_kernels(), persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        """Map float32 (scenes, patches, 4, height, width) to (scenes, SPARSITY_FEATURE_COUNT)."""

        def pool(values: Tensor) -> Tensor:
            return values.mean((3, 4)).mean(1)

        def pool_windows(values: Tensor) -> Tensor:
            windows = F.avg_pool2d(values.flatten(0, 1), _WINDOW_PX)
            return windows.reshape(len(patches), -1, _FILTER_COUNT, *windows.shape[2:])

        squares = F.conv2d(patches.sum(2).flatten(0, 1)[:, None], self.kernels).square()
        squares = squares.reshape(len(patches), -1, 2 * _FILTER_COUNT, *squares.shape[2:])
        squares = squares[:, :, :_FILTER_COUNT] + squares[:, :, _FILTER_COUNT:]
        power = pool(squares) + 1e-9
        squares = squares * (1 / power)[:, None, :, None, None] + 1e-3
        magnitudes = squares.sqrt()
        local_mean, local_rms = pool_windows(magnitudes), pool_windows(squares).sqrt()
        moments = [magnitudes, magnitudes * squares, local_mean * local_rms, local_mean / (local_rms + 0.05)]
        logs = [
            pool(squares.log()),
            *(pool(moment).log() for moment in moments),
            (power / power[:, :1]).log(),
        ]
        statistics = torch.stack(logs, 2)
        differences = statistics[:, 2:] - statistics[:, 1:-1]
        return torch.cat([statistics[:, :1], statistics[:, 1:] - statistics[:, :1], differences], 1).flatten(
            1
        )
