"""Scenes whose statistics resemble blur or noise. Each is downsampled, upscaled and compared with bicubic."""

import numpy as np
import pytest
from PIL import Image

import rssr
from rssr.analysis.degradation import analyze_scene
from rssr.inference.bundle import list_bundles, load_bundle

from ..rasters import make_urban_image, read_pixels, write_raster
from .support import upscale_and_read

pytestmark = pytest.mark.quality
SIDE_PX = 192


def resize_bicubic(image, rows, columns):
    bands = (Image.fromarray(band.astype(np.float32)) for band in image)
    return np.stack([band.resize((columns, rows), Image.Resampling.BICUBIC) for band in bands])


def apply_gaussian_blur(image, width_px):
    cycles = np.hypot(np.fft.fftfreq(image.shape[1])[:, None], np.fft.rfftfreq(image.shape[2]))
    return np.fft.irfft2(np.fft.rfft2(image) * np.exp(-2 * (np.pi * width_px * cycles) ** 2))


def cast_to_dtype(image, dtype):
    if np.dtype(dtype).kind == "f":
        return image.astype(dtype)
    return image.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def make_coastal_scene(urban_image, rng):
    water = rng.normal(40, 1, (3, 2 * SIDE_PX, 2 * SIDE_PX))
    water[:, :96, :96] = urban_image[:, :96, :96]
    return cast_to_dtype(water, np.uint8)


def make_cloudy_scene(urban_image, rng):
    cover = apply_gaussian_blur(rng.normal(size=urban_image[:1].shape), 16)
    cover = (1.5 * cover / cover.std() + 1.5).clip(0, 1)
    return cast_to_dtype(urban_image * (1 - cover) + 250 * cover, np.uint8)


def make_saturated_scene(urban_image, rng):
    image = cast_to_dtype(8 * urban_image, np.uint16)
    image[:, rng.integers(0, SIDE_PX, 8), rng.integers(0, SIDE_PX, 8)] = 65535
    return image


def make_speckled_scene(urban_image, rng):
    return cast_to_dtype(
        urban_image[:1] ** 2 / 100 * np.sqrt(rng.exponential(size=urban_image[:1].shape)), np.float32
    )


def make_sinusoidal_dem(urban_image, rng):
    row, column = np.mgrid[:SIDE_PX, :SIDE_PX]
    return cast_to_dtype(500 + 80 * np.sin(column / 17) * np.cos(row / 23) + 0.3 * column, np.float32)[None]


def make_smooth_dem(urban_image, rng):
    return cast_to_dtype(
        1000 + 3000 * apply_gaussian_blur(rng.normal(size=urban_image[:1].shape), 5), np.float32
    )


def make_integer_dem(urban_image, rng):
    return cast_to_dtype(make_smooth_dem(urban_image, rng), np.int16)


def make_oversharpened_scene(urban_image, rng):
    return cast_to_dtype(urban_image + 1.5 * (urban_image - apply_gaussian_blur(urban_image, 1.5)), np.uint8)


def make_mixed_blur_mosaic(urban_image, rng):
    blurred = apply_gaussian_blur(urban_image, 2)
    return cast_to_dtype(np.block([[urban_image, blurred], [blurred[..., ::-1], blurred[:, ::-1]]]), np.uint8)


SCENE_FACTORIES = [
    make_coastal_scene,
    make_cloudy_scene,
    make_saturated_scene,
    make_speckled_scene,
    make_sinusoidal_dem,
    make_smooth_dem,
    make_integer_dem,
    make_oversharpened_scene,
    make_mixed_blur_mosaic,
]
DETERMINISTIC_MODELS = [bundle.manifest.name for bundle in list_bundles() if not bundle.manifest.sampler]


@pytest.fixture(scope="module")
def urban_image():
    return make_urban_image().astype(float)


def compute_gain_db(reference, low_res, scale, model):
    results = (
        cast_to_dtype(resize_bicubic(low_res, *reference.shape[1:]), reference.dtype),
        rssr.upscale_array(low_res, scale=scale, model=model),
    )
    inner = np.s_[:, 2 * scale : -2 * scale, 2 * scale : -2 * scale]
    bicubic, restored = (np.mean(np.square(result - reference.astype(float))[inner]) for result in results)
    return 10 * np.log10(bicubic / restored)


