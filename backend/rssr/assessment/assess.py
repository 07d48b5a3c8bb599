"""Compare models on a raster that has no ground truth, by a reduced-resolution test."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rssr.analysis.chips import sample_chips
from rssr.analysis.degradation import analyze_scene
from rssr.analysis.patches import sample_patches
from rssr.assessment.comparison_image import LabeledCrop, write_comparison_image
from rssr.assessment.fusion import estimate_fusion_seconds, measure_fusion_gains
from rssr.assessment.reduced_resolution import (
    MIN_LOW_RES_PX,
    ModelEvaluation,
    PairPrediction,
    compute_mean_angle_deg,
    compute_prediction_gain_db,
    create_pairs,
    evaluate_model,
    get_bicubic_predictions,
)
from rssr.assessment.report import MIN_GAIN_DB, FusionReport, ModelReport, Report
from rssr.core.raster_info import BandRole, CroppedSource, RasterInfo
from rssr.core.resampling import upsample_nearest
from rssr.core.scene import split_bands_evenly
from rssr.errors import RssrError
from rssr.inference.bundle import DEFAULT_MODEL, list_bundles, load_bundle
from rssr.inference.devices import choose_device
from rssr.inference.loader import load_model, resolve_model, select_model_settings
from rssr.inference.model import Model
from rssr.io.atomic import OutputFile, commit_outputs, stage_output, translate_write_errors
from rssr.io.georeference import find_area
from rssr.io.inputs import InputSpec, SourceArgument, open_input, resolve_input
from rssr.io.multi_grid import MultiGridRaster
from rssr.io.resolution import choose_scale
from rssr.options import Options, create_options
from rssr.pipeline.job_source import JobSource

_CHIP_PX, _CHIP_COUNT = 256, 12
_MIN_BANDS_PER_GROUP, _MAX_BAND_GROUPS = 4, 3
_IMAGE_ROW_COUNT = 3


def assess_models(
    source: SourceArgument,
    model_names: Sequence[str],
    settings: Mapping[str, Any],
    image_path: Path | None,
    overwrite: bool,
    on_progress: Callable[[float], None],
    on_message: Callable[[str], None],
) -> Report:
    """Implement `rssr.check`, which documents the arguments. `settings` are fields of `Options`."""
    options = create_options(settings)
    spec = resolve_input(source, options, on_message)
    name, device = spec.name, choose_device(options.device)
    image_file = None if image_path is None else _validate_image_output(image_path, overwrite, spec)
    with open_input(spec, on_message) as raster:
        scale = choose_scale(spec, raster, options)
        is_requested = scale > 1 and (settings.get("scale") or options.resolution)
        models = _resolve_models(
            model_names, {**settings, "scale": scale if is_requested else None, "resolution": None}
        )
        _, options = next(iter(models.values()))  # Only options that are not used here differ between models.
        group_size = max(_MIN_BANDS_PER_GROUP, *(model.info.bands_per_pass for model, _ in models.values()))
        raster_info, area = raster.raster_info, find_area(raster.dataset, name, options)
        job_source = JobSource(spec, raster, options, device)
        patches = sample_patches(CroppedSource(job_source, area))
        # The models are scored on observed pixels where there are any, rather than on fused ones.
        observed = [
            index for index in raster_info.get_band_indexes(BandRole.IMAGE) if raster.band_ratios[index] == 1
        ]
        band_indexes, groups = _choose_band_groups(
            _order_true_color_first(raster_info, observed or raster_info.get_band_indexes(BandRole.IMAGE)),
            group_size,
        )
        pairs = []
        if patches is not None and min(area.height, area.width) >= MIN_LOW_RES_PX * options.scale:
            chips = sample_chips(
                CroppedSource(job_source.select_bands(band_indexes), area), _CHIP_PX, _CHIP_COUNT
            )
            pairs = create_pairs(chips, groups, options.scale)
        fusion = _report_fusion(raster)
        fusion_seconds = estimate_fusion_seconds(job_source, area) if job_source.is_fused else 0.0
    if patches is None or not pairs:
        raise RssrError(
            "The area has no detail to test (it is empty, constant, or narrower than "
            f"{MIN_LOW_RES_PX * options.scale} pixels): {name}. Check a larger area with valid data."
        )
    analysis = analyze_scene(
        patches, load_bundle(DEFAULT_MODEL), options.scale, fused_bands=raster.fused_image_indexes
    )
    evaluations: dict[str, ModelEvaluation] = {}
    for model_name, (model, model_options) in models.items():
        on_progress((len(evaluations) + 1) / (len(models) + 1))
        for warning in model.list_warnings(raster_info, model_options):
            on_message(warning)
        evaluation = evaluate_model(model, model_options, device, raster_info, area, pairs)
        evaluations[model_name] = replace(evaluation, seconds=evaluation.seconds + fusion_seconds)
    if image_file:
        with stage_output(image_file.path) as path:
            with path.open("wb") as handle:
                write_comparison_image(_build_image_rows(evaluations), handle)
            commit_outputs((path, image_file))
    on_progress(1.0)
    fastest = next(iter(evaluations.values()))
    zeros = np.array([raster_info.bands[index].zero for index in band_indexes], np.float32)
    reports = [_build_model_report(*item, fastest, zeros) for item in evaluations.items()]
    candidates = {
        report.model: evaluations[report.model] for report in reports if report.gain_db >= MIN_GAIN_DB
    }
    return Report(
        source=name,
        scale=options.scale,
        device=device,
        blur_px=analysis.blur_px,
        noise=analysis.noise,
        models=tuple(reports),
        # The test cannot see that the raster is smooth or upsampled, where `upscale` only interpolates.
        recommended=_recommend_model(candidates) if any(analysis.blend_weights) else None,
        sheet=image_file.path if image_file else None,
        fusion=fusion,
    )


def _resolve_models(names: Sequence[str], settings: Mapping[str, Any]) -> dict[str, tuple[Model, Options]]:
    """Return each model with its options at one common scale, fastest first."""
    scale = create_options(settings).scale
    names = names or [bundle.manifest.name for bundle in list_bundles() if scale in bundle.manifest.scales]
    if settings.get("scale") is None:
        scale = max(min(load_model(name).info.scales) for name in names)
    models = {
        name: resolve_model(select_model_settings(name, {**settings, "scale": scale})) for name in names
    }
    return dict(sorted(models.items(), key=lambda item: item[1][0].info.core_seconds_per_megapixel))


def _validate_image_output(path: Path, overwrite: bool, spec: InputSpec) -> OutputFile:
    if path.suffix.lower() != ".png":
        raise RssrError(f"The --sheet path is not a PNG file name: {path}. End it in .png.")
    file = OutputFile(path, overwrite, spec.list_files())
    with translate_write_errors(path):
        file.validate()
    return file


def _order_true_color_first(raster_info: RasterInfo, band_indexes: Sequence[int]) -> list[int]:
    """Return `band_indexes` with red, green and blue first, since the comparison image shows three bands."""
    ranks = {"red": 0, "green": 1, "blue": 2}
    return sorted(band_indexes, key=lambda index: ranks.get(raster_info.bands[index].color_interpretation, 3))


def _choose_band_groups(candidates: Sequence[int], group_size: int) -> tuple[list[int], list[range]]:
    """Return the bands to test, and the groups within them. Of many, a few groups span the spectrum."""
    all_groups = split_bands_evenly(len(candidates), group_size) if candidates else []
    count = min(len(all_groups), _MAX_BAND_GROUPS)
    band_indexes: list[int] = []
    groups = []
    for index in range(count):
        group = all_groups[(2 * index + 1) * len(all_groups) // (2 * count)]
        groups.append(range(len(band_indexes), len(band_indexes) + len(group)))
        band_indexes += [candidates[member] for member in group]
    return band_indexes, groups


def _report_fusion(raster: MultiGridRaster) -> tuple[FusionReport, ...]:
    gains_db = measure_fusion_gains(raster.grids)
    return tuple(
        FusionReport(band.description or f"Band {band.bidx}", gains_db[location])
        for band, location in zip(raster.raster_info.bands, raster.band_sources)
        if location in gains_db
    )


def _compute_angle_deg(predictions: Sequence[PairPrediction], zeros: np.ndarray) -> float | None:
    """Return the mean spectral angle, measured from `zeros`: the physical zero of each tested band."""
    shifted = []
    for pair, window, pixels in predictions:
        origin = zeros[pair.bands, None, None]
        shifted.append(
            PairPrediction(replace(pair, reference=pair.reference - origin), window, pixels - origin)
        )
    return compute_mean_angle_deg(shifted)


def _compute_relative_gain_db(evaluation: ModelEvaluation, baseline: ModelEvaluation) -> float:
    """Return the gain of one model over another, on the pixels that both upscaled."""
    baseline_predictions = baseline.crop_to_match(evaluation)
    if baseline_predictions is None:
        return -_compute_relative_gain_db(baseline, evaluation)
    return compute_prediction_gain_db(evaluation.predictions, baseline_predictions)


def _build_model_report(
    name: str, evaluation: ModelEvaluation, fastest: ModelEvaluation, zeros: np.ndarray
) -> ModelReport:
    predictions, bicubic = evaluation.predictions, get_bicubic_predictions(evaluation.predictions)
    return ModelReport(
        model=name,
        gain_db=compute_prediction_gain_db(predictions, bicubic),
        lead_db=_compute_relative_gain_db(evaluation, fastest),
        spectral_angle_deg=_compute_angle_deg(predictions, zeros),
        bicubic_spectral_angle_deg=_compute_angle_deg(bicubic, zeros),
        sample_px=sum(prediction.pixels[0].size for prediction in predictions),
        seconds=evaluation.seconds,
    )


def _recommend_model(candidates: dict[str, ModelEvaluation]) -> str | None:
    """Return the first (fastest) of `candidates`, unless a slower one gains at least MIN_GAIN_DB over it."""
    best = None
    for name, evaluation in candidates.items():
        if best is None or _compute_relative_gain_db(evaluation, candidates[best]) >= MIN_GAIN_DB:
            best = name
    return best


def _build_image_rows(evaluations: dict[str, ModelEvaluation]) -> list[list[LabeledCrop]]:
    rows = []
    for index in range(_IMAGE_ROW_COUNT):
        predictions = {
            name: evaluation.predictions[index]
            for name, evaluation in evaluations.items()
            if index < len(evaluation.predictions)
        }
        if not predictions:
            break
        pair, window, _ = min(predictions.values(), key=lambda prediction: prediction.window.pixel_count)
        slices = window.scale(pair.scale).slices
        rows.append(
            [
                LabeledCrop("downsampled", upsample_nearest(pair.low_res, pair.scale)[slices]),
                LabeledCrop("bicubic", pair.bicubic[slices]),
                *(
                    LabeledCrop(Path(name).name, item.crop(window).pixels)
                    for name, item in predictions.items()
                ),
                LabeledCrop("original", pair.reference[slices]),
            ]
        )
    return rows
