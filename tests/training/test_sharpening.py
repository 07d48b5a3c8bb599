"""The sparsity features, the estimator that reads them, and the loss that penalizes harm."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rssr_training.data.batches import BatchDataset, DataConfig
from rssr_training.data.products import generate_mosaic
from rssr_training.data.resampling import apply_gaussian_blur
from rssr_training.losses.pixel import compute_pixel_losses
from rssr_training.networks.base import pad_bands
from rssr_training.networks.sharpening import SharpeningEstimator
from rssr_training.networks.sparsity import Sparsity


def make_fields(seed):
    """Return a softly imaged pattern of constant cells, of shape (1, 48, 48)."""
    values = torch.randn(1, 1, 5, 5, generator=torch.Generator().manual_seed(seed))
    return apply_gaussian_blur(F.interpolate(values, 48)[0], 0.4 + 0.1 * (seed % 4))


def test_sparsity_ignores_gain_offset_and_flips():
    patches = pad_bands(make_fields(0)[None])[None]
    changed = pad_bands((3 * make_fields(0) + 1).flip(-1)[None])[None]
    # Flipping moves the grid of the local windows, so 2 of the 6 statistics may change.
    expected, actual = (Sparsity()(x).view(-1, 6)[:, [0, 1, 2, 5]] for x in (patches, changed))
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def test_estimator_recovers_the_amount_of_an_unsharp_mask():
    torch.manual_seed(0)
    amounts, images = 1.5 * torch.rand(360), torch.stack([make_fields(seed) for seed in range(360)])
    images += amounts[:, None, None, None] * (images - apply_gaussian_blur(images[:, 0], 1.2)[:, None])
    estimator = SharpeningEstimator(spectrum_size=0, output_size=1)
    features = estimator.compute_features(pad_bands(images)[:, None], torch.zeros(360, 0), torch.tensor(2.0))
    estimator.fit(features[:320], amounts[:320], torch.zeros(320, 6), torch.Generator().manual_seed(0))
    predicted = estimator.regressor((features[320:] - estimator.feature_means) / estimator.feature_stds)
    assert np.corrcoef(predicted[:, 0], amounts[320:])[0, 1] > 0.9


def test_patch_is_a_window_of_its_context(images):
    config = DataConfig(batch_size=2, encoder_only_batch_size=1, patch_px=32, context_px=96, scales=(2,))
    batch = BatchDataset(images, config, 0)[0]
    assert (batch.encoder_input.shape, batch.high_res.shape) == ((3, 3, 48, 48), (2, 3, 64, 64))
    windows = batch.context.unfold(2, 32, 1).unfold(3, 32, 1)
    assert (windows == batch.low_res[:, :, None, None]).all((1, 4, 5)).any((1, 2)).all()
    errors = [(F.avg_pool2d(batch.high_res.roll(shift, 3), 2) - batch.low_res).std() for shift in (-2, 0, 2)]
    assert np.argmin(errors) == 1


def test_mosaic_is_labeled_with_its_sharper_part():
    high_res = 120 + 40 * torch.randn(1, 96, 96, generator=torch.Generator().manual_seed(0))
    pairs = [generate_mosaic(high_res, 2, np.random.default_rng(seed)) for seed in range(30)]
    contrasts = [F.avg_pool2d((pair.low_res - 120).square(), 8, 2).sqrt() for pair in pairs]
    labels = [np.mean(pair.degradation.blur_px) for pair in pairs]
    sharpest, softest = (np.corrcoef(labels, [f(x) for x in contrasts])[0, 1] for f in (torch.max, torch.min))
    assert sharpest < min(softest, -0.5)


@pytest.mark.parametrize(("is_harmful", "residual_gain"), [(False, 0.0), (True, 1.0)])
def test_harm_loss_counts_only_the_excess_over_bicubic(images, is_harmful, residual_gain):
    batch = BatchDataset(images, DataConfig(batch_size=2, patch_px=32, scales=(2,)), 0)[0]
    bicubic = compute_pixel_losses(batch.low_res, torch.zeros(2, 12, 32, 32), batch, 0)["pixels"]
    losses = compute_pixel_losses(batch.low_res, residual_gain * torch.randn(2, 12, 32, 32), batch, 2)
    assert float(losses["harm"]) == pytest.approx(2 * float(losses["pixels"] - bicubic), abs=1e-4)
    assert (losses["harm"] > 0.1) == is_harmful
