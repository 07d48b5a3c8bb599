"""Local constraints that bound the harm of any model. docs/robustness.md describes them.

A weight blends a prediction with bicubic, from 0 (bicubic) to 1, and is given for each source pixel.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rssr.core.detail import DETAIL_HALO_PX, DetailLimit, measure_detail_power
from rssr.core.filters import apply_high_pass, reduce_neighbors
from rssr.core.resampling import CUBIC_HALO_PX, Image, center_crop

CONSTRAINT_HALO_PX = DETAIL_HALO_PX + CUBIC_HALO_PX
CONTRAST_HALO_PX = 5

# Each pair holds the values of a measure at which the weight is 1 and 0.
_EXCESS_FADE = (1.45, 2.0)  # The fine power, as a multiple of its limit.
_DEFICIT_FADE = (2.5, 3.5)  # In standard deviations of the noise.
_QUANTIZATION_FADE = (0.38, 0.28)  # The high-pass RMS, in quantization steps. Rounding alone gives 0.23.
_TEXTURE_FADE = (2.0, 1.0)  # The contrast, as a multiple of the larger of the next two.
_FLAT_CONTRAST, _FLAT_CONTRAST_PER_NOISE = 0.04, 0.25  # In network units, where imagery has about 0.3.
# A sharp region still gains from a little deblurring: its weight is at least this over its squared excess.
_MIN_WEIGHT_FACTOR = 1.0
# The tolerance for the sensor's unknown response, in network units.
_MIN_NOISE = 0.05
# The permitted overshoot, as a multiple of the distance from the local mean to the local extreme:
# a constant, and a factor on the squared blur.
_OVERSHOOT, _OVERSHOOT_PER_PX2 = 1.5, 14.0
# Over this range of the blur, the permitted fraction of the local minimum falls.
_FLOOR_BLURS_PX, _FLOOR_FRACTIONS = (0.35, 0.6), (0.72, 0.45)
# 8-bit imagery is stretched for display, so its shadows do approach 0.
_DISPLAY_FLOOR_FRACTION = 0.15


def compute_fade(measure: Image, one_at: float, zero_at: float) -> Image:
    """Map `measure` linearly to a weight from 0 to 1."""
    return ((measure - zero_at) * (1 / (one_at - zero_at))).clip(0, 1)


def compute_deblur_weights(
    image: Image, valid: NDArray[np.bool_] | None, limit: DetailLimit, shape: tuple[int, int]
) -> Image:
    """Fade the model out where the input is sharper than the analysis found: deblurring it would ring.

    Args:
        image: One band group in network units, with a halo of at least DETAIL_HALO_PX around `shape`.
        valid: Where all its bands were observed, or None if they were everywhere.
        limit: The group's limit.
        shape: The rows and columns of the result.
    """
    band_mean = center_crop(image, *shape, DETAIL_HALO_PX).mean(axis=0)
    power = measure_detail_power(
        band_mean, None if valid is None else center_crop(valid, *shape, DETAIL_HALO_PX)
    )
    excess = limit.compute_excess(power)
    return np.maximum(compute_fade(excess, *_EXCESS_FADE), _MIN_WEIGHT_FACTOR / np.square(excess.clip(1)))


def compute_quantization_weights(band: Image, step: float, shape: tuple[int, int]) -> Image:
    """Fade the model out where rounding to `step` explains all detail: terraces are not edges."""
    return compute_fade(
        _measure_contrast(center_crop(band, *shape, CONTRAST_HALO_PX)) / step, *_QUANTIZATION_FADE
    )


def compute_texture_weights(block_means: Image, noise: Image) -> Image:
    """Fade generated texture out where the base model found no contrast, as on water.

    Args:
        block_means: The base model's mean over each source pixel. Each side loses CONTRAST_HALO_PX.
        noise: The standard deviation of each band's noise, in network units.
    """
    threshold = np.maximum(_FLAT_CONTRAST_PER_NOISE * noise, _FLAT_CONTRAST)[:, None, None]
    return compute_fade((_measure_contrast(block_means) / threshold).mean(axis=0), *_TEXTURE_FADE)


def _measure_contrast(image: Image) -> Image:
    """Return the RMS of the high-pass in 9 x 9 pixels. Each side loses CONTRAST_HALO_PX."""
    power = reduce_neighbors(np.add, np.square(apply_high_pass(image)))
    contrast: Image = np.sqrt(reduce_neighbors(np.add, power, 3)) / 9
    return contrast


def compute_consistency_weights(image: Image, block_means: Image, noise: Image) -> Image:
    """Fade the model out where it removed more than noise, such as a boat.

    Whatever the blur, a source pixel is a weighted mean of the true scene around it, plus noise. So it must
    lie within the range of the prediction's neighboring block means.

    Args:
        image: One band group in network units.
        block_means: The prediction's mean over each source pixel, with a halo of 1 around `image`.
        noise: The standard deviation of each band's noise, in network units.
    """
    deficit = image - reduce_neighbors(np.maximum, block_means)
    np.maximum(deficit, reduce_neighbors(np.minimum, block_means) - image, out=deficit)
    deficit /= np.hypot(noise, np.float32(_MIN_NOISE))[:, None, None]
    return compute_fade(deficit.max(axis=0), *_DEFICIT_FADE)


def compute_value_bounds(
    band: NDArray[Any], blur_px: float, zero: float, is_positive: bool, is_8bit: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the lowest and highest value of the output pixels in each source pixel. Each side loses 1.

    Args:
        band: Floats in source units.
        blur_px: The blur that the model removes. The larger it is, the more contrast the source has lost.
        zero: The value of a physical zero. The distance from it can shrink only by a fraction, so positive
            data stays positive, and band ratios stay near their range in the source.
        is_positive: Whether values below `zero` are exceptions, which can then grow only by that fraction.
        is_8bit: Whether the source is stored as bytes.
    """
    minimum, maximum, mean = (reduce_neighbors(ufunc, band) for ufunc in (np.minimum, np.maximum, np.add))
    mean *= 1 / 9
    overshoot = _OVERSHOOT + _OVERSHOOT_PER_PX2 * blur_px**2
    lower = minimum - overshoot * np.abs(mean - minimum)
    upper = maximum + overshoot * np.abs(maximum - mean)
    fraction = float(np.interp(blur_px, _FLOOR_BLURS_PX, _FLOOR_FRACTIONS))
    fraction, height = _DISPLAY_FLOOR_FRACTION if is_8bit else fraction, minimum - zero
    floor = height * fraction
    if height.min() < 0:
        np.copyto(floor, height / fraction if is_positive else -np.inf, where=height < 0)
    return np.maximum(lower, floor + zero, out=lower), upper
