"""The interface that every model implements: feed-forward, diffusion and external ONNX."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rssr.core.raster_info import RasterInfo
from rssr.core.resampling import Image, center_crop
from rssr.core.scene import SceneAnalysis
from rssr.inference.bundle import Bundle
from rssr.options import Options, SamplingOptions


class Prediction(NamedTuple):
    """A model's output for a tile, in network units.

    The arrays are centered on the tile's core, with a halo of at least LOW_FREQUENCY_HALO_PX.

    Attributes:
        base: The input under a mean-preserving linear filter.
        residual: What to add to the bicubic upsampling of `base`, as (bands, scale * scale, rows, columns)
            in pixel-shuffle order. With `gain`, it may be int8.
        gain: The (bands, rows, columns) factor that is still to be applied to `residual`, if any.
    """

    base: Image
    residual: NDArray[Any]
    gain: Image | None = None

    def crop(self, rows: int, columns: int, halo_px: int = 0) -> Prediction:
        """Return the `center_crop` of each array."""
        base, residual = (center_crop(array, rows, columns, halo_px) for array in self[:2])
        gain = None if self.gain is None else center_crop(self.gain, rows, columns, halo_px)
        return Prediction(base, residual, gain)

    def apply_gain(self) -> tuple[Image, Image]:
        """Return the base and the float32 residual."""
        return self.base, self.residual if self.gain is None else self.residual * self.gain[:, None]

    def compute_residual_mean(self) -> Image:
        """Return the residual's mean over each source pixel."""
        sums = self.residual.sum(axis=1, dtype=np.int16 if self.residual.dtype == np.int8 else np.float32)
        mean: Image = sums * np.float32(1 / self.residual.shape[1])
        return mean if self.gain is None else mean * self.gain


@dataclass(frozen=True)
class ModelInfo:
    """What a model is and what it supports. Callers test these fields, never a model's class or name."""

    name: str
    version: str
    summary: str
    path: Path  # A bundle directory or an ONNX file.
    digest: str
    scales: tuple[int, ...]
    bands_per_pass: int
    precisions: tuple[str, ...]
    core_seconds_per_megapixel: float
    default_steps: int | None = None  # Only a stochastic model has sampling steps.
    takes_sharpness: bool = True
    takes_value_ranges: bool = False  # The options `input_range` and `data_range`.
    needs_input_range: bool = False

    @property
    def is_stochastic(self) -> bool:
        """Whether the model samples from noise, and so accepts steps, a seed and several samples."""
        return self.default_steps is not None


class Predictor(Protocol):
    """A model that is prepared for one scene, scale and device. It is thread-safe."""

    groups: tuple[range, ...]  # The image bands that are processed together.
    halo_px: int
    alignment_px: int  # A core's position and size must be multiples of this.

    def predict(self, tile: Image, group: int, origin: tuple[int, int]) -> Iterator[Prediction]:
        """Yield one prediction per sample; a deterministic model yields one.

        Args:
            tile: The bands of one group in network units, with `halo_px` around the core.
            group: The index into `groups`.
            origin: The (row, column) of the core in the raster.
        """


class Model(Protocol):
    """A loaded model. Subclasses inherit the defaults of the optional methods."""

    @property
    def info(self) -> ModelInfo:
        """The model's identity and capabilities."""

    @property
    def encoder_bundle(self) -> Bundle:
        """The bundle whose encoder estimates blur and noise for this model."""

    def create_predictor(
        self, analysis: SceneAnalysis, scale: int, device: str, precision: str, sampling: SamplingOptions
    ) -> Predictor:
        """Return a predictor for the scene of `analysis`. Raises RssrError if a graph cannot be loaded."""

    def validate_options(self, options: Options) -> None:
        """Raise RssrError if `options` break a constraint that `info` does not express. Optional."""
        return

    def list_warnings(self, raster_info: RasterInfo, options: Options) -> list[str]:
        """Return the assumptions about the raster that the user should know of. Optional."""
        return []

    def adapt_analysis(
        self, analysis: SceneAnalysis, patches: np.ndarray, raster_info: RasterInfo, options: Options
    ) -> SceneAnalysis:
        """Return `analysis`, which the encoder made from `patches`, with any other conditioning. Optional."""
        return analysis


@dataclass(frozen=True)
class BundleModel(Model):
    """The base class of models that are stored as a bundle."""

    bundle: Bundle

    @cached_property
    def info(self) -> ModelInfo:
        """The properties in the manifest."""
        bundle, manifest = self.bundle, self.bundle.manifest
        return ModelInfo(
            name=manifest.name,
            version=manifest.version,
            summary=manifest.summary,
            path=bundle.directory,
            digest=bundle.digest,
            scales=manifest.scales,
            bands_per_pass=manifest.bands_per_pass,
            # The precision option applies to the base model; diffusion graphs have only float32.
            precisions=(bundle.base or bundle).manifest.precisions,
            core_seconds_per_megapixel=manifest.core_seconds_per_megapixel,
            default_steps=manifest.sampler.steps if manifest.sampler else None,
        )

    @property
    def encoder_bundle(self) -> Bundle:
        """The model's own bundle."""
        return self.bundle
