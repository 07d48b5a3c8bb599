"""The scene-wide estimates of guided fusion: the blur between two grids, and the regression weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np

from rssr.analysis.degradation import analyze_scene
from rssr.analysis.fusion_samples import GUIDE_MARGIN_PX, MAX_SHIFT_PX, collect_fusion_samples
from rssr.analysis.patches import sample_patches
from rssr.analysis.sentinel2_bands import find_sentinel2_bands
from rssr.core.fusion import (
    DERIVATIVE_RIDGE,
    GUIDE_COUNT,
    GUIDE_RIDGE,
    PREDICTOR_COUNT,
    BandRegression,
    FusionAnalysis,
    GridAnalysis,
    compute_predictors,
    crop_margin,
    mix_planes,
    split_shift,
    subtract_means,
)
from rssr.core.fusion_kernels import (
    DOWNSAMPLING_HALO_PX,
    MAX_BLUR,
    SHIFT_HALO_PX,
    Offset,
    downsample,
    shift_subpixel,
)
from rssr.core.fusion_noise import compute_subbands, estimate_noise
from rssr.core.grids import GridPixels, GridSource
from rssr.core.nodata import sum_neighbors
from rssr.core.raster_info import BandSubsetSource
from rssr.core.resampling import Image
from rssr.core.scene import SceneAnalysis
from rssr.core.windows import PixelBounds
from rssr.inference.bundle import DEFAULT_MODEL, load_bundle

_REGISTRATION_BLUR = 0.4
_DEFAULT_BLUR = 0.22
_MIN_EXPLAINED_VARIANCE = 0.3  # Below this in every band, blur and shift are not determined.
# With a known blur, fusion overtakes blind upscaling at about this explained variance.
_MAX_BLIND_VARIANCE = 0.1
_MIN_BLIND_WEIGHT = 0.5  # Below this the band is smooth, and the default model would mostly interpolate.
# An overestimate amplifies the guides' detail, and costs several times more than an underestimate.
_BLUR_MARGIN = 0.02
_MAX_SHARPENING = 0.35  # The relative gain of the guides' highest frequency.
_CORRELATED_PIXEL_COUNT = 4  # Neighboring high-pass values that count as one observation.


def analyze_fusion(grids: Sequence[GridSource]) -> FusionAnalysis:
    """Estimate how each coarse grid's image bands follow the guides, from a bounded sample.

    Args:
        grids: The finest grid, whose image bands are the guides, and then the other grids.
    """
    return FusionAnalysis(
        tuple(
            _choose_networks(grids[0], grid, _analyze_grid(grids[0], grid))
            if grid.ratio > 1 and grid.image_band_indexes
            else None
            for grid in grids
        )
    )


def _choose_networks(guide_grid: GridSource, grid: GridSource, analysis: GridAnalysis) -> GridAnalysis:
    """Return `analysis` with the bands that are upscaled blind, and those that are corrected together."""
    is_blur_known = max(band.explained_variance for band in analysis.bands) >= _MIN_EXPLAINED_VARIANCE
    bands = tuple(
        replace(band, blind_analysis=_analyze_blind_band(grid, index))
        if band.deviation and not (is_blur_known and band.explained_variance > _MAX_BLIND_VARIANCE)
        else band
        for index, band in zip(grid.image_band_indexes, analysis.bands)
    )
    names = [grid.source.raster_info.bands[index].description for index in grid.image_band_indexes]
    has_sentinel2_grids = (len(guide_grid.image_band_indexes), grid.ratio, grid.offset) == (4, 2, (0, 0))
    return replace(
        analysis,
        bands=bands,
        sentinel2_indexes=find_sentinel2_bands(names, bands) if has_sentinel2_grids else (),
    )


def _analyze_blind_band(grid: GridSource, band_index: int) -> SceneAnalysis | None:
    """Return the default model's analysis of one band, or None if that model would not sharpen it."""
    bundle = load_bundle(DEFAULT_MODEL)
    if grid.ratio not in bundle.manifest.scales:
        return None
    if (patches := sample_patches(BandSubsetSource(grid.source, [band_index]))) is None:
        return None
    analysis = analyze_scene(patches, bundle, grid.ratio)
    return analysis if analysis.blend_weights[0] >= _MIN_BLIND_WEIGHT else None


