"""What a process keeps in memory between runs with a patch cache: the analyses and the opened networks."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

from rssr.analysis.patch_cache import PatchCache
from rssr.core.fusion import FusionAnalysis
from rssr.core.raster_info import BandRole
from rssr.core.scene import SceneAnalysis
from rssr.core.windows import PixelBounds
from rssr.inference.bundle import Bundle
from rssr.inference.model import Model, ModelInfo, Predictor
from rssr.options import SamplingOptions
from rssr.pipeline.job_source import JobSource
from rssr.pipeline.preparation import analyze_source

_MAX_ENTRIES = 3  # The dock's preview, and both sides of the map swipe.


@dataclass(frozen=True)
class CachedModel(Model):
    """A `Model` that reuses the predictors of any model with the same `model_info`."""

    model_info: ModelInfo
    model: Model = field(compare=False)

    @property
    def info(self) -> ModelInfo:
        """The identity and capabilities of `model`."""
        return self.model_info

    @property
    def encoder_bundle(self) -> Bundle:
        """The encoder of `model`."""
        return self.model.encoder_bundle

    def create_predictor(
        self, analysis: SceneAnalysis, scale: int, device: str, precision: str, sampling: SamplingOptions
    ) -> Predictor:
        """Return the predictor of a recent call with equal arguments, or else a new one."""
        return _create_predictor(self, analysis, scale, device, precision, sampling)


@dataclass
class _AnalysisEntry:
    cache_version: tuple[int, ...] = ()
    fusion: FusionAnalysis | None = None
    analysis: SceneAnalysis | None = None


def analyze_source_once(
    source: JobSource, area: PixelBounds, model: Model, cache: PatchCache
) -> tuple[JobSource, SceneAnalysis | None]:
    """Like `analyze_source`, but reuse a recent result if only the area differs."""
    options = replace(source.options, bounds=None, window=None)
    fingerprint = [source.get_fingerprint(), source.raster_info.get_band_indexes(BandRole.IMAGE)]
    entry = _get_analysis_entry(json.dumps(fingerprint), repr(options), model.info)
    if entry.analysis and entry.cache_version == _read_version(cache):
        return replace(source, stored_fusion=entry.fusion), entry.analysis
    source, analysis = analyze_source(source, area, model, cache)
    entry.cache_version, entry.fusion, entry.analysis = _read_version(cache), source.fusion, analysis
    return source, analysis


def _read_version(cache: PatchCache) -> tuple[int, ...]:
    """Return a value that changes when the file of `cache` is rewritten or deleted."""
    if not cache.path.exists():
        return ()
    status = cache.path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(maxsize=_MAX_ENTRIES)
def _get_analysis_entry(fingerprint: str, options: str, model_info: ModelInfo) -> _AnalysisEntry:
    return _AnalysisEntry()


@lru_cache(maxsize=_MAX_ENTRIES)
def _create_predictor(
    cached: CachedModel,
    analysis: SceneAnalysis,
    scale: int,
    device: str,
    precision: str,
    sampling: SamplingOptions,
) -> Predictor:
    return cached.model.create_predictor(analysis, scale, device, precision, sampling)
