"""Inputs that mislead a network, or its one blur estimate: the local constraints must bound the harm."""

import json

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine
from rasterio.warp import Resampling, reproject

import rssr
from rssr.analysis.degradation import _compute_upsampling_weight, _estimate_degradation, analyze_scene
from rssr.core.nodata import sum_neighbors
from rssr.core.normalization import compute_band_normalization, normalize_bands
from rssr.core.resampling import cast_to_dtype, upsample_bicubic
from rssr.core.scene import SceneAnalysis
from rssr.inference.bundle import load_bundle

from ..rasters import make_urban_image, write_raster
from .support import assert_pixels_close, downsample_average, upsample_nearest, upscale_and_read

gaussian_filter = pytest.importorskip("scipy.ndimage").gaussian_filter
MODELS = ["fast", pytest.param("gdrnet", marks=pytest.mark.slow)]
UINT8 = np.dtype("uint8")


@pytest.fixture(scope="module")
def reference():
    """An urban scene with texture at every scale."""
    rng = np.random.default_rng(0)
    layers = [gaussian_filter(rng.normal(size=(256, 256)), sigma_px) for sigma_px in (1, 2, 4)]
    return make_urban_image(side_px=256) + 4 * sum(layer / layer.std() for layer in layers)


def simulate_sensor(reference, blur_px):
    return cast_to_dtype(downsample_average(gaussian_filter(reference, 2 * blur_px, axes=(1, 2))), UINT8)


def compute_gain_db(result, source, reference, region=np.s_[:, 8:-8, 8:-8]):
    baseline = upsample_bicubic(source, reference.shape[1] // source.shape[1])
    baseline_error, error = (np.square(image - reference)[region].mean() for image in (baseline, result))
    return 10 * np.log10(baseline_error / error)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("blur_px", [0.5, 0.8])
def test_sharp_inset_that_analysis_missed_does_not_ring(reference, blur_px, model, monkeypatch):
    source = simulate_sensor(reference, blur_px)
    analysis = analyze_scene(source[None], load_bundle(model), 2)
    monkeypatch.setattr("rssr.analysis.degradation.analyze_scene", lambda *arguments: analysis)
    source[:, :48, :48] = simulate_sensor(reference, 0)[:, :48, :48]
    result = rssr.upscale_array(source, model=model)
    assert compute_gain_db(result, source, reference, np.s_[:, 8:96, 8:96]) > -0.1
    assert compute_gain_db(result, source, reference, np.s_[:, 136:-8, 8:-8]) > 2


def test_constrained_result_does_not_depend_on_tiles_or_window(reference):
    source = np.tile(simulate_sensor(reference, 0.7), 2).clip(1)
    source[:, 50:70, 50:70] = simulate_sensor(reference, 0)[:, 50:70, 50:70].clip(1)
    source[:, 20:30, 120:140] = 0
    path = write_raster("in.tif", source, nodata=0)
    expected = upscale_and_read(path)
    assert_pixels_close(upscale_and_read(path, tile=64), expected)
    assert_pixels_close(upscale_and_read(path, window=(61, 25, 70, 40)), expected[:, 50:130, 122:262])


@pytest.mark.parametrize("model", MODELS)
def test_nodata_collar_neither_disables_deblurring_nor_adds_rim(reference, model):
    source = simulate_sensor(reference, 0.9).clip(1)
    radii_px = np.hypot(*np.mgrid[-64:64, -64:64])
    control, result = (
        rssr.upscale_array(pixels, model=model, nodata=0) for pixels in (source, source * (radii_px < 50))
    )
    center, rim = (np.s_[:, upsample_nearest(mask)] for mask in (radii_px < 44, abs(radii_px - 48) < 2))
    control_gain_db = compute_gain_db(control, source, reference, center)
    assert compute_gain_db(result, source, reference, center) > 0.6 * control_gain_db > 2
    assert compute_gain_db(result, source, reference, rim) > 0


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("resampling", [Resampling.bilinear, Resampling.cubic, Resampling.lanczos])
@pytest.mark.parametrize("zooms", [(2, 1), (1.6, 1.6)])
def test_reprojected_input_is_not_worse_than_bicubic(reference, zooms, resampling, model):
    grid = Affine.translation(20, 8) @ Affine.rotation(4) @ ~Affine.scale(*zooms)

    def warp_image(image, scale, resampling):
        warped = np.zeros((3, 104 * scale, 104 * scale), image.dtype)
        source, target = (
            Affine.scale(10, -10) @ step @ Affine.scale(1 / scale) for step in (Affine.identity(), grid)
        )
        crs = {"src_crs": "EPSG:32633", "dst_crs": "EPSG:32633"}
        reproject(image, warped, src_transform=source, dst_transform=target, resampling=resampling, **crs)
        return warped

    source = warp_image(simulate_sensor(reference, 0), 1, resampling)
    result = rssr.upscale_array(source, model=model)
    assert compute_gain_db(result, source, warp_image(reference, 2, Resampling.lanczos)) > -0.1


@pytest.mark.parametrize("blur_px", [0, 0.3])
def test_sharpened_input_is_not_worse_than_bicubic(reference, blur_px):
    low_res = simulate_sensor(reference, blur_px).astype(float)
    source = cast_to_dtype(low_res + 0.5 * (low_res - gaussian_filter(low_res, 1, axes=(1, 2))), UINT8)
    assert compute_gain_db(rssr.upscale_array(source), source, reference) > -0.1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("contrast", [-100, 60, 100])
def test_point_targets_keep_their_contrast(contrast, model):
    targets = np.s_[:, 8::16, 8::16]
    source = np.random.default_rng(0).normal(300, 10, (1, 96, 96)).astype("uint16")
    source[targets] = 300 + contrast
    actual, bicubic = (
        downsample_average(image)[targets].mean() - 300
        for image in (rssr.upscale_array(source, model=model), upsample_bicubic(source, 2))
    )
    assert actual / bicubic > 0.8


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("outlier", [20000, -9999])
def test_outlier_has_no_halo(outlier, model):
    source = np.random.default_rng(0).uniform(0.2, 0.4, (1, 96, 96)).astype("float32")
    source[0, 40, 50] = outlier
    result = rssr.upscale_array(source, model=model)
    is_adjacent = upsample_nearest(sum_neighbors(source == outlier))
    assert np.abs(result[~is_adjacent] - 0.3).max() < 1
    assert result[0, 80:82, 100:102].mean() / outlier > 0.5


@pytest.mark.parametrize("offset", [0, 1000])
def test_band_ratio_stays_near_source_range(reference, offset):
    is_water = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 5) > 0
    land = np.stack([4 * reference[0], 3000 + 4 * reference[1]])
    reflectance = downsample_average(
        gaussian_filter(np.where(is_water, [[[300]], [[100]]], land), 0.6, axes=(1, 2))
    ).round()

    def set_offsets(dataset):
        dataset.scales, dataset.offsets = (1e-4,) * 2, (-1e-4 * offset,) * 2

    path = write_raster("in.tif", (reflectance + offset).astype("uint16"), on_open=set_offsets)
    red, near_infrared = upscale_and_read(path, scale=4) - float(offset)
    assert min(red.min(), near_infrared.min()) > 0
    assert ((near_infrared - red) / (near_infrared + red)).min() > -0.7


