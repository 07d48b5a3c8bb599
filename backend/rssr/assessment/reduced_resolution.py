"""The reduced-resolution test (Wald's protocol): downsample chips, upscale them, and compare."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from statistics import median
from typing import NamedTuple

import numpy as np

from rssr.analysis.chips import Chip
from rssr.analysis.degradation import analyze_for_model
from rssr.analysis.patches import sample_patches
from rssr.core.metrics import compute_gain_db, compute_spectral_angle_deg
from rssr.core.nodata import compute_valid_medians, fill_nodata
from rssr.core.raster_info import BandRole, RasterInfo
from rssr.core.resampling import cast_to_dtype, downsample_average, upsample_bicubic
from rssr.core.sampling import MAX_PATCHES
from rssr.core.windows import PixelBounds
from rssr.inference.model import Model
from rssr.inference.restorer import Restorer
from rssr.io.reader import wrap_array
from rssr.options import Options
from rssr.pipeline.job import Job
from rssr.pipeline.tiles import upscale_bands

MIN_LOW_RES_PX = 12
_MAX_PAIRS = 16
# Each model's time budget, and the tile size at which its manifest states its cost.
_BUDGET_CORE_SECONDS, _COST_TILE_PX = 3.0, 256
_MIN_CROP_PX = 32
# The throughput of reading, assembling and compressing, in output bytes, on a current laptop core.
_WRITE_BYTES_PER_CORE_SECOND = 100e6
_BORDER_PX = 2  # In low-resolution pixels. The border is not scored, because it depends on padding.


@dataclass(frozen=True, eq=False)
class EvaluationPair:
    """The consecutive `bands` of one chip: the reference, its downsampled copy and the baseline."""

    bands: range
    reference: np.ndarray
    valid: np.ndarray
    low_res: np.ndarray
    bicubic: np.ndarray

    @property
    def scale(self) -> int:
        """The downsampling factor."""
        return self.reference.shape[1] // self.low_res.shape[1]

    @property
    def extent(self) -> PixelBounds:
        """The bounds of `low_res`."""
        return PixelBounds(0, 0, *self.low_res.shape[1:])


class PairPrediction(NamedTuple):
    """The upscaled `window` of a pair's low-resolution image."""

    pair: EvaluationPair
    window: PixelBounds
    pixels: np.ndarray

    def crop(self, window: PixelBounds) -> PairPrediction:
        """Return the part of this prediction that covers `window`."""
        return PairPrediction(
            self.pair, window, self.pixels[window.relative_to(self.window).scale(self.pair.scale).slices]
        )

    def get_scored_pixels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the prediction, the reference and the valid mask, without the border."""
        inner = self.window.buffer(-_BORDER_PX)
        high_res_slices = inner.scale(self.pair.scale).slices
        return self.crop(inner).pixels, self.pair.reference[high_res_slices], self.pair.valid[high_res_slices]


@dataclass(frozen=True)
class ModelEvaluation:
    """One model's predictions, and the estimated duration of the whole job in `seconds`."""

    predictions: Sequence[PairPrediction]
    seconds: float

    def crop_to_match(self, other: ModelEvaluation) -> list[PairPrediction] | None:
        """Return the predictions cropped to the windows of `other`, or None if they do not cover them."""
        matches = list(zip(self.predictions, other.predictions))
        if len(matches) < len(other.predictions) or any(
            b.window.intersection(a.window) != b.window for a, b in matches
        ):
            return None
        return [prediction.crop(other_prediction.window) for prediction, other_prediction in matches]