def _analyze_grid(guide_grid: GridSource, grid: GridSource) -> GridAnalysis:
    samples, guide_count = collect_fusion_samples(guide_grid, grid), len(guide_grid.image_band_indexes)
    if not samples:
        band = BandRegression(0.0, 0.0, 1.0, (0.0,) * PREDICTOR_COUNT, 0.0, 0.0)
        zeros = (0.0,) * guide_count
        return GridAnalysis(
            _DEFAULT_BLUR, (0, 0), zeros, (zeros,) * GUIDE_COUNT, (band,) * len(grid.image_band_indexes)
        )
    guide_means, _ = _compute_moments([sample.guides for sample in samples])
    band_means, deviations = _compute_moments([sample.coarse for sample in samples])
    guides = [subtract_means(sample.guides, guide_means) for sample in samples]
    usable = np.concatenate([sample.usable.reshape(len(band_means), -1) for sample in samples], axis=1)
    targets = _stack_high_pass(subtract_means(sample.coarse, band_means) for sample in samples) * usable

    def observe(planes: Iterable[Image], blur: float) -> list[Image]:
        return [downsample(plane, grid.ratio, blur, grid.offset) for plane in planes]

    @lru_cache(maxsize=1)
    def shift_guides(shift: Offset) -> list[Image]:
        whole, fraction = split_shift(shift)
        margin_px = (GUIDE_MARGIN_PX - DOWNSAMPLING_HALO_PX) * grid.ratio - SHIFT_HALO_PX
        windows = (
            PixelBounds(0, 0, *planes.shape[1:]).buffer(-margin_px).translate(*whole) for planes in guides
        )
        return [shift_subpixel(planes[window.slices], fraction) for planes, window in zip(guides, windows)]

    def whiten(blur: float, shift: Offset) -> tuple[np.ndarray, np.ndarray]:
        observed = _stack_high_pass(observe((crop_margin(planes, 1) for planes in shift_guides(shift)), blur))
        whitening = _compute_whitening(observed[:, usable.any(axis=0)])
        return whitening, whitening @ observed

    counts = np.maximum(usable.sum(axis=1), 1)
    scales = np.sqrt(np.square(targets).sum(axis=1) / counts)
    scales = np.where(scales > 0, scales, np.where(np.array(deviations) > 0, deviations, 1))
    targets /= scales[:, None]

    blur, shift = _estimate_geometry(
        lambda *geometry: _regress(whiten(*geometry)[1], targets, usable)[1], grid.ratio
    )
    whitening, _ = whiten(blur, shift)
    observed = observe((compute_predictors(mix_planes(whitening, x)) for x in shift_guides(shift)), blur)
    weights, residual_variances = _fit_bands(_stack_high_pass(observed), targets, usable)
    residuals = (
        subtract_means(sample.coarse, band_means) / scales[:, None, None] - mix_planes(weights, planes)
        for sample, planes in zip(samples, observed)
    )
    subbands = [
        np.stack(compute_subbands(planes), axis=1).reshape(len(planes), 3, -1) for planes in residuals
    ]
    noise = [
        estimate_noise(band[:, mask], grid.ratio, blur)
        for band, mask in zip(np.concatenate(subbands, axis=2), usable)
    ]
    bands = zip(
        band_means,
        deviations,
        scales.tolist(),
        map(tuple, weights.tolist()),
        (1 - residual_variances).tolist(),
        noise,
    )
    return GridAnalysis(
        blur,
        shift,
        guide_means,
        tuple(map(tuple, whitening.tolist())),
        tuple(BandRegression(*band) for band in bands),
    )