def test_positive_radar_intensity_stays_positive(reference):
    speckle = np.random.default_rng(0).exponential(size=(1, 64, 64))
    source = (np.exp(reference[:1, :64, :64] / 20) * speckle).astype("float32")
    assert rssr.upscale_array(source, scale=4).min() > 0


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_terraces_of_rounded_terrain_are_not_sharpened(dtype, model):
    terrain = 500 + 150 * gaussian_filter(np.random.default_rng(0).normal(size=(1, 256, 256)), (0, 14, 14))
    source = downsample_average(terrain, 4).round().astype(dtype)
    assert compute_gain_db(rssr.upscale_array(source, scale=4, model=model), source, terrain) > -0.1


def test_analysis_round_trips_through_json(reference):
    analysis = analyze_scene(simulate_sensor(reference, 0.7)[None], load_bundle("fast"), 2)
    assert analysis.detail_limits[0] is not None
    assert SceneAnalysis.from_json(json.loads(json.dumps(analysis.to_json()))) == analysis


def test_diffusion_adds_no_roughness_to_terrain():
    frequencies = np.hypot(np.fft.fftfreq(64)[:, None], np.fft.rfftfreq(64)) + 0.01
    spectrum = np.fft.rfft2(np.random.default_rng(0).normal(size=(1, 64, 64))) / frequencies**1.9
    terrain = (1000 + np.fft.irfft2(spectrum)).astype("float32")
    actual, expected = (rssr.upscale_array(terrain, model=model) for model in ("diffusion", "gdrnet"))
    assert_pixels_close(actual, expected, std=np.diff(terrain).std())


@pytest.mark.slow
def test_diffusion_adds_texture_to_land_but_not_to_water(reference):
    source = downsample_average(reference)[:, :64, :64].astype("float32")
    source[:, 32:] = np.random.default_rng(0).normal(40, 0.5, (3, 32, 64))
    textured, smooth = (rssr.upscale_array(source, model=model) for model in ("diffusion", "gdrnet"))
    assert np.std((textured - smooth)[:, :56]) > 0.2
    assert np.abs(textured - smooth)[:, 100:].max() < 0.01


def test_rows_of_objects_are_not_taken_for_upsampling(reference, monkeypatch):
    source = simulate_sensor(reference, 0.6).astype(np.float32)
    source += 15 * np.sin(np.arange(source.shape[2]) * 2 * np.pi * 0.375)
    monkeypatch.setattr("rssr.analysis.degradation.detect_source_rates", lambda images: (0.375, 1.0))
    monkeypatch.setattr("rssr.analysis.degradation.measure_source_sharpness", lambda images, rate: 0.0)
    assert _compute_upsampling_weight(source[None] - source.mean()) == 1


@pytest.mark.parametrize("name", ["mediumresidential76", "parkinglot76", "parkinglot79"])
def test_grid_of_houses_or_cars_is_not_taken_for_upsampling(shared_data, name):
    image = np.asarray(Image.open(shared_data / f"data/val/ucmerced/{name}.png"), np.float32)[:255, :255]
    source = gaussian_filter(image.transpose(2, 0, 1), 2.4, axes=(1, 2))[:, 1::3, 1::3].round()
    patches = np.stack([source[:, top : top + 64, left : left + 64] for top in (0, 21) for left in (0, 21)])
    assert analyze_scene(patches, load_bundle("fast"), 3).blend_weights == (1,)


def test_estimate_does_not_describe_a_sharper_patch(reference):
    """The detail limit is measured on the described patches, so a sampled inset must not be among them."""
    soft, sharp = (simulate_sensor(reference, blur_px)[:, :64, :64] for blur_px in (0.9, 0.55))
    patches = np.stack([*[soft] * 23, sharp])
    images = np.pad(
        normalize_bands(patches, *compute_band_normalization(patches)), [(0, 0), (0, 1), (0, 0), (0, 0)]
    )
    _, is_described = _estimate_degradation(images, load_bundle("fast"), 2)
    assert is_described.tolist() == [True] * 23 + [False]
