"""A job: everything that determines the output pixels, fixed before the first tile."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property

from rssr.core.raster_info import RasterInfo
from rssr.core.scene import SceneAnalysis
from rssr.core.windows import PixelBounds
from rssr.inference.model import Model
from rssr.inference.precision import choose_model_precision
from rssr.inference.restorer import Restorer
from rssr.io.cutline import Cutline
from rssr.options import Options, SamplingOptions
from rssr.version import __version__

# A diffusion tile needs about 0.5 GB, and a laptop may have more cores than gigabytes.
_MAX_STOCHASTIC_THREADS = 4
_ANALYSIS_TAG_FORMAT = 1


@dataclass(frozen=True)
class Job:
    """One upscaling of `area`. `analysis` is None at scale 1, or if the raster has no valid image pixel."""

    raster_info: RasterInfo
    area: PixelBounds
    options: Options
    model: Model
    device: str
    analysis: SceneAnalysis | None
    cutline: Cutline | None = None

    @property
    def thread_count(self) -> int:
        """The number of tiles that are computed concurrently."""
        if self.model.info.is_stochastic and not self.options.threads:
            return min(self.options.thread_count, _MAX_STOCHASTIC_THREADS)
        return self.options.thread_count

    @cached_property
    def restorer(self) -> Restorer | None:
        """The model, prepared for this job on first use; None if there is nothing for it to process."""
        if self.analysis is None:
            return None
        options, raster_info = self.options, self.raster_info
        return Restorer(
            self.model,
            self.analysis,
            options.scale,
            raster_info.dtype,
            value_range=raster_info.value_range if raster_info.bits else None,
            device=self.device,
            sampling=SamplingOptions(options.steps, options.seed, options.samples),
            precision=choose_model_precision(self.model.info, options.precision, self.device, raster_info),
        )

    def list_warnings(self) -> list[str]:
        """Return a warning if the analysis has disabled the model for any band."""
        analysis = self.analysis
        if analysis is None or all(analysis.blend_weights) or not any(analysis.band_scales):
            return []
        subject = "Some bands look" if any(analysis.blend_weights) else "The raster looks"
        return [
            f"{subject} smooth, already upsampled or too small to analyze: interpolating only. "
            "Raise the sharpness to apply the model anyway."
        ]

    def build_provenance_tags(self) -> dict[str, str]:
        """Return the tags that mark the output as estimated, and record how to reproduce it."""
        tags = build_model_tags(self.model, self.options)
        if self.options.scale == 1:
            return tags
        analysis = self.analysis and {"format": _ANALYSIS_TAG_FORMAT, **self.analysis.to_json()}
        precision = self.restorer.precision if self.restorer else "none"
        return {**tags, "RSSR_PRECISION": precision, "RSSR_SURVEY": json.dumps(analysis)}


def build_model_tags(model: Model, options: Options) -> dict[str, str]:
    """Return the provenance tags that do not depend on the raster."""
    if options.scale == 1:
        return {"RSSR_VERSION": __version__, "RSSR_SCALE": "1"}
    tags = {
        "VERSION": __version__,
        "NOTE": "Upscaled by a super-resolution model: the finest detail is estimated, not observed",
        "MODEL": model.info.name,
        "MODEL_VERSION": model.info.version,
        "MODEL_HASH": model.info.digest,
        "SCALE": options.scale,
        "SHARPNESS": options.sharpness,
        "SEED": options.seed,
        "SAMPLES": options.samples,
        "STEPS": options.steps or "default",
    }
    return {f"RSSR_{key}": str(value) for key, value in tags.items()}
