"""Detection of interpolated imagery, as distinct from blur, JPEG artifacts and periodic patterns."""

import io

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine

from rssr.analysis.upsampling_detection import detect_source_rates

gaussian_filter = pytest.importorskip("scipy.ndimage").gaussian_filter


def make_texture(side_px, blur_px=0.7, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(side_px, side_px)), blur_px)
    return Image.fromarray((128 + 30 * field / field.std()).clip(0, 255).astype(np.uint8))


def is_upsampled(patches):
    return max(detect_source_rates(patches)) < 1


def stack_patch(*bands):
    return np.stack([np.asarray(band, np.float32)[-64:, -64:] - 128 for band in bands])[None]


@pytest.mark.parametrize("kernel", ["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("factor", [2, 2.3, 3, 4])
def test_upsampling_is_detected_for_each_kernel(kernel, factor):
    assert is_upsampled(
        stack_patch(make_texture(60).resize([int(60 * factor)] * 2, Image.Resampling[kernel]))
    )


@pytest.mark.parametrize("side_px", [80, 90, 96])
def test_small_upsampling_factor_is_detected(side_px):
    assert is_upsampled(stack_patch(make_texture(60).resize((side_px, side_px))))


@pytest.mark.parametrize("blur_px", [0, 0.7, 1.1, 1.5])
@pytest.mark.parametrize("quality", [30, 70, 100])
def test_blur_and_jpeg_are_not_detected_as_upsampling(blur_px, quality):
    file = io.BytesIO()
    make_texture(64, blur_px).save(file, "JPEG", quality=quality)
    assert not is_upsampled(stack_patch(Image.open(file)))


@pytest.mark.parametrize("period_px", [3, 4, 6, 8])
def test_periodic_pattern_is_not_detected_as_upsampling(period_px):
    rows = np.sin(2 * np.pi * np.arange(64) / period_px)
    assert not is_upsampled(stack_patch(np.asarray(make_texture(64)) + 40 * np.outer(rows + 1, rows + 1)))


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("side_px", [3, 8, 25])
def test_isolated_object_is_not_detected_as_upsampling(side_px, noise):
    background = np.random.default_rng(0).normal(128, noise, (64, 64))
    background[30 : 30 + side_px, 20 : 20 + side_px] = 250
    assert not is_upsampled(stack_patch(gaussian_filter(background, 0.5)))


def test_group_with_one_native_resolution_band_is_not_upsampled():
    upsampled_band, constant_band = make_texture(32).resize((64, 64)), np.full((64, 64), 128)
    assert is_upsampled(stack_patch(upsampled_band, constant_band))
    assert not is_upsampled(stack_patch(upsampled_band, make_texture(64)))


@pytest.mark.parametrize("angle_deg", [0, 3, 10])
@pytest.mark.parametrize("factors", [(2, 1), (1, 1.5), (1.7, 1.7)])
def test_rate_of_each_axis_is_detected_on_rotated_grid(factors, angle_deg):
    matrix = Affine.translation(60, 40) @ Affine.rotation(angle_deg) @ ~Affine.scale(*factors)
    bilinear = Image.Resampling.BILINEAR
    warped = make_texture(160).transform((64, 64), Image.Transform.AFFINE, matrix[:6], bilinear)
    assert detect_source_rates(stack_patch(warped)) == pytest.approx(
        np.reciprocal(factors, dtype=float), abs=0.2
    )
