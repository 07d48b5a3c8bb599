"""Run each model on one image, and compute the metrics of its output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rssr
from rssr.assessment import LabeledCrop
from rssr.core.resampling import upsample_bicubic
from rssr.inference import select_model_settings
from rssr_training.data.presets import PRESETS
from rssr_training.evaluation.metrics import METRICS
from rssr_training.evaluation.references import ReferenceImage
from rssr_training.evaluation.true_pairs import PAIR_BORDER_PX, TruePair

# Values of the CSV's `model` column.
BICUBIC, REFERENCE = "bicubic", "truth"


class ImageEvaluation(NamedTuple):
    """The metric values by model, without undefined metrics, and a row for the comparison image."""

    condition: str
    image_name: str
    values: dict[str, dict[str, float]]
    crops: list[LabeledCrop]


@dataclass(frozen=True)
class Evaluator:
    """The models to compare with bicubic, the metric names, and the keywords for `rssr.upscale_array`."""

    models: Sequence[str]
    metrics: Sequence[str]
    settings: Mapping[str, Any]

    def evaluate_degraded(self, reference: ReferenceImage, preset_name: str) -> ImageEvaluation:
        """Degrade `reference` with the preset, upscale it, and score the outputs against `reference`."""
        preset = PRESETS[preset_name]
        reference = reference.crop_to_multiple(preset.scale)
        results = self._upscale(reference.create_low_res(preset), preset.scale)
        return self._compare_results(preset_name, results, reference, preset.scale)

    def evaluate_pair(self, pair: TruePair, set_name: str, image_name: str) -> ImageEvaluation:
        """Upscale the pair's input, align the outputs with its target, and score them against that."""
        results = self._upscale(pair.low_res, pair.scale)
        results = pair.align_results(results, results[BICUBIC], f"{image_name} in {set_name}")
        reference = ReferenceImage.from_pixels(image_name, pair.target)
        return self._compare_results(set_name, results, reference, PAIR_BORDER_PX)

    def evaluate_real(self, image: ReferenceImage, scale: int) -> ImageEvaluation:
        """Upscale `image` without degrading it, and compute the no-reference metrics of the outputs."""
        results = self._upscale(image.pixels, scale)
        values = {
            model: self._compute_metrics(result, image, scale, no_reference_only=True)
            for model, result in results.items()
        }
        crops = [
            LabeledCrop(f"{Path(model).name}: {image.name}", result) for model, result in results.items()
        ]
        return ImageEvaluation(f"x{scale} real", image.name, values, crops)

    def _upscale(self, low_res: np.ndarray, scale: int) -> dict[str, np.ndarray]:
        results = {BICUBIC: upsample_bicubic(low_res, scale)}
        for model in self.models:
            results[model] = rssr.upscale_array(
                low_res, scale=scale, **select_model_settings(model, self.settings)
            )
        return results

    def _compare_results(
        self, condition: str, results: dict[str, np.ndarray], reference: ReferenceImage, border_px: int
    ) -> ImageEvaluation:
        values = {model: self._compute_metrics(x, reference, border_px) for model, x in results.items()}
        crops = []
        for model, result in results.items():
            caption = Path(model).name
            if "psnr" in self.metrics:
                values[model]["gain_db"] = values[model]["psnr"] - values[BICUBIC]["psnr"]
                caption += f"  {values[model]['psnr']:.2f} dB"
            crops.append(LabeledCrop(caption, result))
        crops.append(LabeledCrop(f"{condition}: {reference.name}", reference.pixels))
        values[REFERENCE] = self._compute_metrics(
            reference.pixels, reference, border_px, no_reference_only=True
        )
        if not values[REFERENCE]:
            del values[REFERENCE]
        return ImageEvaluation(condition, reference.name, values, crops)

    def _compute_metrics(
        self, result: np.ndarray, reference: ReferenceImage, border_px: int, no_reference_only: bool = False
    ) -> dict[str, float]:
        images = reference.to_8bit_range(result), reference.to_8bit_range(reference.pixels)
        names = [name for name in self.metrics if not (no_reference_only and METRICS[name].is_full_reference)]
        values = {name: METRICS[name].compute(*images, border_px) for name in names}
        return {name: value for name, value in values.items() if value is not None}
