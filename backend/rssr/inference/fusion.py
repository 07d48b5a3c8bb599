"""The `fusion` network, which corrects the linear stage of guided fusion."""

from __future__ import annotations

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

from rssr.core.fusion import GUIDE_COUNT, BandRegression, GridAnalysis, LinearStage, crop_margin
from rssr.core.fusion_kernels import UPSAMPLING_HALO_PX, Offset, upsample
from rssr.core.resampling import Image, center_crop
from rssr.errors import RssrError
from rssr.inference.bundle import Bundle
from rssr.inference.graphs import open_graph
from rssr.inference.manifest import Manifest

# The bundle has no `manifest.json`, so nothing lists it as a model for blind upscaling.
FUSION_MANIFEST_FILE = "fusion.json"
_BUNDLE_DIRECTORY = Path(__file__).parents[1] / "models" / "fusion"
SENTINEL2_BRANCH = "sentinel2"  # The other branches are named by their ratio, as in "x2".
_MIN_TRAINED_BLUR = 0.09


def get_fusion_file_name(branch: str, precision: str) -> str:
    """Return the file name of the graph for `branch` and `precision`."""
    return f"fusion_{branch}_{precision}.onnx"


@cache
def load_fusion_bundle(directory: Path = _BUNDLE_DIRECTORY) -> Bundle:
    """Open the fusion bundle, whose `manifest.scales` are the ratios that have a network."""
    path = directory / FUSION_MANIFEST_FILE
    try:
        content = path.read_bytes()
        return Bundle(directory, Manifest.from_json(json.loads(content)), hashlib.sha256(content).hexdigest())
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise RssrError(f"The fusion model is missing or damaged: {path}. Reinstall RSSR.") from error


class FusionPredictor:
    """Runs one branch of the network, from any number of threads. Unknown precisions become float32."""

    def __init__(self, branch: str, device: str, precision: str) -> None:
        bundle = load_fusion_bundle()
        precision = precision if precision in bundle.manifest.precisions else "float32"
        self._model = open_graph(bundle, get_fusion_file_name(branch, precision), device, {})
        self.halo_px = bundle.manifest.halo_px

    def predict(self, stage: LinearStage, analysis: GridAnalysis, offset: Offset) -> Image:
        """Return the correction of `stage`, less `halo_px` coarse pixels on each side."""
        ratio = stage.band_detail.shape[-1] // stage.band_coarse.shape[-1]
        guide_detail = stage.guides - upsample(stage.guide_coarse, ratio, analysis.blur, offset)
        conditions = [_get_conditions(band, analysis, offset) for band in analysis.bands]
        inputs = {
            "guide_detail": _unshuffle_pixels(guide_detail, ratio),
            "guide_coarse": crop_margin(stage.guide_coarse, UPSAMPLING_HALO_PX),
            "band_detail": _unshuffle_pixels(stage.band_detail, ratio),
            "band_coarse": stage.band_coarse,
            "band_residual": stage.band_residual,
            "conditions": np.array(conditions, np.float32),
        }
        (phases,) = self._model.run({name: array[None] for name, array in inputs.items()})
        rows, columns = (side - 2 * self.halo_px for side in stage.band_coarse.shape[1:])
        phases = center_crop(phases, rows, columns)  # A branch's own halo may be smaller.
        correction = np.empty((len(analysis.bands), rows * ratio, columns * ratio), np.float32)
        for index, (row, column) in enumerate(np.ndindex(ratio, ratio)):
            correction[:, row::ratio, column::ratio] = phases[0, :, index]
        return correction


def _get_conditions(band: BandRegression, analysis: GridAnalysis, offset: Offset) -> list[float]:
    gains, smoothing = np.reshape(band.weights, (-1, GUIDE_COUNT))[:2]
    return [
        max(analysis.blur, _MIN_TRAINED_BLUR),
        *offset,
        (1 - band.explained_variance) ** 0.5,
        np.clip(gains @ smoothing / (gains @ gains + 0.05), -1, 1),
        0.5 * (len(analysis.guide_means) > 1),
        band.scale / (band.deviation + 1e-3 * band.scale),
    ]


def _unshuffle_pixels(planes: Image, ratio: int) -> Image:
    return np.stack(
        [planes[:, row::ratio, column::ratio] for row, column in np.ndindex(ratio, ratio)], axis=1
    )
