"""Open a bundle's graphs with its weights and with a scene's constants."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rssr.inference.bundle import ENCODER_FILE, Bundle, get_restorer_file_name
from rssr.inference.onnx_runtime import NamedArrays, OnnxModel


def open_graph(bundle: Bundle, name: str, device: str, scene_constants: NamedArrays) -> OnnxModel:
    """Open the graph file `name` of `bundle` on `device`, with its weights and `scene_constants`."""
    model = bundle.read(name)
    # ONNX Runtime rejects a constant that the graph lacks. Tensor names are plain bytes in the file.
    used = {
        key: array
        for key, array in {**bundle.weights, **scene_constants}.items()
        if f"@{key}@".encode() in model
    }
    return OnnxModel(model, used, device, allow_tf32="float16" in name)


@lru_cache(maxsize=4)
def open_encoder(bundle: Bundle) -> OnnxModel:
    """Open the encoder on the CPU, so that the scene analysis is the same on every device."""
    return open_graph(bundle, ENCODER_FILE, "cpu", {})


class RestorerGraph:
    """A restorer graph with a scene's constants folded in, opened on first use.

    A GPU rebuilds the plan of every convolution when the input's shape changes. There, the smaller tiles at
    a raster's edges are padded to the shape of the previous tile.
    """

    def __init__(
        self, bundle: Bundle, scale: int, device: str, precision: str, scene_constants: NamedArrays
    ) -> None:
        file_name = get_restorer_file_name(scale, precision)
        self._open_graph = partial(open_graph, bundle, file_name, device, scene_constants)
        self._graph: OnnxModel | None = None
        self._pads_tiles, self._padded_size = device != "cpu", (0, 0)
        self._lock = threading.Lock()

    def run(self, tile: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Return the base and the residual for a `tile` of shape (1, bands, rows, columns).

        An int8 graph of format 2 may return the base, a gain for each band, and a uint8 residual with the
        zero point 128 and unused channels at its end.
        """
        with self._lock:
            self._graph = graph = self._graph or self._open_graph()
            if self._pads_tiles:
                return self._run_padded(graph, tile)
        return graph.run({"tile": tile})

    def _run_padded(self, graph: OnnxModel, tile: NDArray[Any]) -> Sequence[NDArray[Any]]:
        size = np.maximum(self._padded_size, tile.shape[2:])
        extra_rows, extra_columns = size - tile.shape[2:]
        self._padded_size = (0, 0)  # If memory is exhausted, the caller retries with smaller tiles.
        outputs = graph.run({"tile": np.pad(tile, [(0, 0), (0, 0), (0, extra_rows), (0, extra_columns)])})
        self._padded_size = tuple(size)
        return [output[..., : -extra_rows or None, : -extra_columns or None] for output in outputs]
