"""Run a predictor on a tile, and blend its output with bicubic by the scene's weight and the local ones."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from rssr.core.resampling import CUBIC_HALO_PX, Image, center_crop
from rssr.core.scene import SceneAnalysis
from rssr.inference.constraints import (
    CONSTRAINT_HALO_PX,
    compute_consistency_weights,
    compute_deblur_weights,
    compute_quantization_weights,
)
from rssr.inference.low_frequency import LOW_FREQUENCY_HALO_PX, compute_low_frequency_error
from rssr.inference.model import Prediction, Predictor

# The standard deviation of the blur, in source pixels, that a sharpness of 1 removes.
SHARPNESS_BLUR_PX = 0.5


class Blender:
    """Applies the sharpness, the low-frequency correction and the blend weights. It is thread-safe."""

    def __init__(self, predictor: Predictor, analysis: SceneAnalysis, scale: int, sample_count: int) -> None:
        self._predictor, self._analysis = predictor, analysis
        self._scale, self._sample_count = scale, sample_count
        self.halo_px = max(predictor.halo_px + bool(analysis.sharpness), CONSTRAINT_HALO_PX)
        band_scales = np.array(analysis.band_scales)
        self._is_variable = band_scales != 0
        self._noise = (analysis.noise / np.where(self._is_variable, band_scales, 1.0)).astype(np.float32)

    def generate_samples(
        self, image: Image, group: int, origin: tuple[int, int], valid: NDArray[np.bool_] | None
    ) -> Iterator[Prediction]:
        """Yield each sample of the core. Its base has a halo of CUBIC_HALO_PX, and its residual has none.

        `image` is in network units, with `halo_px` around the core. See `Restorer.restore` for the others.
        """
        bands, sharpness = self._predictor.groups[group], self._analysis.sharpness
        rows, columns = (side - 2 * self.halo_px for side in image.shape[1:])
        weights = self._compute_input_weights(image, group, valid)
        image = _adjust_sharpness(image, sharpness) if sharpness else image
        original = center_crop(image, rows, columns, CUBIC_HALO_PX)
        # A constant band has no scale, so it is only interpolated.
        is_variable = self._is_variable[bands, None, None]
        if not (weights.any() and is_variable.any()):
            residual = np.broadcast_to(np.float32(0), (len(image), self._scale**2, rows, columns))
            yield from repeat(Prediction(original, residual), self._sample_count)
            return
        if not is_variable.all():
            image, weights = image * is_variable, weights * is_variable
        model_input = center_crop(image, rows, columns, self._predictor.halo_px)
        for prediction in self._predictor.predict(model_input, group, origin):
            residual_mean = prediction.crop(rows, columns, LOW_FREQUENCY_HALO_PX).compute_residual_mean()
            base, residual_core_mean = (
                center_crop(array, rows, columns, CUBIC_HALO_PX + 1)
                for array in (prediction.base, residual_mean)
            )
            consistency = compute_consistency_weights(
                center_crop(image, rows, columns, CUBIC_HALO_PX),
                base + residual_core_mean,
                self._noise[bands],
            )
            base = base[:, 1:-1, 1:-1] - compute_low_frequency_error(residual_mean)
            _, residual, gain = prediction.crop(rows, columns)
            band_weights = weights * consistency
            if band_weights.min() < 1:
                base = original + band_weights * (base - original)
                core_weights = np.broadcast_to(center_crop(band_weights, rows, columns), residual[:, 0].shape)
                gain = core_weights if gain is None else gain * core_weights
            yield Prediction(base, residual, gain)

    def _compute_input_weights(self, image: Image, group: int, valid: NDArray[np.bool_] | None) -> Image:
        """Return the weights that depend only on the input, for the core and a halo of CUBIC_HALO_PX."""
        analysis, bands = self._analysis, self._predictor.groups[group]
        rows, columns = (side - 2 * (self.halo_px - CUBIC_HALO_PX) for side in image.shape[1:])
        weights = np.full((rows, columns), analysis.blend_weights[group], np.float32)
        if not analysis.blend_weights[group]:
            return weights
        if analysis.detail_limits and (limit := analysis.detail_limits[group]):
            weights *= compute_deblur_weights(image, valid, limit, (rows, columns))
        # Terrain has one band. In imagery, the model's effect on such flat regions is negligible.
        if (
            len(bands) == 1
            and analysis.quantization_steps
            and (step := analysis.quantization_steps[bands[0]])
        ):
            weights *= compute_quantization_weights(image[0], step, (rows, columns)).clip(analysis.sharpness)
        return weights


def _adjust_sharpness(image: Image, sharpness: float) -> Image:
    """Sharpen or blur `image` before inference, according to `sharpness`. Each side loses one pixel."""
    weight = np.float32(sharpness * SHARPNESS_BLUR_PX**2 / 2)
    image = image[:, 1:-1] - weight * np.diff(image, 2, axis=1)
    return image[:, :, 1:-1] - weight * np.diff(image, 2, axis=2)
