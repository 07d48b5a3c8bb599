"""Every kind of model on a real WebGPU adapter, against the CPU. `make test-webgpu` provides an adapter."""

import os
from functools import partial

import numpy as np
import pytest

import rssr
from rssr.inference import list_bundles, onnx_runtime

from ..rasters import make_test_image, make_urban_image
from .support import assert_pixels_close

pytestmark = pytest.mark.webgpu


@pytest.fixture(autouse=True)
def convolution_providers(monkeypatch):
    """Return the provider of each convolution in the sessions that are opened on WebGPU."""
    try:
        onnx_runtime.find_webgpu_device()
    except rssr.RssrError as error:
        if "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER" in os.environ:
            raise
        pytest.skip(str(error))
    runtime, providers = onnx_runtime.import_onnxruntime(), []
    create_session = runtime.InferenceSession

    def record_assignment(model, options, *arguments, **keywords):
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = create_session(model, options, *arguments, **keywords)
        if "WebGpuExecutionProvider" in session.get_providers():
            # Shared allocators make the bundled networks return zeros, but not the small external one.
            assert options.get_session_config_entry("session.use_env_allocators") == "0"
            for subgraph in session.get_provider_graph_assignment_info():
                providers.extend(subgraph.ep_name for node in subgraph.get_nodes() if "Conv" in node.op_type)
        return session

    monkeypatch.setattr(runtime, "InferenceSession", record_assignment)
    # The device's own test would add the default model's convolutions, and the time to compile them.
    monkeypatch.setattr("rssr.inference.devices._find_device_failure", lambda device: None)
    return providers


def assert_matches_cpu(pixels, convolution_providers, tile=None, **settings):
    upscale = partial(rssr.upscale_array, pixels, precision="float32", **settings)
    assert_pixels_close(upscale(device="webgpu", tile=tile), upscale(device="cpu"))
    assert set(convolution_providers) == {"WebGpuExecutionProvider"}


def test_external_model_matches_cpu(convolution_providers):
    from .test_external_models import UNIT_RANGE, write_onnx_model

    pixels = make_test_image(3, 40, 56, "float32")
    assert_matches_cpu(pixels, convolution_providers, tile=32, model=write_onnx_model(), **UNIT_RANGE)


@pytest.mark.parametrize(
    "model", [bundle.manifest.name for bundle in list_bundles() if not bundle.manifest.sampler]
)
def test_feed_forward_model_matches_cpu(convolution_providers, model):
    pixels = make_urban_image(side_px=48).astype(np.float32)[:, :32]
    assert_matches_cpu(pixels, convolution_providers, tile=32, model=model)


def test_stochastic_model_matches_cpu(convolution_providers, stochastic_model):
    pixels = make_urban_image(side_px=48).astype(np.float32)[:, :32, :32]
    settings = {"model": stochastic_model, "steps": 1}  # A software adapter needs minutes even so.
    first, second = (rssr.upscale_array(pixels, device="cpu", seed=seed, **settings) for seed in (0, 1))
    assert np.abs(first - second).max() > 0.01 * pixels.std()  # The sampler contributes to this scene.
    assert_matches_cpu(pixels, convolution_providers, **settings)


@pytest.mark.parametrize("ratio", [2, 4])
def test_fusion_matches_cpu(convolution_providers, ratio):
    from .test_fusion import make_grids, make_scene, make_source, read_whole

    guides, coarse, _ = make_scene(ratio)
    actual, expected = (
        read_whole(make_source(make_grids(guides, coarse, ratio), device=device, precision="float32"))
        for device in ("webgpu", "cpu")
    )
    assert_pixels_close(actual, expected)
    assert set(convolution_providers) == {"WebGpuExecutionProvider"}
