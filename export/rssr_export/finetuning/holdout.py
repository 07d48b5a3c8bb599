"""Score a bundle on the held-out validation samples, through the public API."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from tabulate import tabulate

import rssr
from rssr.core.metrics import compute_gain_db
from rssr.core.resampling import upsample_bicubic
from rssr.core.sampling import subsample_evenly
from rssr.core.windows import PixelBounds
from rssr.inference import Bundle
from rssr_export.finetuning.samples import Sample
from rssr_training.data.presets import PRESETS
from rssr_training.evaluation.channels import crop_border
from rssr_training.evaluation.references import ReferenceImage

_MAX_SAMPLE_COUNT = 16
_MAX_BOUNDS = PixelBounds(0, 0, 384, 384)
# A fine-tuned bundle must improve the mean gain by this much, and lower no single gain by more than this.
MIN_MEAN_IMPROVEMENT_DB, MAX_REGRESSION_DB = 0.02, 0.1

type GainsByCondition = dict[str, float]


class HoldoutEvaluator:
    """Scores pairs as they are, and other samples under the `clean` and `sensor` presets of each scale."""

    def __init__(self, samples: Sequence[Sample], scales: Sequence[int]) -> None:
        samples = subsample_evenly(list(samples), _MAX_SAMPLE_COUNT)
        samples = [sample.crop(sample.extent.intersection(_MAX_BOUNDS)) for sample in samples]
        if samples[0].low_res is not None:
            self._pairs = {f"x{samples[0].scale} pairs": samples}
        else:
            names = [f"x{scale} {kind}" for scale in scales for kind in ("clean", "sensor")]
            self._pairs = {name: [_degrade_sample(sample, name) for sample in samples] for name in names}

    def compute_gains_db(self, bundle: Bundle) -> GainsByCondition:
        """Return the PSNR gain of `bundle` over bicubic, averaged over bands and samples."""
        return {
            condition: fmean(_compute_pair_gain_db(pair, bundle) for pair in pairs)
            for condition, pairs in self._pairs.items()
        }


def is_improvement(before: GainsByCondition, after: GainsByCondition) -> bool:
    """Return whether `after` exceeds `before` on average, with no large regression in any condition."""
    changes = [after[condition] - before[condition] for condition in before]
    return fmean(changes) >= MIN_MEAN_IMPROVEMENT_DB and min(changes) >= -MAX_REGRESSION_DB


def format_comparison(before: GainsByCondition, after: GainsByCondition) -> str:
    """Return a table of the gains before and after fine-tuning."""
    rows = [(condition, before[condition], after[condition]) for condition in before]
    if len(rows) > 1:
        rows.append(("mean", fmean(before.values()), fmean(after.values())))
    table = tabulate(
        [(*row, row[2] - row[1]) for row in rows], ["before", "after", "change"], "plain", "+.2f"
    )
    return f"Gain over bicubic on the validation set, in dB\n{table}"


def _degrade_sample(sample: Sample, preset_name: str) -> Sample:
    preset = PRESETS[preset_name]
    reference = ReferenceImage.from_pixels(preset_name, sample.high_res).crop_to_multiple(preset.scale)
    return Sample(reference.pixels, reference.create_low_res(preset))


def _compute_pair_gain_db(pair: Sample, bundle: Bundle) -> float:
    low_res, scale = pair.sensor_pixels, pair.scale
    result = rssr.upscale_array(low_res, scale=scale, model=bundle.directory, precision="float32")
    errors, bicubic_errors = (
        np.square(crop_border(image.astype(np.float64) - pair.high_res, scale)).mean(axis=(1, 2))
        for image in (result, upsample_bicubic(low_res, scale))
    )
    return compute_gain_db(errors, bicubic_errors)