def downsample_bicubic(image, scale):
    return cast_to_dtype(resize_bicubic(image, image.shape[1] // scale, image.shape[2] // scale), image.dtype)


@pytest.mark.parametrize("model", DETERMINISTIC_MODELS)
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("make_scene", SCENE_FACTORIES)
def test_difficult_scene_is_not_worse_than_bicubic(urban_image, make_scene, scale, model):
    reference = make_scene(urban_image, np.random.default_rng(0))
    assert compute_gain_db(reference, downsample_bicubic(reference, scale), scale, model) > -0.1


@pytest.mark.parametrize("model", DETERMINISTIC_MODELS)
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_upsampled_input_is_not_worse_than_bicubic(urban_image, factor, scale, model):
    """The reference is either the original image or the same interpolation at the output size."""
    side_px = SIDE_PX // (scale * factor) * scale * factor
    unblurred = cast_to_dtype(urban_image[:, :side_px, :side_px], np.uint8)
    small = downsample_bicubic(unblurred, scale * factor)
    low_res, blurred = (
        cast_to_dtype(resize_bicubic(small, side, side), np.uint8) for side in (side_px // scale, side_px)
    )
    assert compute_gain_db(unblurred, low_res, scale, model) > -0.1
    assert compute_gain_db(blurred, low_res, scale, model) > -0.1


@pytest.mark.parametrize("scale", [2, 3])
@pytest.mark.parametrize("factor", [1.5, 2.5, 3, 4])
def test_upsampled_texture_is_not_worse_than_bicubic(factor, scale):
    spots = apply_gaussian_blur(np.random.default_rng(0).random((1, 60, 60)) < 0.06, 0.9)
    texture = np.array([200, 180, 150])[:, None, None] - 130 * (8 * spots).clip(0, 1)
    reference = cast_to_dtype(resize_bicubic(texture, *[int(60 * factor * scale)] * 2), np.uint8)
    assert compute_gain_db(reference, downsample_bicubic(reference, scale), scale, "fast") > -0.1


@pytest.mark.parametrize("model", [bundle.manifest.name for bundle in list_bundles()])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_constant_and_linear_regions_gain_no_texture(urban_image, model, precision):
    image = resize_bicubic(urban_image, 64, 64).repeat(3, axis=2)
    image[:, :, 48:] = 100 + 0.1 * np.arange(64)[:, None] * np.array([0, 1, -1])[:, None, None]
    result = rssr.upscale_array(image, scale=4, model=model, precision=precision)
    bicubic = resize_bicubic(image, 256, 768)
    assert np.abs(result - bicubic)[:, 96:-96, 400:].max() < 0.01


def test_blur_estimate_follows_sharpest_patch(urban_image):
    unblurred, blurred = (
        resize_bicubic(urban_image, 64, 64),
        resize_bicubic(apply_gaussian_blur(urban_image, 2.4), 64, 64),
    )
    blur_px = {
        name: analyze_scene(cast_to_dtype(np.stack(patches), np.uint8), load_bundle("fast"), 3).blur_px
        for name, patches in {"soft": [blurred] * 8, "mosaic": [unblurred] + [blurred] * 7}.items()
    }
    assert blur_px["soft"] == pytest.approx(0.8, abs=0.15)
    assert blur_px["mosaic"] < 0.25


def test_smooth_dem_is_interpolated_with_warning_unless_sharpness_is_raised(urban_image):
    source, messages = write_raster("dem.tif", make_sinusoidal_dem(urban_image, None)), []
    bicubic = upscale_and_read(source, on_message=messages.append)
    assert (
        np.abs(bicubic - resize_bicubic(read_pixels(source), 2 * SIDE_PX, 2 * SIDE_PX))[:, 4:-4, 4:-4].max()
        < 1e-3
    )
    assert "interpolating only" in messages.pop()
    assert not np.array_equal(
        upscale_and_read(source, "sharpened.tif", sharpness=0.5, on_message=messages.append), bicubic
    )
    assert not messages
