"""Feed-forward models: one pass of a restorer graph, with the degradation embedding folded in."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rssr.core.resampling import Image
from rssr.core.scene import SceneAnalysis, split_bands_evenly
from rssr.inference.bundle import Bundle
from rssr.inference.graphs import RestorerGraph
from rssr.inference.low_frequency import LOW_FREQUENCY_HALO_PX
from rssr.inference.model import BundleModel, Prediction, Predictor
from rssr.inference.onnx_runtime import NamedArrays
from rssr.options import SamplingOptions


class FeedForwardModel(BundleModel):
    """A deterministic bundle, such as `fast` or `gdrnet`."""

    def create_predictor(
        self, analysis: SceneAnalysis, scale: int, device: str, precision: str, sampling: SamplingOptions
    ) -> Predictor:
        """Return a `FeedForwardPredictor`."""
        return FeedForwardPredictor(self.bundle, analysis, scale, device, precision)


class FeedForwardPredictor:
    """The `Predictor` of a feed-forward bundle."""

    def __init__(
        self, bundle: Bundle, analysis: SceneAnalysis, scale: int, device: str, precision: str
    ) -> None:
        self.halo_px = bundle.manifest.halo_px + LOW_FREQUENCY_HALO_PX
        self.alignment_px = bundle.manifest.alignment_px
        self.groups = split_bands_evenly(len(analysis.band_means), bundle.manifest.bands_per_pass)
        self._scale = scale
        graphs = [
            RestorerGraph(bundle, scale, device, precision, build_scene_constants(embedding, len(bands)))
            for embedding, bands in zip(analysis.embeddings, self.groups)
        ]
        self._runners = [graph.run for graph in graphs]

    def predict(self, tile: Image, group: int, origin: tuple[int, int]) -> Iterator[Prediction]:
        """Yield the one prediction for `tile`, which does not depend on `origin`."""
        base, *gain, residual = (output[0] for output in self._runners[group](tile[None]))
        residual = residual[: len(tile) * self._scale**2].reshape(len(tile), -1, *residual.shape[1:])
        if gain:  # Flipping the highest bit subtracts the zero point, 128.
            residual = np.bitwise_xor(residual, 128, out=residual).view(np.int8)
        yield Prediction(base, residual, *gain)


def build_scene_constants(embedding: tuple[float, ...], band_count: int) -> NamedArrays:
    """Return the restorer graph's constant tensors for one band group."""
    return {"vector": np.array([embedding], np.float32), "bands": np.array([band_count], np.int32)}