def create_pairs(chips: Sequence[Chip], band_groups: Sequence[range], scale: int) -> list[EvaluationPair]:
    """Return pairs in priority order: within each band group, the largest bicubic error first.

    Args:
        chips: The samples of the raster.
        band_groups: The bands of a chip that form one pair.
        scale: The downsampling factor.
    """
    groups_per_chip = min(len(band_groups), max(_MAX_PAIRS // max(len(chips), 1), 1))
    pairs = [
        _create_pair(chip, band_groups[(index + offset) % len(band_groups)], scale)
        for index, chip in enumerate(chips)
        for offset in range(groups_per_chip)
    ]
    errors = {pair: _sum_squared_errors([PairPrediction(pair, pair.extent, pair.bicubic)]) for pair in pairs}
    ranked = [
        sorted(
            (pair for pair in pairs if pair.bands == group and errors[pair]),
            key=lambda pair: -sum(errors[pair].values()),
        )
        for group in band_groups
    ]
    return [group[rank] for rank in range(len(pairs)) for group in ranked if rank < len(group)]


def _create_pair(chip: Chip, bands: range, scale: int) -> EvaluationPair:
    rows, columns = chip.window.height // scale, chip.window.width // scale
    reference, valid = (
        array[list(bands), : rows * scale, : columns * scale] for array in (chip.values, chip.valid)
    )
    if not valid.all():
        reference = cast_to_dtype(
            fill_nodata(reference, valid, compute_valid_medians(reference, valid)), reference.dtype
        )
    low_res = cast_to_dtype(downsample_average(reference, scale), reference.dtype)
    return EvaluationPair(bands, reference, valid, low_res, upsample_bicubic(low_res, scale))


def evaluate_model(
    model: Model,
    options: Options,
    device: str,
    raster_info: RasterInfo,
    area: PixelBounds,
    pairs: Sequence[EvaluationPair],
) -> ModelEvaluation:
    """Upscale as many pairs as the time budget allows, with an analysis of their low-resolution images.

    Args:
        model: The model to evaluate.
        options: Its options.
        device: A result of `choose_device`.
        raster_info: The raster that the pairs come from.
        area: The pixels for which the duration is estimated.
        pairs: A nonempty result of `create_pairs`.
    """

    @cache
    def get_job(bands: range) -> Job:
        patches = _sample_low_res_patches([pair for pair in pairs if pair.bands == bands])
        analysis = analyze_for_model(patches, model, raster_info, options)
        return Job(raster_info, area, options, model, device, analysis)

    def get_restorer(pair: EvaluationPair) -> Restorer:
        restorer = get_job(pair.bands).restorer
        assert restorer is not None
        return restorer

    first, thread_count = get_restorer(pairs[0]), get_job(pairs[0].bands).thread_count
    windows = _choose_windows(pairs, model.info.core_seconds_per_megapixel * len(first.groups), first.halo_px)
    restorers = [get_restorer(pair) for pair in pairs[: len(windows)]]
    with ThreadPoolExecutor(thread_count) as pool:
        predictions, rates = zip(*pool.map(partial(_predict_pair, raster_info), restorers, pairs, windows))
    pass_count = -(-len(raster_info.get_band_indexes(BandRole.IMAGE)) // model.info.bands_per_pass)
    tile = PixelBounds(0, 0, min(first.tile_px, area.height), min(first.tile_px, area.width))
    compute_seconds = (
        median(rates) * pass_count * _count_processed_pixels(tile, first.halo_px) / tile.pixel_count
    )
    write_seconds = raster_info.bytes_per_pixel * options.scale**2 / _WRITE_BYTES_PER_CORE_SECOND
    return ModelEvaluation(predictions, area.pixel_count * (compute_seconds + write_seconds) / thread_count)


def _sample_low_res_patches(pairs: Sequence[EvaluationPair]) -> np.ndarray:
    """Return the patches that an analysis of the downsampled raster would use."""
    samples = []
    for pair in pairs:
        invalid = ~pair.valid[:, :: pair.scale, :: pair.scale]
        samples.append(
            sample_patches(wrap_array(np.ma.masked_array(pair.low_res, invalid & ~invalid.all()), None, None))
        )
    patches = np.concatenate([array for array in samples if array is not None])
    return patches[:: -(-len(patches) // MAX_PATCHES)]


def _count_processed_pixels(window: PixelBounds, halo_px: int) -> int:
    """Return the mean pixel count per layer. Layers crop their input, so on average half the halo remains."""
    return (window.height + halo_px) * (window.width + halo_px)


def _choose_windows(
    pairs: Sequence[EvaluationPair], core_seconds_per_megapixel: float, halo_px: int
) -> list[PixelBounds]:
    """Return the windows that fit the budget: whole pairs, or the center of the first for a slow model."""
    tiles = _BUDGET_CORE_SECONDS * 1e6 / max(core_seconds_per_megapixel, 1e-3) / _COST_TILE_PX**2
    budget_px, extent = tiles * (_COST_TILE_PX + halo_px) ** 2, pairs[0].extent
    if count := int(budget_px // _count_processed_pixels(extent, halo_px)):
        return [extent] * min(count, len(pairs))
    side_px = max(int(budget_px**0.5) - halo_px, _MIN_CROP_PX)
    valid_coordinates = np.argwhere(pairs[0].valid.any(axis=0)) // pairs[0].scale
    row, column = valid_coordinates[
        np.abs(valid_coordinates - valid_coordinates.mean(axis=0)).sum(axis=1).argmin()
    ].tolist()
    top = max(min(row - side_px // 2, extent.height - side_px), 0)
    left = max(min(column - side_px // 2, extent.width - side_px), 0)
    return [PixelBounds(top, left, top + side_px, left + side_px).intersection(extent)]


def _predict_pair(
    raster_info: RasterInfo, restorer: Restorer, pair: EvaluationPair, window: PixelBounds
) -> tuple[PairPrediction, float]:
    """Return the prediction for `window`, and the seconds per pass and per processed pixel."""
    start_time = time.perf_counter()
    outputs = [
        upscale_bands(
            restorer, raster_info, group, window, pair.extent, pair.low_res[list(bands)], None
        ).pixels
        for group, bands in enumerate(restorer.groups)
    ]
    seconds = (time.perf_counter() - start_time) / len(outputs)
    rate = seconds / _count_processed_pixels(window.align(restorer.alignment_px), restorer.halo_px)
    return PairPrediction(pair, window, np.concatenate(outputs)), rate


def get_bicubic_predictions(predictions: Sequence[PairPrediction]) -> list[PairPrediction]:
    """Return the bicubic baseline for the same windows as `predictions`."""
    return [PairPrediction(pair, pair.extent, pair.bicubic).crop(window) for pair, window, _ in predictions]


def _sum_squared_errors(predictions: Sequence[PairPrediction]) -> dict[int, float]:
    """Return the sum of squared errors of each band in which it is nonzero."""
    errors: dict[int, float] = {}
    for prediction in predictions:
        for band, result, reference, valid in zip(prediction.pair.bands, *prediction.get_scored_pixels()):
            if error := float(np.square(result[valid].astype(np.float64) - reference[valid]).sum()):
                errors[band] = errors.get(band, 0.0) + error
    return errors


def compute_prediction_gain_db(
    predictions: Sequence[PairPrediction], baseline: Sequence[PairPrediction]
) -> float:
    """Return the PSNR gain of `predictions` over `baseline`. All bands have equal weight."""
    errors, baseline_errors = _sum_squared_errors(predictions), _sum_squared_errors(baseline)
    return compute_gain_db([errors.get(band, 0.0) for band in baseline_errors], baseline_errors.values())


def compute_mean_angle_deg(predictions: Sequence[PairPrediction]) -> float | None:
    """Return the mean spectral angle over all valid pixels, or None if it is undefined."""
    angles, weights = [], []
    for prediction in predictions:
        result, reference, valid = prediction.get_scored_pixels()
        all_valid = valid.all(axis=0)
        if (angle := compute_spectral_angle_deg(result[:, all_valid], reference[:, all_valid])) is not None:
            angles.append(angle)
            weights.append(all_valid.sum())
    return float(np.average(angles, weights=weights)) if angles else None
