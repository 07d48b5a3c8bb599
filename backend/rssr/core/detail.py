"""Local measures of fine detail, which the scene analysis and the constraints must compute alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rssr.core.filters import apply_binomial_filter, apply_high_pass, reduce_neighbors
from rssr.core.resampling import Image

_FILTER_HALO_PX = 2
_WINDOW_STEPS_PX = (1, 3, 9)  # Together, a box of 27 x 27 pixels.
DETAIL_HALO_PX = _FILTER_HALO_PX + sum(_WINDOW_STEPS_PX)
# The weight of the highest diagonal frequencies, which blur attenuates most.
_DIAGONAL_WEIGHT = 5 / 256


class DetailPower(NamedTuple):
    """The local power of the `fine` frequencies, near the Nyquist frequency, and of the `medium` ones."""

    fine: Image
    medium: Image


class DetailLimit(NamedTuple):
    """The fine power that a scene's blur and noise allow: `floor` + `gain` * the medium power."""

    floor: float
    gain: float

    def compute_excess(self, power: DetailPower) -> Image:
        """Return the fine power as a multiple of this limit."""
        return power.fine / (np.float32(self.floor + 1e-12) + np.float32(self.gain) * power.medium)


def measure_detail_power(image: Image, valid: NDArray[np.bool_] | None = None) -> DetailPower:
    """Return the mean powers in a window around each pixel. Each side loses DETAIL_HALO_PX.

    Args:
        image: The band mean in network units, of shape (..., rows, columns).
        valid: Where `image` was observed. Filled and reflected pixels have creases, so they are not measured.
    """
    smoothed = apply_binomial_filter(image)
    diagonal = np.diff(np.diff(image[..., 1:-1, 1:-1], 2, axis=-1), 2, axis=-2)
    fine = np.square(apply_high_pass(image[..., 1:-1, 1:-1] - smoothed))
    fine += _DIAGONAL_WEIGHT * np.square(diagonal)
    planes = [fine, np.square(apply_high_pass(smoothed))]
    if valid is not None:
        is_measured = reduce_neighbors(np.logical_and, reduce_neighbors(np.logical_and, valid))
        planes = [*(plane * is_measured for plane in planes), is_measured.astype(np.float32)]
    for step_px in _WINDOW_STEPS_PX:
        planes = [reduce_neighbors(np.add, plane, step_px) for plane in planes]
    pixel_count = 9 ** len(_WINDOW_STEPS_PX) if valid is None else np.maximum(planes[2], 1)
    return DetailPower(planes[0] / pixel_count, planes[1] / pixel_count)
