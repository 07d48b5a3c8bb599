"""Training data for fine-tuning: the user's samples under synthetic degradations, or their real pairs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rssr.core.normalization import compute_band_normalization, normalize_bands
from rssr.core.windows import PixelBounds
from rssr_export.finetuning.samples import Sample
from rssr_training.data.batches import (
    DEGRADATION_PARAM_NAMES,
    Batch,
    BatchDataset,
    DataConfig,
    normalize_pair,
)
from rssr_training.data.dataset import TrainingImage, WeightedImageDataset
from rssr_training.data.degradation_sampling import DegradationWeights
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.factory import load_network
from rssr_training.networks.base import Network

# The band mean and scale of typical 8-bit imagery, which the noise levels and the loss's floor assume.
_8BIT_MEAN, _8BIT_SCALE = 128, 20
_MAX_EPOCHS, _MIN_STEPS = 150, 40
# Real sensors have little or mild blur. The other families preserve the blind blur estimation.
_DEGRADATIONS = DegradationWeights(
    clean=0.3, mild_blur=0.0, isotropic=0.15, sensor=0.5, anisotropic=0.05, jpeg_probability=0.05
)


def build_data_config(
    samples: Sequence[Sample], scales: Sequence[int], base_config: DataConfig
) -> DataConfig:
    """Restrict `base_config` to `scales` and the band counts of `samples`, and disable its augmentations."""
    # Steps cycle through both tuples, so each band count is repeated to occur with every scale.
    band_counts = tuple(count for count in sorted({len(x.high_res) for x in samples}) for _ in scales)
    high_bit_depth_fraction = float(np.mean([x.sensor_pixels.dtype != np.uint8 for x in samples]))
    degradations = replace(
        _DEGRADATIONS,
        high_bit_depth_probability=high_bit_depth_fraction,
        jpeg_probability=_DEGRADATIONS.jpeg_probability * (1 - high_bit_depth_fraction),
    )
    return replace(
        base_config,
        batch_size=min(base_config.batch_size, DataConfig().batch_size),
        patch_px=DataConfig().patch_px,
        context_px=0,
        encoder_only_batch_size=0,
        scales=tuple(scales),
        band_counts=band_counts,
        downscale_probability=0.0,
        color_jitter_probability=0.0,
        jpeg_probability=0.0,
        hard_negative_probability=0.0,
        uneven_contrast_probability=0.0,
        degradations=degradations,
    )


def compute_max_steps(samples: Sequence[Sample], config: DataConfig) -> int:
    """Return the step count of _MAX_EPOCHS epochs, and at least _MIN_STEPS, to limit overfitting."""
    pixels_per_step = config.batch_size * config.patch_px**2 * np.mean(np.square(config.scales))
    return max(round(_MAX_EPOCHS * sum(x.high_res[0].size for x in samples) / pixels_per_step), _MIN_STEPS)


def build_dataset(samples: Sequence[Sample], checkpoint: Checkpoint) -> BatchDataset:
    """Return the batches of `samples` for the run that starts at `checkpoint`."""
    config, seed = checkpoint.recipe.data, checkpoint.data_seed
    if samples[0].low_res is None:
        return BatchDataset(_build_image_dataset(samples), config, seed)
    return PairDataset(samples, load_network(checkpoint), config, seed)


class PairDataset(BatchDataset):
    """Batches of real pairs. `network`'s initial estimates replace their unknown degradation parameters."""

    def __init__(self, samples: Sequence[Sample], network: Network, config: DataConfig, seed: int) -> None:
        super().__init__(_build_image_dataset(samples), config, seed)
        self._samples = samples
        self._degradation_params = [_estimate_degradation_params(sample, network) for sample in samples]

    def sample_example(
        self, scale: int, band_count: int, rng: np.random.Generator, encoder_only: bool = False
    ) -> Batch:
        """Return a random patch of a pair that has this `scale` and `band_count`, weighting pairs by area."""
        areas = np.array(
            [
                x.extent.pixel_count * ((x.scale, len(x.high_res)) == (scale, band_count))
                for x in self._samples
            ]
        )
        index = rng.choice(len(areas), p=areas / areas.sum())
        low_res, high_res, band_scales = self._sample_patch(index, rng)
        return Batch(
            low_res=low_res,
            high_res=high_res,
            degradation_params=self._degradation_params[index],
            band_scales=torch.from_numpy(band_scales).float()[:, None, None],
            positive=self._sample_patch(index, rng)[0] if self.config.use_positive_pairs else low_res[:0],
        )

    def _sample_patch(self, index: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, np.ndarray]:
        sample, image, patch_px = self._samples[index], self.images.images[index], self.config.patch_px
        top, left = (
            int(rng.integers(max(size - patch_px, 0) + 1)) for size in sample.sensor_pixels.shape[1:]
        )
        crop = sample.crop(PixelBounds(top, left, top + patch_px, left + patch_px))
        # A rotation by 180 degrees is the only flip or rotation that preserves any anisotropic blur.
        stride = rng.choice([1, -1])
        patches = []
        for pixels, size_px in ((crop.sensor_pixels, patch_px), (crop.high_res, patch_px * sample.scale)):
            pixels = np.pad(
                pixels, [(0, 0), *((0, size_px - size) for size in pixels.shape[1:])], "symmetric"
            )
            pixels = pixels[:, ::stride, ::stride] * image.gains[:, None, None] + image.offsets[:, None, None]
            patches.append(torch.from_numpy(pixels.astype(np.float32)))
        return normalize_pair(patches[0], patches[1], rng)


def _build_image_dataset(samples: Sequence[Sample]) -> WeightedImageDataset:
    """Map each sample to the 8-bit range by its gradients.

    Scaling by the standard deviation would shrink an elevation model's detail to less than one gray level.
    """
    images = []
    for sample in samples:
        means, scales = compute_band_normalization(sample.sensor_pixels[None])
        gains = _8BIT_SCALE / np.where(scales > 0, scales, 1)
        offsets = _8BIT_MEAN - gains * means
        images.append(TrainingImage(sample.high_res, gains.astype(np.float32), offsets.astype(np.float32)))
    return WeightedImageDataset([(images, 1)])


@torch.no_grad()
def _estimate_degradation_params(sample: Sample, network: Network) -> Tensor:
    pixels = sample.sensor_pixels[None]
    image = torch.from_numpy(normalize_bands(pixels, *compute_band_normalization(pixels)))
    params = network.encode_images(image, sample.scale).degradation_params[0].float()
    params[DEGRADATION_PARAM_NAMES.index("smooth")] = 0  # The high-resolution image has detail to restore.
    return params
