"""Training batches and synthetic scenes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rssr_training.data.batches import DEGRADATION_PARAM_NAMES, BatchDataset, DataConfig
from rssr_training.data.degradation import Degradation, degrade
from rssr_training.data.degradation_sampling import DegradationWeights
from rssr_training.data.synthetic_scenes import SMOOTH_SCENES


def test_degradation_params_reproduce_low_res_from_high_res(images, monkeypatch):
    degradation = Degradation((0.8, 2.4), 30, quantization_step=0)
    monkeypatch.setattr("rssr_training.data.batches.sample_degradation", lambda *_: degradation)
    config = DataConfig(batch_size=1, scales=(2,), hard_negative_probability=0, uneven_contrast_probability=0)
    batch = BatchDataset(images, config, 0)[0]
    blur_px, anisotropy, shear = 2 * batch.degradation_params[0, :3].numpy()
    sigmas_px, axes = np.linalg.eigh([[blur_px + anisotropy, shear], [shear, blur_px - anisotropy]])
    angle_deg = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
    recovered = Degradation(tuple(sigmas_px), angle_deg, quantization_step=0)
    expected = degrade(batch.high_res[0].contiguous(), recovered, 2, np.random.default_rng(), None)
    torch.testing.assert_close(batch.low_res[0], expected, atol=1e-3, rtol=0)


def test_each_patch_matches_its_target_within_quantization(images):
    config = DataConfig(
        scales=(3,),
        band_counts=(4,),
        color_jitter_probability=0,
        jpeg_probability=0,
        hard_negative_probability=0,
        uneven_contrast_probability=0,
        degradations=DegradationWeights(clean=0, mild_blur=0, isotropic=1, sensor=0, anisotropic=0),
    )
    batch = BatchDataset(images, config, 0)[0]
    assert batch.high_res.shape == (8, 4, 144, 144)
    for low_res, high_res, degradation_params, band_scales in zip(*batch[:4], strict=True):
        sigma_px = 3 * degradation_params[DEGRADATION_PARAM_NAMES.index("blur_px")].item()
        degradation = Degradation((sigma_px, sigma_px), quantization_step=0)
        expected = degrade(high_res, degradation, 3, np.random.default_rng(), None)
        assert ((expected - low_res) * band_scales).abs().max() < 0.51  # gray levels


@pytest.mark.parametrize("scene_transform", SMOOTH_SCENES)
def test_smooth_scenes_lose_little_detail_when_downsampled(images, scene_transform):
    source = torch.tensor(images.images[0].pixels).float()

    def compute_round_trip_error(image):
        low_res = F.interpolate(image[None], scale_factor=0.5, mode="bicubic", antialias=True)
        restored = F.interpolate(low_res, scale_factor=2, mode="bicubic", antialias=True)[0]
        return float((restored - image).std() / image.std())

    scenes = [scene_transform(source, 2, np.random.default_rng(seed)) for seed in range(9)]
    assert (
        np.median([compute_round_trip_error(scene) for scene in scenes])
        < compute_round_trip_error(source) / 2
    )
