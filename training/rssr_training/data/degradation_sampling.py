"""Random degradations for training."""

from dataclasses import dataclass, replace

import numpy as np

from rssr_training.data.degradation import Degradation


@dataclass(frozen=True)
class DegradationWeights:
    """The sampling weight of each degradation family, and the probability of each variation."""

    clean: float = 0.15
    mild_blur: float = 0.18
    isotropic: float = 0.35
    sensor: float = 0.11
    anisotropic: float = 0.21
    jpeg_probability: float = 0.2  # applies to the sensor and anisotropic families
    high_bit_depth_probability: float = 0.2  # quantization finer than 8 bits


def sample_degradation(weights: DegradationWeights, scale: int, rng: np.random.Generator) -> Degradation:
    """Sample one degradation for an image in 0-255 that is downsampled by `scale`."""
    family_weights = np.array(
        [weights.clean, weights.mild_blur, weights.isotropic, weights.sensor, weights.anisotropic]
    )
    sampler = (_sample_clean, _sample_mild_blur, _sample_isotropic, _sample_sensor, _sample_anisotropic)[
        rng.choice(len(family_weights), p=family_weights / family_weights.sum())
    ]
    degradation = sampler(scale, rng)
    if sampler in (_sample_sensor, _sample_anisotropic) and rng.random() < weights.jpeg_probability:
        return replace(degradation, jpeg_quality=int(rng.integers(60, 96)))
    if rng.random() < weights.high_bit_depth_probability:
        return replace(degradation, quantization_step=0.02 ** rng.random())
    return degradation


def _sample_clean(scale: int, rng: np.random.Generator) -> Degradation:
    return Degradation()


def _sample_mild_blur(scale: int, rng: np.random.Generator) -> Degradation:
    """Sample blur typical of real scenes, which is the hardest to distinguish from smooth content."""
    sigma_px = rng.uniform(0.2, 0.45) * scale
    return Degradation((sigma_px, sigma_px))


def _sample_isotropic(scale: int, rng: np.random.Generator) -> Degradation:
    sigma_px = rng.uniform(0.2, scale)
    return Degradation((sigma_px, sigma_px))


def _sample_sensor(scale: int, rng: np.random.Generator) -> Degradation:
    """Sample optical blur and a square detector, which aliases, unlike bicubic downsampling."""
    sigma_px = rng.uniform(0, 0.55) * scale
    return Degradation(
        blur_px=(sigma_px, sigma_px * rng.uniform(0.8, 1.2)),
        angle_deg=rng.uniform(0, 180),
        noise_std=rng.choice([0, rng.uniform(0, 3)]),
        aliasing=min(rng.uniform(0.5, 2), 1),
        fill_factor=min(rng.uniform(0.3, 2), 1),
    )


def _sample_anisotropic(scale: int, rng: np.random.Generator) -> Degradation:
    sigma_1_px, sigma_2_px = rng.uniform(0.05, 1, 2) * scale
    return Degradation((sigma_1_px, sigma_2_px), rng.uniform(0, 180), noise_std=25 * rng.random() ** 1.5)
