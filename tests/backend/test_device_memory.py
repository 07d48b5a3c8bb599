"""Fixed tile shapes and out-of-memory recovery, simulated on the CPU by wrapping the graphs."""

from unittest.mock import Mock

import numpy as np
import pytest

import rssr
from rssr.inference import choose_device, onnx_runtime
from rssr.inference.bundle import load_bundle

from ..rasters import make_test_image

HALO_PX = load_bundle("fast").manifest.halo_px


def limit_memory(monkeypatch, max_px):
    run_graph = onnx_runtime.OnnxModel.run

    def run_with_memory_limit(graph, inputs):
        if "tile" in inputs and inputs["tile"][0, 0].size > max_px:
            raise onnx_runtime.DeviceMemoryError("cuda ran out of memory")
        return run_graph(graph, inputs)

    monkeypatch.setattr(onnx_runtime.OnnxModel, "run", run_with_memory_limit)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tile_size_is_reduced_when_out_of_memory(monkeypatch, simulated_cuda, device):
    pixels = make_test_image(height=100, width=131)
    expected = rssr.upscale_array(pixels, device="cpu")
    limit_memory(monkeypatch, (2 * HALO_PX + 64) ** 2)
    assert np.abs(rssr.upscale_array(pixels, device=device).astype(int) - expected).max() <= 1


def test_gpu_tiles_have_one_shape(monkeypatch, simulated_cuda):
    pixels, shapes = make_test_image(height=100, width=131), set()
    expected = rssr.upscale_array(pixels, device="cpu")
    assert choose_device("cuda") == "cuda"  # Its test tile has another shape.
    run_graph = onnx_runtime.OnnxModel.run

    def record_shape(graph, inputs):
        shapes.update([inputs["tile"].shape] if "tile" in inputs else [])
        return run_graph(graph, inputs)

    monkeypatch.setattr(onnx_runtime.OnnxModel, "run", record_shape)
    result = rssr.upscale_array(pixels, device="cuda", tile=64, threads=1)
    assert np.abs(result.astype(int) - expected).max() <= 1
    assert len(shapes) == 1


@pytest.mark.parametrize(
    "message",
    [
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "vkCreateBuffer failed with VK_ERROR_OUT_OF_DEVICE_MEMORY",
        "Too many storage buffers in shader. Current: 37, Max is 16",
    ],
)
def test_allocation_failure_while_loading_is_a_memory_error(monkeypatch, message):
    monkeypatch.setattr("onnxruntime.InferenceSession", Mock(side_effect=RuntimeError(message)))
    with pytest.raises(onnx_runtime.DeviceMemoryError):
        onnx_runtime.OnnxModel(b"", {})


def test_out_of_memory_at_minimum_tile_size_raises(monkeypatch):
    limit_memory(monkeypatch, 0)
    with pytest.raises(rssr.RssrError, match="out of memory"):
        rssr.upscale_array(make_test_image())
