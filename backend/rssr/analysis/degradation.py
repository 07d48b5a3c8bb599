"""Estimate the blur, noise and band statistics of a whole raster."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rssr.analysis.detail_limits import (
    measure_detail_limit,
    measure_quantization_step,
    measure_texture_weight,
)
from rssr.analysis.upsampling_detection import detect_source_rates, measure_source_sharpness
from rssr.core.normalization import compute_band_normalization, normalize_bands
from rssr.core.raster_info import RasterInfo
from rssr.core.resampling import Image
from rssr.core.scene import SceneAnalysis, split_bands_evenly
from rssr.inference.bundle import Bundle
from rssr.inference.graphs import open_encoder
from rssr.inference.model import Model
from rssr.options import Options

_MIN_PATCH_PX = 32
# With fewer pixels, the encoder sees the reflection padding rather than the image.
_MIN_PIXEL_COUNT = 32
# Quantizing the embedding keeps rounding noise, as from a change of units, out of the folded weights.
_EMBEDDING_STEP = 1 / 256
# Over these ranges of the encoder's outputs, the blend weight falls from 1 to 0.
_SMOOTH_FADE, _BLUR_FADE_PX = (0.25, 0.5), (1.2, 1.6)
# An image with at most this blur is not treated as upsampled, even if it is periodic.
_MAX_SHARP_BLUR_PX = 0.2
# The encoder gives edges that are one pixel wide up to this blur. Their adjacent gradients are uncorrelated.
_MAX_STEP_BLUR_PX, _MAX_STEP_CORRELATION = 0.45, 0.05
# Over this range of `measure_source_sharpness`, the weight falls for imagery upsampled along one axis.
_SOURCE_SHARPNESS_FADE, _SOURCE_SHARPNESS_WEIGHTS = (-1.2, -0.2), (1.0, 0.25)
# EPSG:4326 reaches this rate at a latitude of 78 degrees. Along one axis, a lower rate is a periodic pattern.
_MIN_SINGLE_AXIS_RATE = 0.2
# An upsampled axis has less curvature power than the other. Crop rows and parked cars have more.
_MAX_CURVATURE_RATIO = 0.7
# A value is an outlier if it lies this many times the range between the two quantiles outside them.
_OUTLIER_QUANTILES, _OUTLIER_MARGIN = (0.002, 0.998), 3
# Blur estimates within this tolerance count as equal.
_BLUR_TOLERANCE_PX = 0.15


class _DegradationEstimate(NamedTuple):
    embedding: Image
    blur_px: float
    noise: float
    smoothness: float

    @property
    def blend_weight(self) -> float:
        """The model's weight: 0 for smooth or upsampled content, and for blur beyond the trained range."""
        smoothness_weight = np.interp(self.smoothness, _SMOOTH_FADE, (1, 0))
        return round(float(smoothness_weight * np.interp(self.blur_px, _BLUR_FADE_PX, (1, 0))), 2)


def analyze_scene(
    patches: NDArray[Any],
    bundle: Bundle,
    scale: int,
    sharpness: float = 0.0,
    fused_bands: Collection[int] = (),
) -> SceneAnalysis:
    """Estimate the degradation of a raster with the encoder of `bundle`.

    Args:
        patches: Finite values of shape (count, bands, rows, columns), as from `sample_patches`.
        bundle: The model whose encoder is run.
        scale: The upscaling factor, one of `bundle.manifest.scales`.
        sharpness: The user's correction of the estimated blur, from -1 to 1.
        fused_bands: The indexes of bands that guided fusion interpolated, but gave real detail.
    """
    manifest = bundle.manifest
    patches = _clip_outliers(patches)
    band_means, band_scales = compute_band_normalization(patches)
    embeddings, blend_weights, blurs_px, detail_limits, texture_weights = [], [], [], [], []
    steps: list[float] = []
    noise, band_blurs_px = np.zeros_like(band_scales), np.zeros_like(band_scales)
    for group in split_bands_evenly(len(band_means), manifest.bands_per_pass):
        bands = slice(group.start, group.stop)
        images = normalize_bands(patches[:, bands], band_means[bands], band_scales[bands])
        estimate, is_described = _estimate_degradation(_pad_for_encoder(images, bundle), bundle, scale)
        weight = estimate.blend_weight if patches[:, 0].size >= _MIN_PIXEL_COUNT else 0.0
        is_uncorrelated = estimate.blur_px > _MAX_SHARP_BLUR_PX and _has_uncorrelated_gradients(images)
        is_sharp = estimate.blur_px <= (_MAX_STEP_BLUR_PX if is_uncorrelated else _MAX_SHARP_BLUR_PX)
        if weight and not is_sharp and set(group).isdisjoint(fused_bands):
            weight *= _compute_upsampling_weight(images)
        blend_weights.append(max(round(weight, 2), sharpness))
        if band_scales[bands].any():
            blurs_px.append(max(estimate.blur_px, 0.0))
        noise[bands] = estimate.noise * band_scales[bands]
        # This blur widens the range constraint, which such an image does not need: it has lost no contrast.
        band_blur_px = _MAX_SHARP_BLUR_PX if is_uncorrelated else max(estimate.blur_px, 0.0)
        band_blurs_px[bands] = band_blur_px * bool(blend_weights[-1])
        detail_limits.append(measure_detail_limit(images[is_described], estimate.blur_px))
        texture_weights.append(measure_texture_weight(images))
        steps += map(measure_quantization_step, images.swapaxes(0, 1))
        embeddings.append(tuple((np.round(estimate.embedding / _EMBEDDING_STEP) * _EMBEDDING_STEP).tolist()))
    analysis = SceneAnalysis(
        tuple(band_means.tolist()),
        tuple(band_scales.tolist()),
        tuple(noise.tolist()),
        float(np.median(blurs_px or [0.0])),
        tuple(embeddings),
        tuple(blend_weights),
        sharpness=sharpness,
        band_blurs_px=tuple(band_blurs_px.tolist()),
        quantization_steps=tuple(steps),
        detail_limits=tuple(detail_limits),
        texture_weights=tuple(texture_weights),
    )
    if bundle.base is None:
        return analysis
    # The base model does the deblurring, so its estimates take precedence.
    base = analyze_scene(patches, bundle.base, scale, sharpness, fused_bands)
    return replace(base, embeddings=analysis.embeddings, base=base)


