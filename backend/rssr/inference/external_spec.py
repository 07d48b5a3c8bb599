"""What an external ONNX file declares: its input tensor, scale and value range."""

from __future__ import annotations

import json
import re
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rssr.core.resampling import Image
from rssr.errors import RssrError
from rssr.inference.model import ModelInfo
from rssr.inference.onnx_runtime import OnnxModel
from rssr.options import SCALES

# Tiles start at multiples of this, which suits pooling, pixel unshuffle and window attention.
ALIGNMENT_PX = 16
MAX_RECEPTIVE_RADIUS_PX = 41
_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_TEST_INPUT_PX, _MIN_FIXED_PX, _MAX_BANDS = 64, 24, 256


class ValueRange(NamedTuple):
    """The minimum and maximum value of each band."""

    minimum: tuple[float, ...]
    maximum: tuple[float, ...]

    @classmethod
    def repeat(cls, minimum: float, maximum: float, bands: int) -> ValueRange:
        """Return the same range for each of `bands` bands."""
        return cls((float(minimum),) * bands, (float(maximum),) * bands)

    def from_unit(self, image: Image) -> Image:
        """Map (bands, rows, columns) `image` from [0, 1] to this range."""
        minimum, maximum = np.array(self, np.float32)[..., None, None]
        return minimum + image * (maximum - minimum)

    def to_unit(self, image: Image) -> Image:
        """Map (bands, rows, columns) `image` from this range to [0, 1]."""
        minimum, maximum = np.array(self, np.float32)[..., None, None]
        return (image - minimum) / (maximum - minimum)


@dataclass(frozen=True)
class InputSpec:
    """A graph's input tensor. `fixed_size` has its static row and column counts, or None if dynamic."""

    name: str
    dtype: str
    bands: int
    channels_last: bool
    fixed_size: tuple[int | None, int | None]

    def get_shape(self, dynamic_px: int) -> tuple[int, int, int]:
        """Return the (bands, rows, columns) of an input whose dynamic axes have the size `dynamic_px`."""
        return self.bands, self.fixed_size[0] or dynamic_px, self.fixed_size[1] or dynamic_px

    def run(self, graph: OnnxModel, image: Image) -> Image:
        """Run `graph` on (bands, rows, columns) `image`. Raises RssrError if the output is no image."""
        tensor = np.moveaxis(image, 0, -1) if self.channels_last else image
        result = graph.run({self.name: np.ascontiguousarray(tensor[None], self.dtype)})[0]
        if not isinstance(result, np.ndarray) or result.ndim != 4:
            raise RssrError("its first output is not an image")
        return (np.moveaxis(result[0], -1, 0) if self.channels_last else result[0]).astype(np.float32)


@dataclass(frozen=True)
class ExternalSpec:
    """An inspected ONNX file. `declared_range` is the input range in its metadata, if any."""

    info: ModelInfo
    input_spec: InputSpec
    declared_range: ValueRange | None

    def open_graph(self, device: str) -> OnnxModel:
        """Return a new session on `device`."""
        return OnnxModel(str(self.info.path), {}, device)


def create_unsupported_model_error(path: Path, cause: object) -> RssrError:
    """Return the error for the model at `path`, which is unsupported because of `cause`."""
    return RssrError(
        f"The model cannot be used ({str(cause).rstrip('.')}): {path}. Use a network that upscales one float "
        "image 2, 3 or 4 times, with the same bands and extent."
    )


