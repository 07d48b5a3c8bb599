"""The perceptual loss."""

import pytest
import torch
import torch.nn.functional as F

from rssr_training.losses.lpips import NormalizedFeatureDistance, perceptual_loss


def test_feature_distance_and_gradient_match_autograd():
    a, b = torch.rand(2, 16, 3, 3, requires_grad=True), torch.rand(2, 16, 3, 3)
    weights = torch.rand(16, 1, 1)
    actual = NormalizedFeatureDistance.apply(a, b, weights, 1e-20)
    expected = (weights * (F.normalize(a) - F.normalize(b)).square()).sum(1).mean()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(3 * actual, a), torch.autograd.grad(3 * expected, a))


@pytest.mark.parametrize("band_count", [1, 4])
def test_perceptual_loss_increases_with_error(random_vgg, band_count):
    target, error = 40 * torch.randn(2, 1, band_count, 16, 16)
    zero, small, large = (perceptual_loss(target + gain * error, target) for gain in (0, 0.2, 1))
    assert zero < 1e-9 < small < large
