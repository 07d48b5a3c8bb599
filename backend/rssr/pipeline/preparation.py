"""The steps before the first tile: choose the scale and the model, and analyze the source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rssr.analysis.degradation import analyze_for_model
from rssr.analysis.patch_cache import CacheEntry, PatchCache
from rssr.analysis.patches import sample_patches
from rssr.core.raster_info import BandRole
from rssr.core.scene import SceneAnalysis
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.inference.loader import resolve_model
from rssr.inference.model import Model
from rssr.options import Options
from rssr.pipeline.job_source import JobSource


def resolve_job_model(settings: Mapping[str, Any], has_uncertainty: bool) -> tuple[Model, Options]:
    """Like `resolve_model`, but also for scale 1, at which the model is validated and then left unused."""
    if settings.get("scale") != 1:
        return resolve_model(settings, has_uncertainty)
    if has_uncertainty:
        raise RssrError("The scale 1 runs no stochastic model, so it has no --uncertainty. Use 2, 3 or 4.")
    model, options = resolve_model({**settings, "scale": None})
    return model, replace(options, scale=1)


def analyze_source(
    source: JobSource, area: PixelBounds, model: Model, cache: PatchCache | None
) -> tuple[JobSource, SceneAnalysis | None]:
    """Return `source` with its fusion analysis, and the scene analysis, which is None at scale 1.

    Args:
        source: The raster, with the job's options.
        area: As for `sample_patches`.
        model: The model that will use the scene analysis.
        cache: Supplies the samples if it has them, and otherwise receives them.
    """
    fingerprint = source.get_fingerprint() if cache else []
    cached = cache.load(fingerprint) if cache else CacheEntry()
    source, patches = replace(source, stored_fusion=cached.fusion), cached.patches
    is_upscaled = source.options.scale > 1
    image_indexes = source.raster_info.get_band_indexes(BandRole.IMAGE)
    # An older version may have sampled a band that holds classes.
    if is_upscaled and (patches is None or patches.shape[1] != len(image_indexes)):
        patches = sample_patches(source, area)
    if cache and (patches is not cached.patches or source.fusion is not cached.fusion):
        cache.save(fingerprint, CacheEntry(patches, source.fusion))
    if not is_upscaled:
        return source, None
    fused_bands = source.raster.fused_image_indexes
    return source, analyze_for_model(patches, model, source.raster_info, source.options, fused_bands)
