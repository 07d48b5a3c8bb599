"""Measure the scene statistics against which the local constraints compare each neighborhood."""

from __future__ import annotations

import numpy as np

from rssr.core.detail import DETAIL_HALO_PX, DetailLimit, measure_detail_power
from rssr.core.resampling import Image

# With less blur than this, the model amplifies too little to ring.
_MIN_BLUR_PX = 0.25
# The floor is a mix of this quantile of the fine power, which is mostly noise, and of its mean.
_FLOOR_QUANTILE, _QUANTILE_WEIGHT, _MEAN_WEIGHT = 0.1, 0.5, 0.05
# The limit is scaled so that this fraction of the patches' area is within the limit.
_COVERED_FRACTION = 0.98
# The two lags are long enough to be unaffected by blur and rounding.
_LAGS_PX = (4, 12)
# Over this range of the Hurst exponent, the weight of generated texture falls from 1 to 0.
_HURST_FADE = (0.4, 0.5)
_STEP_QUANTILE = 0.05
_ROUNDING_ERROR = 1e-3  # Of float32 arithmetic, in network units.


def measure_detail_limit(images: Image, blur_px: float) -> DetailLimit | None:
    """Return the limit for normalized (count, bands, rows, columns) `images`; None if none is needed."""
    if blur_px < _MIN_BLUR_PX or min(images.shape[2:]) <= 2 * DETAIL_HALO_PX:
        return None
    power = measure_detail_power(images.mean(axis=1))
    fine_mean = float(power.fine.mean())
    floor = _QUANTILE_WEIGHT * float(np.quantile(power.fine, _FLOOR_QUANTILE)) + _MEAN_WEIGHT * fine_mean
    limit = DetailLimit(floor, fine_mean / (float(power.medium.mean()) + 1e-12))
    margin = max(float(np.quantile(limit.compute_excess(power), _COVERED_FRACTION)), 1.0)
    return DetailLimit(limit.floor * margin, limit.gain * margin)


def measure_texture_weight(images: Image) -> float:
    """Return 0 if normalized (count, bands, rows, columns) `images` are a surface, and 1 for imagery.

    Differences in terrain grow almost in proportion to their lag. In imagery, they level off.
    """
    if images.shape[1] > 1 or min(images.shape[2:]) <= max(_LAGS_PX):
        return 1.0
    short, long = (
        sum(np.abs(view[..., lag:] - view[..., :-lag]).mean() for view in (images, images.swapaxes(2, 3)))
        + 1e-12
        for lag in _LAGS_PX
    )
    hurst_exponent = np.log(long / short) / np.log(_LAGS_PX[1] / _LAGS_PX[0])
    return round(float(np.interp(hurst_exponent, _HURST_FADE, (1, 0))), 2)


def measure_quantization_step(patches: Image) -> float:
    """Return the interval between the values of one band's normalized `patches`. It is tiny for floats."""
    curvatures = np.abs(np.diff(patches, 2))
    curvatures = curvatures[curvatures > _ROUNDING_ERROR]
    return float(np.quantile(curvatures, _STEP_QUANTILE)) if curvatures.size else 0.0
