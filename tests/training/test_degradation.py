import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from rssr_training.data.degradation import Degradation, build_blur_kernel, degrade
from rssr_training.data.degradation_sampling import DegradationWeights, sample_degradation


def apply_degradation(image, scale=2, **settings):
    high_res = torch.tensor(image, dtype=torch.float32)
    return degrade(high_res, Degradation(**settings), scale, np.random.default_rng(0)).numpy()


@pytest.fixture
def noise_image():
    return np.random.default_rng(0).uniform(60, 200, (3, 72, 96))


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("blur_px", [(0, 0), (1.2, 1.2), (0.6, 3.0)])
def test_degrade_matches_scipy_blur_and_pillow_downsampling(noise_image, scale, blur_px):
    kernel = build_blur_kernel(Degradation(blur_px, 30))
    blurred = [ndimage.correlate(band, kernel, mode="reflect").astype(np.float32) for band in noise_image]
    size = (96 // scale, 72 // scale)
    expected = np.stack([Image.fromarray(band).resize(size, Image.Resampling.BICUBIC) for band in blurred])
    actual = apply_degradation(noise_image, scale, blur_px=blur_px, angle_deg=30, quantization_step=0)
    assert np.abs(actual - expected)[:, 2:-2, 2:-2].max() < 0.01


def test_blur_kernel_is_horizontal_at_angle_0_and_rotates_toward_increasing_rows():
    row, column = np.mgrid[-10:11, -10:11]
    horizontal, rotated = (build_blur_kernel(Degradation((2.0, 1.0), angle)) for angle in (0, 45))
    assert [(horizontal * column**2).sum(), (horizontal * row**2).sum()] == pytest.approx([4, 1], abs=1e-3)
    assert (rotated * row * column).sum() == pytest.approx(1.5, abs=1e-3)


def test_square_detector_averages_blocks_and_aliases(noise_image):
    blocks = noise_image.reshape(3, 18, 4, 24, 4).mean(axis=(2, 4))
    assert np.abs(apply_degradation(noise_image, 4, aliasing=1, quantization_step=0) - blocks).max() < 0.01
    stripes = np.broadcast_to(128 + 100 * np.sin(np.arange(96) * 2 * np.pi * 0.2), (1, 72, 96))
    assert (
        apply_degradation(stripes, 4, aliasing=1)[..., 2:-2].std()
        > 3 * apply_degradation(stripes, 4)[..., 2:-2].std()
    )


def test_noise_has_requested_std_and_is_quantized_and_clamped():
    noisy = apply_degradation(np.full((3, 128, 128), 128), noise_std=15)
    assert noisy.std() == pytest.approx(15, rel=0.03)
    assert np.array_equal(noisy, noisy.round())
    assert apply_degradation(np.full((1, 32, 32), 254), noise_std=15).max() == 255


@pytest.mark.parametrize("band_count", [1, 2, 3])
def test_lower_jpeg_quality_increases_error(noise_image, band_count):
    clean, high_quality, low_quality = (
        apply_degradation(noise_image[:band_count], jpeg_quality=quality) for quality in (None, 95, 50)
    )
    assert 0 < (high_quality - clean).std() < (low_quality - clean).std() < clean.std()


def test_sampled_degradations_cover_parameter_ranges_and_families():
    rng = np.random.default_rng(0)
    samples = [sample_degradation(DegradationWeights(), 4, rng) for _ in range(2000)]
    assert np.mean([d.blur_px == (0, 0) and not d.noise_std for d in samples]) > 0.15
    assert np.mean([d.aliasing > 0 for d in samples]) > 0.1
    assert 3.9 < max(max(d.blur_px) for d in samples) <= 4
    assert 24 < max(d.noise_std for d in samples) <= 25
    assert any(d.jpeg_quality for d in samples)