@lru_cache(maxsize=4)
def inspect_model(path: Path, digest: str) -> ExternalSpec:
    """Run the file at `path` once, to find its scale and cost. Raises RssrError if it is unsupported."""
    graph = OnnxModel(str(path), {})
    input_spec = _read_input_spec(graph)
    zeros = np.zeros(input_spec.get_shape(_TEST_INPUT_PX), np.float32)
    start_time = time.thread_time()
    shape = input_spec.run(graph, zeros).shape
    seconds = time.thread_time() - start_time
    scale = shape[1] // zeros.shape[1]
    if scale not in SCALES or shape != (input_spec.bands, zeros.shape[1] * scale, zeros.shape[2] * scale):
        raise RssrError(f"it turns the shape {zeros.shape} into {shape}")
    declared_range = _parse_declared_range(graph.metadata, input_spec.bands)
    info = ModelInfo(
        name=re.sub(r"^\W|[^\w.-]", "_", path.stem),
        version=digest[:12],
        summary=f"An ONNX network of {input_spec.bands} band{'s' * (input_spec.bands > 1)}",
        path=path,
        digest=digest,
        scales=(scale,),
        bands_per_pass=input_spec.bands,
        precisions=(input_spec.dtype,),
        core_seconds_per_megapixel=round(seconds * 1e6 / zeros[0].size, 2),
        takes_sharpness=False,
        takes_value_ranges=True,
        needs_input_range=declared_range is None,
    )
    return ExternalSpec(info, input_spec, declared_range)


def _read_input_spec(graph: OnnxModel) -> InputSpec:
    if len(graph.inputs) != 1:
        raise RssrError(f"it has {len(graph.inputs)} inputs")
    (tensor,) = graph.inputs
    sizes = [size if isinstance(size, int) and size > 0 else None for size in tensor.shape]
    if tensor.type not in _DTYPES or len(sizes) != 4 or sizes[0] not in (None, 1):
        raise RssrError(f"its input is a {tensor.type} of the shape {tensor.shape}, not a batch of one image")
    channels_last = (sizes[3] or np.inf) < (sizes[1] or _MIN_FIXED_PX)
    bands, rows, columns = (sizes[3], *sizes[1:3]) if channels_last else sizes[1:]
    if bands is None or bands > _MAX_BANDS:
        raise RssrError(f"its input shape, {tensor.shape}, does not specify how many bands it takes")
    if any(size and size < _MIN_FIXED_PX for size in (rows, columns)):
        raise RssrError(
            f"its input is fixed at {rows} x {columns} pixels; tiling needs at least {_MIN_FIXED_PX}"
        )
    return InputSpec(tensor.name, _DTYPES[tensor.type], bands, channels_last, (rows, columns))


def _parse_declared_range(metadata: dict[str, str], bands: int) -> ValueRange | None:
    """Parse Deepness metadata, which specify an input in [0, 1] with an optional standardization."""
    keys = ("standardization_mean", "standardization_std")
    if not any(key in metadata for key in keys):
        is_deepness = metadata.get("model_type", "").strip('"').lower() == "superresolution"
        return ValueRange.repeat(0, 1, bands) if is_deepness else None
    try:
        means, deviations = (
            np.broadcast_to(np.array(json.loads(metadata[key]), float), bands) for key in keys
        )
        if not (np.isfinite(means + deviations).all() and (deviations > 0).all()):
            raise ValueError
    except (KeyError, TypeError, ValueError) as error:
        raise RssrError(f"its metadata lack a valid {' and '.join(keys)} for each of its bands") from error
    return ValueRange(tuple((-means / deviations).tolist()), tuple(((1 - means) / deviations).tolist()))


def pack_ranges(input_range: ValueRange, data_range: ValueRange, bands: range) -> tuple[float, ...]:
    """Return the conditioning vector of the band group `bands`, as `SceneAnalysis.embeddings` stores it."""
    data_limits = (limits[band] for limits in data_range for band in bands)
    return (*input_range.minimum, *input_range.maximum, *data_limits)


def unpack_ranges(vector: tuple[float, ...], bands_per_pass: int) -> tuple[ValueRange, ValueRange]:
    """Return the network's input range and the band group's data range, from a result of `pack_ranges`."""
    network, data = vector[: 2 * bands_per_pass], vector[2 * bands_per_pass :]
    half = len(data) // 2
    return ValueRange(network[:bands_per_pass], network[bands_per_pass:]), ValueRange(
        data[:half], data[half:]
    )