def _estimate_geometry(
    compute_residuals: Callable[[float, Offset], np.ndarray], ratio: int
) -> tuple[float, Offset]:
    """Return the blur and the guide shift that minimize the product of the bands' residual variances."""
    get_residuals = cache(compute_residuals)

    def compute_cost(blur: float, shift: Offset) -> float:
        return np.log(get_residuals(blur, shift) + 1e-4).sum()

    shift: Offset = (0, 0)
    for step in (1, 0.25):
        previous_shift = None
        while shift != previous_shift:
            rows, columns = previous_shift = shift
            neighbors = [
                shift,
                (rows - step, columns),
                (rows + step, columns),
                (rows, columns - step),
                (rows, columns + step),
            ]
            allowed = (neighbor for neighbor in neighbors if max(map(abs, neighbor)) <= MAX_SHIFT_PX * ratio)
            shift = min(allowed, key=partial(compute_cost, _REGISTRATION_BLUR))
    blur = 0.0
    for steps in (np.arange(0.1, MAX_BLUR, 0.1), np.arange(-2, 3) * 0.03, np.arange(-1, 2) * 0.01):
        candidates = np.clip(blur + steps, 0, MAX_BLUR).round(2).tolist()
        blur = min(candidates, key=partial(compute_cost, shift=shift))
    if get_residuals(blur, shift).min() > 1 - _MIN_EXPLAINED_VARIANCE:
        return _DEFAULT_BLUR, (0, 0)
    return round(max(blur - _BLUR_MARGIN, 0.0), 3), shift


def _compute_moments(windows: Sequence[GridPixels]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the standard deviation of each band's valid pixels."""
    means, deviations = [], []
    for index in range(len(windows[0].values)):
        band = np.concatenate(
            [
                values[index].ravel() if valid is None else values[index][valid[index]]
                for values, valid in windows
            ]
        )
        means.append(float(band.mean(dtype=np.float64)) if band.size else 0.0)
        deviations.append(float(band.std(dtype=np.float64)) if band.size else 0.0)
    return tuple(means), tuple(deviations)


def _stack_high_pass(windows: Iterable[Image]) -> np.ndarray:
    """Return the high-pass of each window's inner pixels, as one (planes, pixels) matrix."""
    filtered = (
        crop_margin(planes - sum_neighbors(planes) / 9, 1).reshape(len(planes), -1) for planes in windows
    )
    return np.concatenate(list(filtered), axis=1, dtype=np.float64)


def _compute_whitening(observed: np.ndarray) -> np.ndarray:
    """Return the matrix that maps any number of guides to their GUIDE_COUNT principal components."""
    covariance = observed @ observed.T / observed.shape[1]
    deviations = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    variances, vectors = np.linalg.eigh(covariance / deviations / deviations[:, None])
    components = (vectors / np.sqrt(variances + GUIDE_RIDGE)).T[::-1][:GUIDE_COUNT] / deviations
    return np.pad(components, ((0, GUIDE_COUNT - len(components)), (0, 0)))


def _fit_bands(
    predictors: np.ndarray, targets: np.ndarray, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `_regress`, without the smoothing predictors where they would sharpen much."""
    weights, residual_variances = _regress(predictors, targets, usable)
    # A decimated band seems far sharper than the guides, and that does not hold on the fine grid.
    gains, smoothing = weights[:, :GUIDE_COUNT], slice(GUIDE_COUNT, 2 * GUIDE_COUNT)
    is_sharpened = (gains * (weights[:, smoothing] + _MAX_SHARPENING * gains)).sum(axis=1) < 0
    if is_sharpened.any():
        predictors[smoothing] = 0
        refit = _regress(predictors, targets[is_sharpened], usable[is_sharpened])
        weights[is_sharpened], residual_variances[is_sharpened] = refit
    return weights, residual_variances


def _regress(
    predictors: np.ndarray, targets: np.ndarray, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's ridge regression weights, and the fraction of its variance that remains."""
    ridge = np.diag(np.where(np.arange(len(predictors)) < GUIDE_COUNT, GUIDE_RIDGE, DERIVATIVE_RIDGE))
    grams: dict[bytes, np.ndarray] = {}
    weights, residual_variances = [], []
    for covariance, mask in zip(targets @ predictors.T, usable):
        count, key = max(int(mask.sum()), 1), mask.tobytes()
        if key not in grams:
            grams[key] = predictors * mask @ predictors.T / count
        solution = np.linalg.solve(grams[key] + ridge, covariance / count)
        explained = 2 * solution @ covariance / count - solution @ grams[key] @ solution
        # James-Stein shrinkage removes what the predictors would explain of an unrelated band by chance.
        chance = np.count_nonzero(solution) * _CORRELATED_PIXEL_COUNT / count * (1 - explained)
        shrinkage = max(1 - chance / explained, 0.0) if explained > 0 else 0.0
        weights.append(shrinkage * solution)
        residual_variances.append(1 - shrinkage * explained)
    return np.array(weights), np.clip(residual_variances, 0, 1)
