"""Selection of float32, float16 or int8, and the accuracy of each."""

import numpy as np
import pytest
import rasterio

import rssr
from rssr.inference.precision import choose_precision
from rssr.pipeline.device_choice import describe_devices

from ..rasters import make_test_image, write_raster


@pytest.mark.parametrize(
    ("device", "pixel_count", "expected"),
    [
        ("cpu", 2**16 - 1, "float32"),
        ("cpu", 2**16, "int8"),
        ("cuda", 2**19, "float32"),
        ("cuda", 2**20, "float16"),
        ("dml", 2**20, "float32"),
        ("webgpu", 2**20, "float32"),
    ],
)
def test_auto_precision_is_reduced_only_for_large_rasters(simulated_cuda, device, pixel_count, expected):
    assert choose_precision("auto", device, pixel_count) == expected


@pytest.mark.slow
def test_stochastic_model_at_int8_is_independent_of_tile_size():
    pixels, settings = make_test_image(3, 40, 70, "float32"), {"model": "diffusion", "steps": 1}
    exact = rssr.upscale_array(pixels, precision="float32", **settings)
    untiled, tiled = (rssr.upscale_array(pixels, precision="int8", tile=px, **settings) for px in (256, 48))
    assert 0 < (untiled - exact).std() < 1
    np.testing.assert_allclose(tiled, untiled, atol=0.01)
    assert choose_precision("auto", "cpu", 2**18, is_stochastic=True) == "int8"


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_reduced_precision_is_close_to_float32_without_banding(precision):
    pixels = make_test_image(dtype="uint16", low=1000, high=9000)
    exact, reduced = (rssr.upscale_array(pixels, precision=name) for name in ("float32", precision))
    assert 0 < np.std(reduced - exact.astype(float)) < 0.02 * pixels.std()
    assert len(np.unique(reduced)) > 0.95 * len(np.unique(exact))


@pytest.mark.parametrize("faulty_value", [0.0, np.nan])
def test_faulty_float16_falls_back_to_float32_and_is_reported(simulated_cuda, faulty_value):
    simulated_cuda["float16"] = lambda output: np.full_like(output, faulty_value)
    pixels = make_test_image()
    rssr.upscale(write_raster("source.tif", pixels), "result.tif", precision="float16", device="cuda")
    with rasterio.open("result.tif") as result:
        assert result.tags()["RSSR_PRECISION"] == "float32"
        assert np.array_equal(result.read(), rssr.upscale_array(pixels, precision="float32", device="cpu"))
    assert "float16 does not work" in describe_devices()["problems"][-1]


@pytest.mark.parametrize("model", ["fast", pytest.param("diffusion", marks=pytest.mark.slow)])
def test_int8_becomes_float16_on_cuda(simulated_cuda, model):
    assert choose_precision("int8", "cuda", 1, model=model) == "float16"
