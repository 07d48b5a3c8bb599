"""The float32 stage before a restorer's convolutions: linear deblurring, then local contrast normalization.

The network's input is divided by the local contrast, and its output is multiplied by it. Flat regions
therefore stay flat, and activations have the same range in every scene, as int8 inference requires.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.image_ops import apply_high_pass, crop, pad_reflect
from rssr_training.networks.base import BANDS_PER_PASS, pad_bands
from rssr_training.networks.layers import Bounds

_FILTER_PX = 9
_MAX_LOG_GAIN = 4.0  # Limits out-of-distribution scenes; trained filters stay near 3 or below.
_HIGH_PASS = np.pad([[1.0]], 1) - np.outer([1, 2, 1], [1, 2, 1]) / 16
_CONTRAST_TAPS = np.array([1, 2, 2, 2, 1]) / 8
_CONTRAST_HALO_PX = 1 + len(_CONTRAST_TAPS) // 2
FRONTEND_HALO_PX = _FILTER_PX // 2 + _CONTRAST_HALO_PX
FRONTEND_CHANNELS = 4 * BANDS_PER_PASS
FRONTEND_BOUNDS = Bounds(-4, 4)


class FrontendOutput(NamedTuple):
    """`deblurred` and `contrast` have the input's bands; `features` has FRONTEND_CHANNELS channels."""

    deblurred: Tensor
    contrast: Tensor
    features: Tensor


class Frontend(nn.Module):
    """A deblurring filter predicted from the conditioning vector, and contrast-normalized features."""

    fourier_basis: Tensor

    def __init__(self, conditioning_size: int) -> None:
        super().__init__()
        self.register_buffer("fourier_basis", _build_fourier_basis(), persistent=False)
        self.log_gains = nn.Linear(conditioning_size, len(self.fourier_basis) - 1)
        nn.init.zeros_(self.log_gains.weight)
        nn.init.zeros_(self.log_gains.bias)

    def forward(self, image: Tensor, conditioning: Tensor) -> FrontendOutput:
        """Filter `image`. In evaluation mode, this crops FRONTEND_HALO_PX pixels from each side."""
        band_count = image.shape[1]
        with torch.autocast(image.device.type, enabled=False):
            image = pad_bands(pad_reflect(image, FRONTEND_HALO_PX) if self.training else image)
            # Predict a zero-phase filter as its log gain at each frequency. The DC gain is fixed at 1.
            kernels = (
                F.pad(self.log_gains(conditioning.float()).clamp(max=_MAX_LOG_GAIN), (1, 0)).exp()
                @ self.fourier_basis
            )
            deblurred = _filter_per_sample(image, kernels.reshape(-1, _FILTER_PX, _FILTER_PX))
            # The two are equal. ONNX Runtime is faster with the convolution.
            high_pass = (
                apply_high_pass(deblurred)
                if self.training
                else _filter_per_sample(deblurred, image.new_tensor(_HIGH_PASS).expand(len(image), -1, -1))
            )
            window = image.new_tensor(np.outer(_CONTRAST_TAPS, _CONTRAST_TAPS)).expand(len(image), -1, -1)
            power = _filter_per_sample(high_pass * high_pass, window) + 1e-12
            contrast, gain = power.sqrt(), (power.sum(1, keepdim=True) / band_count + 1e-8).rsqrt()
            before, center, after = (
                slice(_CONTRAST_HALO_PX + offset_px, offset_px - _CONTRAST_HALO_PX)
                for offset_px in (-1, 0, 1)
            )
            gradient_x = deblurred[..., center, after] - deblurred[..., center, before]
            gradient_y = deblurred[..., after, center] - deblurred[..., before, center]
            log_contrast = 0.5 * (contrast + 1e-3).log() + 1
            parts = [
                crop(high_pass, _CONTRAST_HALO_PX - 1) * (0.8 * gain),
                gradient_x * (0.15 * gain),
                gradient_y * (0.15 * gain),
            ]
            return FrontendOutput(
                deblurred[..., center, center][:, :band_count],
                contrast[:, :band_count],
                torch.cat([*parts, log_contrast], 1),
            )


def _filter_per_sample(images: Tensor, kernels: Tensor) -> Tensor:
    """Filter all four bands of each image with that image's kernel, without padding."""
    weight = kernels[:, None].expand(-1, BANDS_PER_PASS, -1, -1).flatten(0, 1)[:, None]
    if len(images) == 1:  # In the exported graph, a reshape would force a change of the memory layout.
        return F.conv2d(images, weight, groups=len(weight))
    result = F.conv2d(images.flatten(0, 1)[None], weight, groups=len(weight))
    return result.reshape(len(images), BANDS_PER_PASS, *result.shape[2:])


def _build_fourier_basis() -> Tensor:
    """Return flattened point-symmetric kernels that each pass one frequency, and sum to the identity."""
    offsets = np.arange(_FILTER_PX) - _FILTER_PX // 2
    frequencies = [(u, v) for u in offsets.tolist() for v in offsets.tolist() if (u, v) >= (0, 0)]
    fourier_basis = np.array(
        [np.cos(2 * np.pi * (u * offsets[:, None] + v * offsets) / _FILTER_PX) for u, v in frequencies]
    )
    fourier_basis[1:] *= 2
    return torch.from_numpy(fourier_basis / _FILTER_PX**2).float().flatten(1)
