"""Degradations of real raster products, which the papers' model of blur and noise lacks.

Each family maps a square high-resolution crop in the 8-bit range to a training pair.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rssr.errors import RssrError
from rssr_training.data.degradation import Degradation, apply_jpeg_compression, degrade
from rssr_training.data.degradation_sampling import DegradationWeights, sample_degradation
from rssr_training.data.resampling import (
    apply_frequency_response,
    apply_gaussian_blur,
    get_gaussian_response,
    interpolate_images,
    warp_images,
)
from rssr_training.data.synthetic_scenes import (
    add_occlusion,
    add_speckle,
    generate_rough_terrain,
    generate_smooth_terrain,
)

# The degradations of imagery on its sensor's own grid.
_NATIVE_WEIGHTS = DegradationWeights(
    clean=0.15,
    mild_blur=0.3,
    isotropic=0.0,
    sensor=0.55,
    anisotropic=0.0,
    jpeg_probability=0.0,
    high_bit_depth_probability=0.5,
)
_MOSAIC_WEIGHTS = replace(_NATIVE_WEIGHTS, clean=0.0, isotropic=1.0)
# For each warp kernel: its probability, `cubic_weight`, and variance in squared source pixels.
_WARP_KERNELS = {
    "nearest": (0.25, 0.0, 1 / 12),
    "bilinear": (0.22, 0.0, 1 / 6),
    "cubic": (0.3, 0.7, 0.05),
    "lanczos": (0.15, 1.0, 0.0),
    "spline": (0.08, 0.7, 1 / 3),
}
_SPLINE_BLUR_PX = 0.55
_MAX_OVERSAMPLING = 3.0
_SOFT_PROBABILITY, _NOISY_PROBABILITY = 0.15, 0.1
# Factors on a family's probability for 1 to 4 bands: radar has one or two, and elevation has one.
_BAND_COUNT_FACTORS = {"radar_db": (6, 6, 0.3, 0.3), "integer_dem": (10, 0, 0, 0)}


class ProductPair(NamedTuple):
    """A training pair. `sharpening` is the amount of the unsharp mask that `low_res` has had."""

    low_res: Tensor
    high_res: Tensor
    degradation: Degradation
    sharpening: float = 0.0
    is_smooth: bool = False


def generate_orthorectified(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Sample each band at its own subpixel phase, then resample to one grid, as Sentinel-2 does."""
    # Together with the detector, this gives an MTF of 0.1 to 0.45 at the Nyquist frequency.
    sigma_px = rng.uniform(0.25, 0.6) * scale
    degradation = Degradation(
        blur_px=(sigma_px, sigma_px * rng.uniform(0.85, 1.15)),
        angle_deg=rng.uniform(0, 180),
        noise_std=2.5 * rng.random() ** 2,
        aliasing=1,
        quantization_step=0.02 ** rng.random(),
    )
    if rng.random() < 0.4:  # Linear reflectance has heavier tails than gamma-encoded aerial imagery.
        linear = (high_res.clamp(0, 400) / 255) ** rng.uniform(1.3, 2.6)
        high_res = linear * (high_res.std() / (linear.std() + 1e-6))
    band_count, size_px, _ = high_res.shape
    offsets_px = rng.integers(-(scale // 2), scale - scale // 2, (band_count, 2))
    padded = F.pad(high_res, (scale,) * 4, "reflect")
    shifted = torch.stack(
        [
            band[y : y + size_px, x : x + size_px]
            for band, (x, y) in zip(padded, offsets_px + scale, strict=True)
        ]
    )
    detected = degrade(shifted, degradation, scale, rng, None)[:, None]
    registration_error_px = rng.normal(0, 0.06 * rng.random(), (band_count, 2))
    matrices = torch.eye(2, 3).repeat(band_count, 1, 1)
    matrices[:, :, 2] = torch.from_numpy(2 * (registration_error_px * scale - offsets_px) / size_px)
    low_res = interpolate_images(detected, matrices, rng.uniform(0.7, 1.1))[:, 0]
    return ProductPair(low_res, high_res, degradation)


def generate_reprojected(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Warp native imagery as gdalwarp does: rotated, and oversampled along neither, one or both axes."""
    pair, uniform = _generate_native(high_res, scale, rng), rng.random()
    if uniform < 0.2:  # Providers sharpen before the user's warp, and map services after it.
        pair = _sharpen_pair(pair, rng)
    pair = _reproject_pair(pair, scale, rng)
    return _quantize_pair(_sharpen_pair(pair, rng) if uniform > 0.9 else pair, rng)


def generate_sharpened(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Apply an unsharp mask to the input alone, so that the network learns not to sharpen it again."""
    if rng.random() < 0.7:
        pair = _generate_native(high_res, scale, rng)
    else:
        degradation = Degradation(aliasing=float(rng.choice([0, 1, 1])))
        low_res = degrade(high_res, replace(degradation, quantization_step=0), scale, rng, None)
        pair = ProductPair(low_res, high_res, degradation)
    return _quantize_pair(_sharpen_pair(pair, rng), rng)


def generate_mosaic(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Join two acquisitions along a seam. The label is the sharper one's: overestimated blur rings."""
    degradations = sorted(
        (_sample_native_degradation(scale, rng), sample_degradation(_MOSAIC_WEIGHTS, scale, rng)),
        key=lambda degradation: sum(degradation.blur_px),
    )
    sharp, soft = (degrade(high_res, degradation, scale, rng, None) for degradation in degradations)
    rows, columns = np.mgrid[: sharp.shape[1], : sharp.shape[2]] / sharp.shape[1]
    if rng.random() < 0.5:
        (row, column), (height, width) = rng.uniform(0.15, 0.85, 2), rng.uniform(0.2, 0.7, 2)
        is_inside = (abs(rows - row) < height / 2) & (abs(columns - column) < width / 2)
    else:
        angle = rng.uniform(0, 2 * np.pi)
        is_inside = (rows - 0.5) * math.sin(angle) + (columns - 0.5) * math.cos(angle) > rng.uniform(0, 0.35)
    is_sharp = torch.from_numpy(is_inside ^ (rng.random() < 0.3))
    return ProductPair(torch.where(is_sharp, sharp, soft), high_res, degradations[0])


def generate_point_targets(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Put objects of about one input pixel, such as boats, on a noisy flat background."""
    degradation = replace(sample_degradation(_NATIVE_WEIGHTS, scale, rng), noise_std=rng.uniform(1, 6))
    high_res = _add_point_targets(high_res, scale, degradation.noise_std, rng)
    return ProductPair(degrade(high_res, degradation, scale, rng, None), high_res, degradation)


def generate_radar_db(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Simulate backscatter in decibels, whose speckle and scatterers are part of the target."""
    degradation = Degradation(aliasing=float(rng.choice([0, 1])), quantization_step=0)
    if rng.random() < 0.5:
        high_res = _add_point_targets(high_res, scale, 40, rng)
    speckle = (add_speckle(torch.ones_like(high_res), scale, rng) + 1e-3).log()
    response = get_gaussian_response(high_res.shape[1], rng.uniform(0, 0.4) * scale)
    speckle = apply_frequency_response(speckle, response)
    backscatter = rng.uniform(0.7, 2) * high_res.clamp(min=3).log()
    high_res = 40 * (backscatter + rng.uniform(0.2, 0.7) * speckle / speckle.std())
    return ProductPair(degrade(high_res, degradation, scale, rng, None), high_res, degradation)


def generate_integer_dem(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    """Quantize terrain to terraces up to 18 input pixels wide. The target has no terraces."""
    generate_terrain = generate_smooth_terrain if rng.random() < 0.6 else generate_rough_terrain
    elevation = generate_terrain(high_res, scale, rng)
    step = float(elevation.diff().abs().mean()) * scale * 0.3 * 60 ** rng.random()
    degradation = Degradation(aliasing=float(rng.choice([0, 1])), quantization_step=step)
    low_res = degrade(elevation, degradation, scale, rng, None)
    return ProductPair(low_res, elevation, degradation, is_smooth=True)


type ProductFamily = Callable[[Tensor, int, np.random.Generator], ProductPair]

PRODUCT_FAMILIES: dict[str, ProductFamily] = {
    "orthorectified": generate_orthorectified,
    "reprojected": generate_reprojected,
    "sharpened": generate_sharpened,
    "mosaic": generate_mosaic,
    "point_targets": generate_point_targets,
    "radar_db": generate_radar_db,
    "integer_dem": generate_integer_dem,
}


@dataclass(frozen=True)
class ProductProbabilities:
    """The probability of each of PRODUCT_FAMILIES; the `data.products.` keys of a recipe."""

    orthorectified: float = 0.0
    reprojected: float = 0.0
    sharpened: float = 0.0
    mosaic: float = 0.0
    point_targets: float = 0.0
    radar_db: float = 0.0
    integer_dem: float = 0.0

    def __post_init__(self) -> None:
        single_band = self.get_probabilities(1).values()
        if min(single_band) < 0 or sum(single_band) > 1:
            raise RssrError(
                f"data.products gives the probabilities {self.get_probabilities(1)} for one band. "
                "Use values of at least 0 that sum to at most 1."
            )

    def get_probabilities(self, band_count: int) -> dict[str, float]:
        """Return each family's probability for examples with `band_count` bands."""
        return {
            name: probability * _BAND_COUNT_FACTORS.get(name, (1, 1, 1, 1))[band_count - 1]
            for name, probability in asdict(self).items()
        }

    def sample_family(self, band_count: int, rng: np.random.Generator) -> ProductFamily | None:
        """Sample a family, or None for the papers' model. If all probabilities are 0, `rng` is not used."""
        probabilities = list(self.get_probabilities(band_count).values())
        if not any(probabilities):
            return None
        families = [*PRODUCT_FAMILIES.values(), None]
        return families[rng.choice(len(families), p=[*probabilities, 1 - sum(probabilities)])]


def _sample_native_degradation(scale: int, rng: np.random.Generator) -> Degradation:
    degradation = sample_degradation(_NATIVE_WEIGHTS, scale, rng)
    if rng.random() < _SOFT_PROBABILITY:
        sigma_px = rng.uniform(0.5, 0.9) * scale
        degradation = replace(degradation, blur_px=(sigma_px, sigma_px * rng.uniform(0.85, 1.15)))
    if rng.random() < _NOISY_PROBABILITY:
        degradation = replace(degradation, noise_std=rng.uniform(0, 6))
    return degradation


def _generate_native(high_res: Tensor, scale: int, rng: np.random.Generator) -> ProductPair:
    if rng.random() < 0.08:
        return generate_mosaic(high_res, scale, rng)
    degradation = _sample_native_degradation(scale, rng)
    return ProductPair(degrade(high_res, degradation, scale, rng, None), high_res, degradation)


def _reproject_pair(pair: ProductPair, scale: int, rng: np.random.Generator) -> ProductPair:
    """Apply one affine warp to both images, and to the covariance of the blur."""
    zoom = _MAX_OVERSAMPLING ** rng.random()
    zooms = [(1, 1), (1, 1), (zoom, 1), (1, zoom), (zoom, zoom), (zoom, zoom**0.5)][rng.integers(6)]
    axis_zooms = np.array(zooms) * rng.uniform(0.92, 1.08, 2)
    angle = rng.normal(0, 0.05) if rng.random() < 0.7 else rng.uniform(-0.8, 0.8)
    matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) / axis_zooms
    matrices = torch.from_numpy(np.column_stack([matrix, rng.uniform(-0.03, 0.03, 2)])).float()[None]

    kernel = rng.choice(list(_WARP_KERNELS), p=[probability for probability, _, _ in _WARP_KERNELS.values()])
    _, cubic_weight, kernel_variance = _WARP_KERNELS[kernel]
    if kernel == "nearest":
        low_res = warp_images(pair.low_res[None], matrices, "nearest")[0]
    else:
        source = apply_gaussian_blur(pair.low_res, _SPLINE_BLUR_PX) if kernel == "spline" else pair.low_res
        low_res = interpolate_images(source[None], matrices, cubic_weight)[0]

    inverse = np.linalg.inv(matrix)
    covariance = pair.degradation.covariance + kernel_variance * scale**2 * np.eye(2)
    variances, axes = np.linalg.eigh(inverse @ covariance @ inverse.T)
    degradation = replace(
        pair.degradation,
        blur_px=tuple(np.sqrt(variances.clip(0))),
        angle_deg=math.degrees(math.atan2(axes[1, 0], axes[0, 0])),
    )
    high_res = warp_images(pair.high_res[None], matrices, "bicubic")[0]
    return ProductPair(low_res, high_res, degradation, pair.sharpening)


def _sharpen_pair(pair: ProductPair, rng: np.random.Generator) -> ProductPair:
    amount = 0.15 + 1.5 * rng.random() ** 1.5
    high_pass = pair.low_res - apply_gaussian_blur(pair.low_res, rng.uniform(0.6, 1.6))
    return pair._replace(low_res=pair.low_res + amount * high_pass, sharpening=amount)


def _quantize_pair(pair: ProductPair, rng: np.random.Generator) -> ProductPair:
    """Store the processed input again: as JPEG, or rounded to its quantization step."""
    if rng.random() < 0.15:
        low_res = apply_jpeg_compression(pair.low_res, int(rng.integers(60, 96)), 255)
        return pair._replace(low_res=low_res, high_res=pair.high_res.clamp(0, 255))
    step = pair.degradation.quantization_step
    return pair._replace(low_res=(pair.low_res / step).round() * step)


def _add_point_targets(image: Tensor, scale: int, noise_std: float, rng: np.random.Generator) -> Tensor:
    """Flatten `image`, and add targets of about one input pixel that are 4 to 32 times `noise_std` bright."""
    if rng.random() < 0.5:
        image = add_occlusion(image, scale, rng)
    else:
        image = 0.03 * rng.random() * image + rng.uniform(40, 120)
    for _ in range(int(3 * 20 ** rng.random())):
        row, column = rng.integers(image.shape[1], size=2)
        height, width = np.maximum(rng.uniform(0.6, 1.8, 2) * scale, 1).astype(int)
        gains = torch.from_numpy(rng.uniform(0.8, 1.2, (len(image), 1, 1))).float()
        image[:, row : row + height, column : column + width] += gains * noise_std * 4 * 8 ** rng.random()
    return image
