"""External models: one ONNX file that maps an image to its upscaled version."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rssr.core.raster_info import BandRole, RasterInfo
from rssr.core.scene import SceneAnalysis, split_bands_greedily
from rssr.errors import RssrError, root_cause
from rssr.inference.bundle import DEFAULT_MODEL, Bundle, load_bundle
from rssr.inference.external_predictor import ExternalPredictor
from rssr.inference.external_probe import probe_model
from rssr.inference.external_spec import (
    ExternalSpec,
    ValueRange,
    create_unsupported_model_error,
    inspect_model,
    pack_ranges,
)
from rssr.inference.model import Model, ModelInfo, Predictor
from rssr.options import Options, SamplingOptions

_COLOR_BAND_COUNT = 3
_STRETCH_PERCENTILES = (0.1, 99.9)


@dataclass(frozen=True)
class ExternalOnnxModel(Model):
    """An external network. Its conditioning is the value ranges between which pixels are mapped."""

    spec: ExternalSpec

    @property
    def info(self) -> ModelInfo:
        """The properties that were inferred from the graph."""
        return self.spec.info

    @property
    def encoder_bundle(self) -> Bundle:
        """The default model, whose blur and noise estimates are only reported."""
        return load_bundle(DEFAULT_MODEL)

    def create_predictor(
        self, analysis: SceneAnalysis, scale: int, device: str, precision: str, sampling: SamplingOptions
    ) -> Predictor:
        """Return an `ExternalPredictor`."""
        return ExternalPredictor(self.spec, analysis, device)

    def validate_options(self, options: Options) -> None:
        """Require an input range, and probe the network with it."""
        probe_model(self.spec, self._get_input_range(options))

    def list_warnings(self, raster_info: RasterInfo, options: Options) -> list[str]:
        """Return a warning if the data range is estimated from percentiles."""
        if _get_data_range(raster_info, options):
            return []
        zero = raster_info.bands[0].zero
        return [
            f"Each {raster_info.dtype} band was stretched from its lowest to its highest sampled "
            f"values to fit {self.info.path.name}. If that network expects fixed units, pass them, "
            f"as in --data-range {zero:g} {zero + 10000:g}."
        ]

    def adapt_analysis(
        self, analysis: SceneAnalysis, patches: np.ndarray, raster_info: RasterInfo, options: Options
    ) -> SceneAnalysis:
        """Replace the embeddings with value ranges. Raises RssrError if the band count does not fit."""
        band_count, expected = len(raster_info.get_band_indexes(BandRole.IMAGE)), self.info.bands_per_pass
        if expected not in (1, _COLOR_BAND_COUNT, band_count):
            raise RssrError(
                f"The model takes {expected} bands, and the raster has {band_count}: {self.info.path}. "
                "Choose them with --bands."
            )
        if limits := _get_data_range(raster_info, options):
            data_range = ValueRange.repeat(limits[0], limits[1], patches.shape[1])
        else:
            percentiles = np.percentile(patches.astype(np.float64), _STRETCH_PERCENTILES, axis=(0, 2, 3))
            data_range = ValueRange(*percentiles.tolist())
        input_range, groups = self._get_input_range(options), split_bands_greedily(patches.shape[1], expected)
        embeddings = tuple(pack_ranges(input_range, data_range, group) for group in groups)
        return replace(analysis, embeddings=embeddings, blend_weights=(1.0,) * len(groups), detail_limits=())

    def _get_input_range(self, options: Options) -> ValueRange:
        if options.input_range:
            return ValueRange.repeat(options.input_range[0], options.input_range[1], self.info.bands_per_pass)
        if self.spec.declared_range is None:
            raise RssrError(
                f"The model does not declare the value range that it expects: {self.info.path}. Pass the "
                "minimum and maximum, as in --input-range 0 1 or --input-range 0 255."
            )
        return self.spec.declared_range


def _get_data_range(raster_info: RasterInfo, options: Options) -> tuple[float, ...] | None:
    return options.data_range or (raster_info.value_range if raster_info.dtype == np.uint8 else None)


def load_external_model(path: Path) -> ExternalOnnxModel:
    """Load the ONNX file at `path`. Raises RssrError if it is unreadable or unsupported."""
    digest = hashlib.sha256()
    try:
        digest.update(path.read_bytes())
        for sibling in path.parent.glob("*"):  # Exporters store external weights under these names.
            if sibling.name in (f"{path.name}.data", f"{path.name}_data"):
                digest.update(sibling.read_bytes())
    except OSError as error:
        raise RssrError(
            f"The model cannot be read ({root_cause(error)}): {path}. Check the model's path."
        ) from error
    try:
        return ExternalOnnxModel(inspect_model(path.resolve(), digest.hexdigest()))
    except RssrError as error:
        raise create_unsupported_model_error(path, error) from error
