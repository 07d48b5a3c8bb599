"""Natural scene statistics (section 2.1) of (batch, 1, height, width) luminance in gray levels.

Nothing is padded, so each result is smaller than its input.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rssr_training.image_ops import crop

_TAPS = np.exp(-0.5 * (np.arange(-3, 4) / (7 / 6)) ** 2)
_WINDOW = np.outer(_TAPS, _TAPS) / _TAPS.sum() ** 2
_SOBEL = np.outer([1, 2, 1], [-1, 0, 1])
_C = 1.0
_PEAK = 255.0
GRAY_LEVELS_PER_UNIT = 40.0


def compute_luminance(images: Tensor) -> Tensor:
    """Return the mean of the nonzero bands of `images`, converted to zero-centered gray levels."""
    band_count = (images.abs().amax((2, 3), keepdim=True) > 0).float().sum(1, keepdim=True)
    return GRAY_LEVELS_PER_UNIT * images.sum(1, keepdim=True) / band_count.clamp(min=1)


def compute_local_moments(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of `image` in a 7x7 Gaussian window."""
    window = image.new_tensor(_WINDOW).expand(2, 1, -1, -1)
    mean, square = F.conv2d(torch.cat([image, image * image], 1), window, groups=2).chunk(2, 1)
    return mean, (square - mean * mean).clamp(min=0).sqrt()


def compute_sobel_magnitude(image: Tensor) -> Tensor:
    """Return G, the Sobel gradient magnitude of `image` scaled to 0-1."""
    gradients = F.conv2d(image / _PEAK, image.new_tensor(np.stack([_SOBEL, _SOBEL.T])[:, None]))
    return gradients.square().sum(1, keepdim=True).sqrt()


def compute_mscn_g(image: Tensor, modulation: float) -> tuple[Tensor, Tensor]:
    """Return the coefficients of Eq. 3 and their sigma. With `modulation` (λ) 0, this is Eq. 2."""
    mean, sigma = compute_local_moments(image)
    damping = 1 + modulation * crop(compute_sobel_magnitude(image), 2).tanh()
    return (crop(image, 3) - mean) / (sigma * damping + _C), sigma


def get_neighbors(plane: Tensor) -> tuple[Tensor, Tensor]:
    """Return `plane` at (i, j) and, as four channels, at (i, j+1), (i+1, j), (i+1, j+1) and (i+1, j-1)."""
    row, below = plane[..., :-1, :], plane[..., 1:, :]
    return row[..., 1:-1], torch.cat([row[..., 2:], below[..., 1:-1], below[..., 2:], below[..., :-2]], 1)


def append_neighbor_products(coefficients: Tensor) -> Tensor:
    """Return `coefficients`, followed by H, V, D1 and D2 of Eqs. 4 to 7."""
    center, neighbors = get_neighbors(coefficients)
    return torch.cat([center, center * neighbors], 1)
