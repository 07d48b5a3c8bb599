"""The degradations of real products, and their use in batches and validation."""

from dataclasses import fields

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rssr.errors import RssrError
from rssr_training.data.batches import DEGRADATION_PARAM_NAMES, BatchDataset, DataConfig
from rssr_training.data.dataset import split_replicated_bands
from rssr_training.data.products import PRODUCT_FAMILIES, ProductProbabilities
from rssr_training.data.resampling import apply_gaussian_blur
from rssr_training.engine.factory import load_network, load_pretrained
from rssr_training.engine.validation import Validation


def make_smooth_texture(size_px):
    noise = torch.randn(3, size_px, size_px, generator=torch.Generator().manual_seed(0))
    texture = apply_gaussian_blur(noise, 4)
    return 120 + 30 * texture / texture.std()


def sample_batch(images, band_count, **probabilities):
    products = ProductProbabilities(**probabilities)
    config = DataConfig(batch_size=12, scales=(2,), band_counts=(band_count,), products=products)
    return BatchDataset(images, config, 0)[0]


def get_param(batch, name):
    return batch.degradation_params[:, DEGRADATION_PARAM_NAMES.index(name)]


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", ["orthorectified", "reprojected", "sharpened"])
def test_input_is_registered_with_its_target(name, scale):
    """A shift of one target pixel in any direction must fit worse than no shift."""
    high_res, rng = make_smooth_texture(32 * scale), np.random.default_rng(0)
    pairs = [PRODUCT_FAMILIES[name](high_res, scale, rng) for _ in range(6)]
    errors = {}
    for shift in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]:
        differences = (
            F.avg_pool2d(pair.high_res.roll(shift, (1, 2)), scale) - pair.low_res for pair in pairs
        )
        errors[shift] = sum(difference[:, 4:-4, 4:-4].square().mean() for difference in differences)
    assert min(errors, key=errors.get) == (0, 0)


def test_reprojection_labels_blur_along_the_oversampled_axis():
    high_res, rng = (
        torch.randn(1, 96, 96, generator=torch.Generator().manual_seed(0)),
        np.random.default_rng(0),
    )
    pairs = [PRODUCT_FAMILIES["reprojected"](120 + 40 * high_res, 2, rng) for _ in range(60)]
    labeled = [np.log(np.divide(*(np.diag(pair.degradation.covariance) + 0.05))) for pair in pairs]
    measured = [(pair.low_res.diff(dim=1).std() / pair.low_res.diff(dim=2).std()).log() for pair in pairs]
    assert np.corrcoef(labeled, measured)[0, 1] > 0.8


def test_sharpening_is_labeled_as_negative_blur(images):
    assert get_param(sample_batch(images, 3, sharpened=1), "blur_px").min() < -0.05


def test_integer_dem_has_terraces_only_in_its_input(images):
    batch = sample_batch(images, 1, integer_dem=0.1)
    assert (batch.low_res.diff() == 0).float().mean() > 0.3
    assert (batch.high_res.diff() == 0).float().mean() < 0.05
    assert get_param(batch, "smooth").all()


def test_point_targets_remain_in_the_target():
    flat, rng = torch.full((1, 96, 96), 100.0), np.random.default_rng(0)
    pairs = [PRODUCT_FAMILIES["point_targets"](flat, 2, rng) for _ in range(8)]
    for pair in pairs:
        assert pair.high_res.max() - pair.high_res.min() > 3 * pair.degradation.noise_std


@pytest.mark.parametrize("band_count", [1, 2, 3, 4])
def test_every_family_gives_finite_batches(images, band_count):
    batch = sample_batch(images, band_count, **dict.fromkeys(PRODUCT_FAMILIES, 0.047))
    assert batch.low_res.shape == (12, band_count, 48, 48)
    assert all(tensor.isfinite().all() for tensor in batch)


def test_each_family_has_a_setting():
    assert [field.name for field in fields(ProductProbabilities)] == list(PRODUCT_FAMILIES)


def test_probabilities_above_one_are_rejected():
    with pytest.raises(RssrError, match="sum to at most 1"):
        ProductProbabilities(reprojected=0.5, integer_dem=0.06)


def test_validation_scores_product_presets(images):
    gains_db = Validation(images.images[:2], ["x2 orthorectified"]).compute_gains_db(
        load_network(load_pretrained("fast"))
    )
    assert gains_db["x2 orthorectified"] > 0.5


@pytest.mark.parametrize("offset_px", [0, 1])
def test_replicated_bands_return_to_their_native_resolution(offset_px):
    rng = np.random.default_rng(0)
    fine, coarse = rng.integers(0, 9999, (4, 40, 40)), rng.integers(0, 9999, (6, 20, 20))
    stack = np.concatenate([fine, coarse.repeat(2, 1).repeat(2, 2)])[:, offset_px:]
    fine_group, coarse_group = split_replicated_bands(stack)
    np.testing.assert_array_equal(fine_group, fine[:, offset_px:])
    np.testing.assert_array_equal(coarse_group, coarse[:, offset_px:])
    assert len(split_replicated_bands(fine)) == 1
