"""PSNR gain over bicubic on validation images, measured in PyTorch during training."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rssr.core.normalization import compute_band_normalization, normalize_bands
from rssr.options import SCALES
from rssr_training.data.dataset import TrainingImage
from rssr_training.data.degradation import Degradation, degrade
from rssr_training.data.presets import PRESETS
from rssr_training.data.products import PRODUCT_FAMILIES
from rssr_training.evaluation.metrics import compute_psnr
from rssr_training.networks.base import BANDS_PER_PASS, Network

_MAX_SIZE_PX = 256
# Each image gets its own random parameters from the family, the same in every run.
_PRODUCT_PRESETS = {
    f"x{scale} {name}": (scale, family) for name, family in PRODUCT_FAMILIES.items() for scale in SCALES
}
VALIDATION_PRESET_NAMES = (*PRESETS, *_PRODUCT_PRESETS)


class Validation:
    """Crops of `images`, each degraded once by each preset in `preset_names`."""

    def __init__(self, images: Sequence[TrainingImage], preset_names: Sequence[str]) -> None:
        rng = np.random.default_rng(0)
        self._pairs = {name: [_ValidationPair(image, name, rng) for image in images] for name in preset_names}

    @torch.no_grad()
    def compute_gains_db(self, network: Network) -> dict[str, float]:
        """Return the mean gain of `network`, which must be in evaluation mode, by preset name."""
        return {
            name: float(np.mean([pair.compute_gain_db(network) for pair in pairs]))
            for name, pairs in self._pairs.items()
        }


class _ValidationPair:
    def __init__(self, image: TrainingImage, preset_name: str, rng: np.random.Generator) -> None:
        self._scale, degradation = _PRODUCT_PRESETS.get(preset_name) or PRESETS[preset_name]
        band_count, *sizes = image.pixels.shape
        crop = slice(min(*sizes, _MAX_SIZE_PX) // self._scale * self._scale)
        target = torch.from_numpy(image.read_8bit_range(range(min(band_count, BANDS_PER_PASS)), crop, crop))
        if isinstance(degradation, Degradation):
            self._peak = image.peak
            low_res = degrade(target, degradation, self._scale, rng, self._peak)
        else:
            self._peak = None
            low_res, target, *_ = degradation(target, self._scale, rng)
        self._low_res, self._target = low_res[None], target.numpy()
        bicubic = F.interpolate(self._low_res, scale_factor=self._scale, mode="bicubic", antialias=True)
        self._bicubic_db = self._compute_psnr(bicubic[0])

    def compute_gain_db(self, network: Network) -> float:
        band_means, band_scales = compute_band_normalization(self._low_res.numpy())
        normalized = torch.from_numpy(normalize_bands(self._low_res.numpy(), band_means, band_scales))
        result = network.upscale(normalized.to(next(network.parameters()).device), self._scale)[0].cpu()
        result = (
            result * torch.from_numpy(band_scales)[:, None, None]
            + torch.from_numpy(band_means)[:, None, None]
        )
        return self._compute_psnr(result) - self._bicubic_db

    def _compute_psnr(self, result: Tensor) -> float:
        quantized = result if self._peak is None else result.round().clamp(0, self._peak)
        return compute_psnr(quantized.numpy(), self._target, self._scale)
