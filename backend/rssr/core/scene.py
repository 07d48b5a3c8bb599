"""The scene analysis, and the band groups that it refers to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rssr.core.detail import DetailLimit


@dataclass(frozen=True)
class SceneAnalysis:
    """The estimates for a whole raster, after which every step is local.

    Attributes:
        band_means: The mean of each image band, in source units.
        band_scales: The normalization scale of each band; 0 if it is constant in all samples.
        noise: The noise standard deviation of each band, in source units.
        blur_px: The estimated blur, in source pixels.
        embeddings: The model's conditioning for each band group: a bundle's degradation embedding, or
            an external model's value ranges.
        blend_weights: The weight of the model's output for each band group, from 0 (bicubic) to 1.
        base: The analysis for the base model, if the model has one.
        sharpness: The user's correction of the estimated blur, from -1 to 1.
        band_blurs_px: The estimated blur of each band. If it is empty, each has `blur_px`.
        quantization_steps: The interval between each band's values, in network units; empty if unknown.
        detail_limits: The limit of each band group, or None where it needs none; empty if none does.
        texture_weights: The weight of a generative model's texture for each band group; empty for all 1.
    """

    band_means: tuple[float, ...]
    band_scales: tuple[float, ...]
    noise: tuple[float, ...]
    blur_px: float
    embeddings: tuple[tuple[float, ...], ...]
    blend_weights: tuple[float, ...]
    base: SceneAnalysis | None = None
    sharpness: float = 0.0
    band_blurs_px: tuple[float, ...] = ()
    quantization_steps: tuple[float, ...] = ()
    detail_limits: tuple[DetailLimit | None, ...] = ()
    texture_weights: tuple[float, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. The keys after "sharpness" are optional: the first release lacks them."""
        return {
            "centres": self.band_means,
            "spreads": self.band_scales,
            "noise": self.noise,
            "blur_px": self.blur_px,
            "vectors": self.embeddings,
            "strengths": self.blend_weights,
            "base": self.base.to_json() if self.base else None,
            "sharpness": self.sharpness,
            "band_blurs_px": self.band_blurs_px,
            "quantization_steps": self.quantization_steps,
            "detail_limits": self.detail_limits,
            "texture_weights": self.texture_weights,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> SceneAnalysis:
        """Parse the output of `to_json`. Raises KeyError or TypeError if `stored` is malformed."""
        band_means, band_scales, noise = (tuple(stored[key]) for key in ("centres", "spreads", "noise"))
        base = cls.from_json(stored["base"]) if stored.get("base") else None
        embeddings, blend_weights = tuple(map(tuple, stored["vectors"])), tuple(stored["strengths"])
        return cls(
            band_means,
            band_scales,
            noise,
            stored["blur_px"],
            embeddings,
            blend_weights,
            base,
            stored["sharpness"],
            tuple(stored.get("band_blurs_px", ())),
            tuple(stored.get("quantization_steps", ())),
            tuple(DetailLimit(*limit) if limit else None for limit in stored.get("detail_limits", ())),
            tuple(stored.get("texture_weights", ())),
        )


def split_bands_evenly(band_count: int, bands_per_pass: int) -> tuple[range, ...]:
    """Return the fewest groups of at most `bands_per_pass` consecutive bands, of near-equal size."""
    group_count = -(-band_count // bands_per_pass)
    edges = [-(-band_count * index // group_count) for index in range(group_count + 1)]
    return tuple(range(start, stop) for start, stop in zip(edges, edges[1:]))


def split_bands_greedily(band_count: int, bands_per_pass: int) -> tuple[range, ...]:
    """Return full groups first, so that an RGB network receives red, green and blue together."""
    return tuple(
        range(band_count)[start : start + bands_per_pass] for start in range(0, band_count, bands_per_pass)
    )
