"""Training batches. Each is a pure function of the seed and the step, so a run resumes exactly."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rssr.core.normalization import compute_band_normalization, normalize_bands
from rssr_training.data.augmentation import apply_color_jitter, apply_random_jpeg, sample_crop
from rssr_training.data.dataset import WeightedImageDataset
from rssr_training.data.degradation import Degradation, degrade
from rssr_training.data.degradation_sampling import DegradationWeights, sample_degradation
from rssr_training.data.products import ProductFamily, ProductProbabilities
from rssr_training.data.synthetic_scenes import (
    HARD_NEGATIVES,
    SINGLE_BAND_HARD_NEGATIVES,
    SMOOTH_SCENES,
    UNEVEN_CONTRAST_SCENES,
)

DEGRADATION_PARAM_NAMES = ("blur_px", "blur_anisotropy", "blur_shear", "log_noise", "aliasing", "smooth")
# An unsharp mask is labeled as negative blur: this many pixels for an amount of 1.
_SHARPENING_BLUR_PX = 0.25


@dataclass(frozen=True)
class DataConfig:
    """The contents of training batches; the `data.` keys of a recipe.

    Attributes:
        batch_size: The number of patches in each step.
        encoder_only_batch_size: Additional patches for the encoder, which costs a tenth of the restorer.
        patch_px: The height and width of a low-resolution patch.
        context_px: If larger than a high-resolution patch, the side of the surrounding area that the encoder
            sees, in high-resolution pixels. In inference, too, the embedding describes more than one patch.
        scales: The scale of each step, cyclically.
        band_counts: The band count of each step, cyclically.
        downscale_probability: The probability of downscaling a target by up to 2.
        color_jitter_probability: The probability of changing a target's tones and colors.
        jpeg_probability: The probability of compressing a target before it is degraded.
        hard_negative_probability: The probability of an undegraded scene that resembles blur or noise.
        uneven_contrast_probability: The probability of a scene with occlusions or saturated pixels.
        use_positive_pairs: Whether each patch gets a positive for contrastive learning.
        degradations: The distribution of blur and noise.
        products: The probabilities of the real products' degradations, which replace `degradations`.
    """

    batch_size: int = 8
    encoder_only_batch_size: int = 0
    patch_px: int = 48
    context_px: int = 0
    scales: tuple[int, ...] = (4, 2, 3, 4, 2, 4, 3)
    band_counts: tuple[int, ...] = (3, 4, 3, 3, 1, 3, 4, 3, 3, 4, 3, 1, 3, 4, 3, 3, 2, 3, 4, 3)
    downscale_probability: float = 0.4
    color_jitter_probability: float = 0.6
    jpeg_probability: float = 0.25
    hard_negative_probability: float = 0.1
    uneven_contrast_probability: float = 0.04
    use_positive_pairs: bool = False
    degradations: DegradationWeights = DegradationWeights()
    products: ProductProbabilities = ProductProbabilities()

    def get_scale_and_band_count(self, step: int) -> tuple[int, int]:
        """Return the scale and the band count of the batch for `step`."""
        return self.scales[step % len(self.scales)], self.band_counts[step % len(self.band_counts)]


class Batch(NamedTuple):
    """Normalized patches and their targets. `band_scales` is in gray levels per normalized unit."""

    low_res: Tensor  # (batch, bands, size, size)
    high_res: Tensor  # (batch, bands, size * scale, size * scale)
    degradation_params: Tensor  # (batch, len(DEGRADATION_PARAM_NAMES))
    band_scales: Tensor  # (batch, bands, 1, 1)
    positive: Tensor  # another crop with the same degradation; no bands unless `use_positive_pairs`
    sharpening: Tensor = torch.zeros(())  # (batch,): the amount of the unsharp mask on the input alone
    context: Tensor = torch.zeros(0)  # the area around each of `low_res`, or empty
    encoder_only_input: Tensor = torch.zeros(0)  # like `context` or, without one, like `low_res`
    encoder_only_params: Tensor = torch.zeros(0)  # like `degradation_params`

    @property
    def scale(self) -> int:
        """The upscaling factor."""
        return self.high_res.shape[-1] // self.low_res.shape[-1]

    @property
    def encoder_input(self) -> Tensor:
        """The images to encode: one for each of `low_res`, then the encoder-only ones."""
        return torch.cat([self.context if self.context.numel() else self.low_res, self.encoder_only_input])

    @property
    def encoder_target(self) -> Tensor:
        """The degradation parameters of `encoder_input`."""
        return torch.cat([self.degradation_params, self.encoder_only_params])

    def split_encoder_only(self, batch_size: int) -> Batch:
        """Return this batch with all examples after the first `batch_size` as encoder-only ones."""
        return Batch(*(tensor[:batch_size] for tensor in self))._replace(
            encoder_only_input=(self.context if self.context.numel() else self.low_res)[batch_size:],
            encoder_only_params=self.degradation_params[batch_size:],
        )


class BatchDataset(Dataset[Batch]):
    """Maps a step index to its batch. Override `sample_example` to supply other training pairs."""

    def __init__(self, images: WeightedImageDataset, config: DataConfig, seed: int) -> None:
        self.images, self.config, self._seed = images, config, seed

    def __getitem__(self, step: int) -> Batch:
        config, rng = self.config, np.random.default_rng([self._seed, step])
        scale, band_count = config.get_scale_and_band_count(step)
        examples = [
            self.sample_example(scale, band_count, rng, encoder_only=index >= config.batch_size)
            for index in range(config.batch_size + config.encoder_only_batch_size)
        ]
        if examples[0].low_res.shape[-1] > config.patch_px:
            examples = [_crop_from_context(example, config.patch_px, rng) for example in examples]
        stacked = Batch(*(torch.stack(tensors) for tensors in zip(*examples, strict=True)))
        return stacked.split_encoder_only(config.batch_size)

    def sample_example(
        self, scale: int, band_count: int, rng: np.random.Generator, encoder_only: bool = False
    ) -> Batch:
        """Sample one training example.

        Args:
            scale: The upscaling factor.
            band_count: The number of bands.
            rng: The step's random generator.
            encoder_only: Whether only the encoder trains on it, which doubles the rate of hard negatives.

        Returns:
            A `Batch` whose tensors lack the batch axis.
        """
        if family := self.config.products.sample_family(band_count, rng):
            return self._sample_product_example(family, scale, band_count, rng)
        config, uniform = self.config, rng.random()
        degradation = sample_degradation(config.degradations, scale, rng)
        scene_transform = None
        # Elevation and radar have one band, so single-band examples get more hard negatives.
        multiplier = (2 if encoder_only else 1) * (4 if band_count == 1 else 1)
        if uniform < min(config.hard_negative_probability * multiplier, 0.5):
            transforms = SINGLE_BAND_HARD_NEGATIVES if band_count == 1 else HARD_NEGATIVES
            scene_transform = transforms[rng.integers(len(transforms))]
            degradation = Degradation(quantization_step=rng.choice([1, 1, 0.02 ** rng.random(), 0]))
        elif uniform > 1 - config.uneven_contrast_probability:
            scene_transform = UNEVEN_CONTRAST_SCENES[rng.integers(len(UNEVEN_CONTRAST_SCENES))]

        def sample_pair() -> tuple[Tensor, Tensor, np.ndarray]:
            high_res, peak = self._sample_target(scale, band_count, rng)
            if rng.random() < config.jpeg_probability:
                high_res = apply_random_jpeg(high_res, rng)
            if scene_transform:
                high_res = scene_transform(high_res, scale, rng)
            low_res = degrade(high_res, degradation, scale, rng, None if scene_transform else peak)
            return normalize_pair(low_res, high_res, rng)

        low_res, high_res, band_scales = sample_pair()
        return Batch(
            low_res,
            high_res,
            _compute_degradation_params(degradation, scale, band_scales, scene_transform in SMOOTH_SCENES),
            torch.from_numpy(band_scales).float()[:, None, None],
            sample_pair()[0] if config.use_positive_pairs else low_res[:0],
        )

    def _sample_target(
        self, scale: int, band_count: int, rng: np.random.Generator
    ) -> tuple[Tensor, float | None]:
        """Return an augmented high-resolution crop, and the value at which its source saturates."""
        size_px = max(self.config.patch_px, self.config.context_px // scale) * scale
        source = self.images.sample(band_count, size_px, rng)
        high_res = sample_crop(source, band_count, size_px, self.config.downscale_probability, rng)
        if rng.random() < self.config.color_jitter_probability:
            high_res = apply_color_jitter(high_res, rng)
        return high_res, source.peak

    def _sample_product_example(
        self, family: ProductFamily, scale: int, band_count: int, rng: np.random.Generator
    ) -> Batch:
        """A family samples its own parameters, so the positive is the same input, rotated by 180 degrees."""
        pair = family(self._sample_target(scale, band_count, rng)[0], scale, rng)
        low_res, high_res, band_scales = normalize_pair(pair.low_res.contiguous(), pair.high_res, rng)
        params = _compute_degradation_params(pair.degradation, scale, band_scales, pair.is_smooth)
        params[DEGRADATION_PARAM_NAMES.index("blur_px")] -= _SHARPENING_BLUR_PX * pair.sharpening
        positive = low_res.flip(1, 2) if self.config.use_positive_pairs else low_res[:0]
        scales, sharpening = (
            torch.from_numpy(band_scales).float()[:, None, None],
            torch.tensor(pair.sharpening),
        )
        return Batch(low_res, high_res, params, scales, positive, sharpening.float())


def _crop_from_context(example: Batch, patch_px: int, rng: np.random.Generator) -> Batch:
    """Return a random patch of `example`, with the whole of its input as the context."""
    top, left = rng.integers(example.low_res.shape[-1] - patch_px + 1, size=2).tolist()
    low_res, high_res = (
        image[:, top * scale : (top + patch_px) * scale, left * scale : (left + patch_px) * scale]
        for image, scale in ((example.low_res, 1), (example.high_res, example.scale))
    )
    return example._replace(low_res=low_res, high_res=high_res, context=example.low_res)


def normalize_pair(
    low_res: Tensor, high_res: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor, np.ndarray]:
    """Normalize both images by the statistics of `low_res`, as the backend does, with random jitter.

    The jitter simulates the difference between a patch's statistics and those of its whole scene.

    Returns:
        The normalized `low_res` and `high_res`, and each band's scale.
    """
    band_means, band_scales = compute_band_normalization(low_res.numpy()[None])
    band_scales = np.maximum(band_scales, 0.05) * np.exp(
        rng.normal(0, 0.3) + rng.normal(0, 0.06, len(band_scales))
    )
    band_means = band_means + band_scales * (rng.normal(0, 0.5) + rng.normal(0, 0.2, len(band_scales)))
    statistics = band_means.astype(np.float32), band_scales.astype(np.float32)
    low_res, high_res = (
        torch.from_numpy(normalize_bands(image.numpy(), *statistics)) for image in (low_res, high_res)
    )
    return low_res, high_res, band_scales


def _compute_degradation_params(
    degradation: Degradation, scale: int, band_scales: np.ndarray, is_smooth: bool
) -> Tensor:
    """Return the encoder's regression targets, in the order of DEGRADATION_PARAM_NAMES.

    Blur is the square root of the covariance, in low-resolution pixels. Noise is in normalized units.
    """
    variances, axes = np.linalg.eigh(degradation.covariance / scale**2)
    (xx, xy), (_, yy) = axes @ np.diag(np.sqrt(variances.clip(0))) @ axes.T
    noise_std = (
        math.hypot(degradation.noise_std, degradation.quantization_step / math.sqrt(12)) / band_scales.mean()
    )
    aliasing = degradation.aliasing * (1.5 - degradation.fill_factor)
    return torch.tensor(
        [(xx + yy) / 2, (xx - yy) / 2, xy, math.log(noise_std + 1e-3), aliasing, is_smooth]
    ).float()
