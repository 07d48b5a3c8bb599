"""The contract that every bundled model satisfies."""

from functools import partial

import numpy as np
import pytest
import rasterio
from PIL import Image

import rssr
from rssr.inference import DEFAULT_MODEL, list_bundles

from ..rasters import make_test_image, read_pixels, write_raster
from .support import (
    assert_downsamples_to,
    assert_pixels_close,
    downsample_average,
    list_file_names,
    upsample_nearest,
    upscale_and_read,
)

BUNDLES = list_bundles()


def make_model_param(bundle, *values):
    """Return the test parameters for `bundle`, marked slow unless it is the default model."""
    name = bundle.manifest.name
    return pytest.param(name, *values, marks=() if name == DEFAULT_MODEL else pytest.mark.slow)


parametrize_model = pytest.mark.parametrize("model", [make_model_param(bundle) for bundle in BUNDLES])
parametrize_model_and_scale = pytest.mark.parametrize(
    ("model", "scale"),
    [make_model_param(bundle, scale) for bundle in BUNDLES for scale in bundle.manifest.scales],
)


def resize_bicubic(pixels, factor):
    size = round(pixels.shape[2] * factor), round(pixels.shape[1] * factor)
    return np.stack([Image.fromarray(band).resize(size, Image.Resampling.BICUBIC) for band in pixels])


@pytest.mark.quality
@parametrize_model_and_scale
def test_psnr_exceeds_bicubic(model, scale):
    reference = make_test_image(3, 192, 192, "float32")
    low_res = resize_bicubic(reference, 1 / scale)
    error = (rssr.upscale_array(low_res, model=model, scale=scale) - reference).std()
    assert 20 * np.log10((resize_bicubic(low_res, scale) - reference).std() / error) > 0.3


@parametrize_model_and_scale
def test_centroid_of_gaussian_spot_is_preserved(model, scale):
    rows, columns = np.indices((41, 41)) - 20
    pixels = (100 + 900 * np.exp(-(rows**2 + columns**2) / 4)).astype("float32")
    spot = np.maximum(rssr.upscale_array(pixels, model=model, scale=scale) - 200, 0)
    center = [np.average(axis + 0.5, weights=spot) / scale for axis in np.indices(spot.shape)]
    assert center == pytest.approx([20.5, 20.5], abs=0.05)


@parametrize_model
@pytest.mark.parametrize("settings", [{"precision": "float32"}, {"precision": "int8"}, {"sharpness": 0.5}])
def test_output_is_independent_of_tile_size_and_window(model, settings):
    upscale = partial(upscale_and_read, "in.tif", model=model, **settings)
    write_raster("in.tif", make_test_image(3, 70, 90, "uint16", 500, 9000))
    full_output = upscale()
    assert_pixels_close(upscale(tile=48), full_output)
    assert_pixels_close(upscale(window=(37, 21, 30, 45)), full_output[:, 42:132, 74:134], full_output.std())


@parametrize_model
def test_output_is_equivariant_to_gain_and_offset(model):
    pixels = make_test_image(dtype="float64", low=100)
    gains, offsets = np.array([1e-4, 1, 300])[:, None, None], np.array([0.5, 7, 1e6])[:, None, None]
    converted = rssr.upscale_array(pixels * gains + offsets, model=model)
    assert_pixels_close((converted - offsets) / gains, rssr.upscale_array(pixels, model=model))


@parametrize_model
@pytest.mark.parametrize(("dtype", "constant"), [("uint8", 255), ("float32", 0.1)])
def test_constant_band_stays_constant(model, dtype, constant):
    pixels = np.ma.masked_array(make_test_image(2, 30, 30, dtype))
    pixels[1] = constant
    pixels[:, 5:9, 5:9] = np.ma.masked
    assert set(rssr.upscale_array(pixels, model=model)[1].compressed()) == {np.dtype(dtype).type(constant)}


@parametrize_model
@pytest.mark.parametrize("band_count", [1, 2, 4, 6])
def test_band_means_are_preserved_for_any_band_count(model, band_count):
    pixels = make_test_image(band_count, 32, 40, "uint16", 1000, 5000)
    result = rssr.upscale_array(pixels, model=model)
    assert_downsamples_to(result, pixels)
    np.testing.assert_allclose(result.mean((1, 2)), pixels.mean((1, 2)), atol=0.001 * 4000)


@parametrize_model
def test_block_ndvi_is_preserved(model):
    pixels = np.concatenate([make_test_image(1, 64, 64, "uint16", 200, 2500, seed) for seed in (1, 2)])

    def compute_ndvi(red, infrared):
        return (infrared - red) / (infrared + red)

    result = rssr.upscale_array(pixels, model=model)
    assert (
        np.abs(
            compute_ndvi(*downsample_average(result, 16)) - compute_ndvi(*downsample_average(pixels, 8))
        ).mean()
        < 0.01
    )


@parametrize_model
def test_gradient_magnitude_increases_with_sharpness(model):
    pixels = resize_bicubic(make_test_image(3, 96, 96, "float32"), 1 / 2)
    results = [rssr.upscale_array(pixels, model=model, sharpness=sharpness) for sharpness in (-1, 0, 1)]
    min_gradient, default_gradient, max_gradient = (np.diff(result).std() for result in results)
    assert min_gradient < default_gradient < max_gradient


def test_seed_determines_the_sample(stochastic_model):
    generate_sample = partial(
        rssr.upscale_array, make_test_image(3, 24, 24, "float32"), model=stochastic_model
    )
    np.testing.assert_array_equal(generate_sample(seed=5), generate_sample(seed=5))
    assert not np.array_equal(generate_sample(seed=5), generate_sample(seed=6))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tif", ".vrt"])
def test_uncertainty_raster_has_source_units_and_output_grid(stochastic_model, suffix):
    pixels = make_test_image(2, 24, 30, "uint16")
    pixels[0, :4] = 0
    sampling = {"model": stochastic_model, "samples": 2}
    rssr.upscale(
        write_raster("in.tif", pixels, nodata=0), f"out{suffix}", uncertainty=f"std{suffix}", **sampling
    )
    std, scaled_std = read_pixels(f"std{suffix}"), np.empty((2, 48, 60), "float32")
    rssr.upscale_array(pixels * 10, nodata=0, uncertainty=scaled_std, **sampling)
    assert std.dtype == "float32"
    np.testing.assert_array_equal(np.isnan(std), upsample_nearest(pixels == 0))
    assert np.nanmean(std) > 0
    np.testing.assert_allclose(scaled_std / 10, std, atol=0.02 * np.nanmax(std))
    with rasterio.open(f"out{suffix}") as output, rasterio.open(f"std{suffix}") as uncertainty_dataset:
        assert (uncertainty_dataset.transform, uncertainty_dataset.crs) == (output.transform, output.crs)


def test_interrupted_run_writes_neither_output_nor_uncertainty(stochastic_model):
    def raise_interrupt(fraction):
        raise KeyboardInterrupt

    write_raster("in.tif", make_test_image(1, 24, 24))
    with pytest.raises(KeyboardInterrupt):
        rssr.upscale(
            "in.tif",
            "a.tif",
            model=stochastic_model,
            samples=2,
            uncertainty="b.tif",
            on_progress=raise_interrupt,
        )
    assert list_file_names() == ["in.tif"]
