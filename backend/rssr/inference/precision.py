"""Select the precision of the network's convolutions. All other arithmetic is float32."""

from __future__ import annotations

from pathlib import Path

from rssr.core.raster_info import RasterInfo
from rssr.inference.bundle import DEFAULT_MODEL, load_bundle
from rssr.inference.model import ModelInfo
from rssr.inference.probe import find_float16_failure

_FASTEST_PRECISIONS = {"cpu": "int8", "cuda": "float16"}
# Below this size, int8 saves little. On a GPU, a diffusion model's large halo makes float16 pay as early.
_MIN_LARGE_RASTER_PX = 2**16
# Up to this size, float16 saves less time than its test takes.
_SMALL_GPU_RASTER_PX = 2**19


def choose_precision(
    name: str, device: str, pixel_count: int, is_stochastic: bool = False, model: str | Path = DEFAULT_MODEL
) -> str:
    """Return the precision that the convolutions will run in.

    int8 has kernels only on the CPU, so another device uses its own fastest precision. float16 becomes
    float32 on a GPU that computes it incorrectly.

    Args:
        name: One of PRECISIONS. "auto" is the device's fastest for a large raster, and otherwise float32.
        device: A result of `choose_device`.
        pixel_count: The size of the whole raster, so that a window equals its crop of the full output.
        is_stochastic: Whether the precision is for the base of a diffusion model.
        model: The bundle with which float16 is tested.
    """
    is_large = pixel_count > _SMALL_GPU_RASTER_PX
    if device == "cpu" or is_stochastic:
        is_large = pixel_count >= _MIN_LARGE_RASTER_PX
    if name == "int8" or (name == "auto" and is_large):
        name = _FASTEST_PRECISIONS.get(device, "float32")
    if name == "float16" and device != "cpu":
        bundle = load_bundle(model)
        return "float32" if find_float16_failure(bundle.base or bundle, device) else name
    return "float32" if name == "auto" else name


def choose_model_precision(info: ModelInfo, name: str, device: str, raster_info: RasterInfo) -> str:
    """Return the result of `choose_precision` if the model supports it, and otherwise the model's first."""
    if len(info.precisions) == 1:
        return info.precisions[0]
    precision = choose_precision(name, device, raster_info.extent.pixel_count, info.is_stochastic, info.path)
    return precision if precision in info.precisions else info.precisions[0]