def _clip_outliers(patches: NDArray[Any]) -> NDArray[Any]:
    """Clip values such as a gas flare or an untagged -9999, which would dominate every estimate."""
    values = patches.astype(np.float64)
    for band in values.swapaxes(0, 1):
        low, high = np.quantile(band, _OUTLIER_QUANTILES)
        if margin := _OUTLIER_MARGIN * (high - low):
            np.copyto(band, band.clip(low, high), where=(band < low - margin) | (band > high + margin))
    return values


def _has_uncorrelated_gradients(images: Image) -> bool:
    """Return whether `images` vary from pixel to pixel, by steps or by noise, as no blurred image does."""
    return all(
        np.sum(gradients[..., 1:] * gradients[..., :-1]) < _MAX_STEP_CORRELATION * np.square(gradients).sum()
        for gradients in (np.diff(images), np.diff(images.swapaxes(2, 3)))
    )


def _compute_upsampling_weight(images: Image) -> float:
    """Return the model's weight if `images` were interpolated, and 1 if not.

    The encoder takes the interpolation for blur, which does the more harm the sharper the source was.
    """
    horizontal_rate, vertical_rate = detect_source_rates(images)
    if (horizontal_rate < 1) == (vertical_rate < 1):
        return float(horizontal_rate == 1)
    if min(horizontal_rate, vertical_rate) < _MIN_SINGLE_AXIS_RATE:
        return 1.0
    oriented = images if horizontal_rate < 1 else images.swapaxes(2, 3)
    along, across = (np.square(np.diff(oriented, 2, axis=axis)).mean() for axis in (3, 2))
    if along > _MAX_CURVATURE_RATIO * across:
        return 1.0
    sharpness = measure_source_sharpness(oriented, min(horizontal_rate, vertical_rate))
    return float(np.interp(sharpness, _SOURCE_SHARPNESS_FADE, _SOURCE_SHARPNESS_WEIGHTS))


def _pad_for_encoder(images: Image, bundle: Bundle) -> Image:
    """Reflect small patches to the encoder's minimum size, and pad missing bands with 0."""
    _, bands, *sides = images.shape
    padding = [(0, max(_MIN_PATCH_PX - side, 0)) for side in sides]
    images = np.pad(images, [(0, 0), (0, 0), *padding], mode="symmetric")
    return np.pad(images, [(0, 0), (0, bundle.manifest.bands_per_pass - bands), (0, 0), (0, 0)])


def _run_encoder(images: Image, bundle: Bundle, scale: int) -> _DegradationEstimate:
    embedding, *scalars = open_encoder(bundle).run({"patches": images, "scale": np.array(scale, np.float32)})
    return _DegradationEstimate(embedding, *map(float, scalars))


def _estimate_degradation(
    images: Image, bundle: Bundle, scale: int
) -> tuple[_DegradationEstimate, NDArray[np.bool_]]:
    """Estimate from all patches or, if they disagree, from the sharpest: an overestimate causes ringing.

    Returns:
        The estimate, and which patches it describes. The others are sharper: a small part of a mosaic.
    """
    overall, is_described = _run_encoder(images, bundle, scale), np.ones(len(images), bool)
    if len(images) == 1 or (overall.blur_px < _BLUR_TOLERANCE_PX and overall.blend_weight == 1):
        return overall, is_described
    # Low-contrast patches, such as sea and cloud, carry no information on blur.
    contrasts = np.abs(np.diff(images, axis=2)).mean(axis=(1, 2, 3))
    is_informative = contrasts >= 0.25 * contrasts.max()
    informative = images[is_informative]
    estimates = [_run_encoder(patch[None], bundle, scale) for patch in informative]
    blurs_px = np.array([max(estimate.blur_px, 1 - estimate.blend_weight) for estimate in estimates])
    sharpest_px = np.quantile(blurs_px, 0.1)
    if sharpest_px <= max(overall.blur_px, 1 - overall.blend_weight) - _BLUR_TOLERANCE_PX:
        overall = _run_encoder(informative[blurs_px <= sharpest_px + _BLUR_TOLERANCE_PX / 2], bundle, scale)
    is_described[is_informative] = blurs_px >= min(overall.blur_px, sharpest_px) - _BLUR_TOLERANCE_PX / 2
    return overall, is_described


def analyze_for_model(
    patches: np.ndarray | None,
    model: Model,
    raster_info: RasterInfo,
    options: Options,
    fused_bands: Collection[int] = (),
) -> SceneAnalysis | None:
    """Return the analysis that `model` needs, or None if `patches` is None (no valid image pixel)."""
    if patches is None:
        return None
    analysis = analyze_scene(patches, model.encoder_bundle, options.scale, options.sharpness, fused_bands)
    return model.adapt_analysis(analysis, patches, raster_info, options)
