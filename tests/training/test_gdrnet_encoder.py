"""MSCN-G, the global prior, the D-Encoder and contrastive learning, against reference implementations."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage

from rssr_training.networks.gdrnet import GdrnetConfig
from rssr_training.networks.gdrnet.encoder import DEncoder, pyramid_pool
from rssr_training.networks.gdrnet.moco import MomentumContrast, info_nce_loss
from rssr_training.networks.gdrnet.mscn import (
    GRAY_LEVELS_PER_UNIT,
    append_neighbor_products,
    compute_luminance,
    compute_mscn_g,
)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("modulation", [0, 9.6])
def test_mscn_coefficients_match_equations_2_and_3(modulation):
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 90, (20, 24)), 1)
    mean, square = (ndimage.gaussian_filter(plane, 7 / 6, radius=3) for plane in (image, image**2))
    sigma = np.sqrt(square - mean**2)
    gradient = np.hypot(ndimage.sobel(image / 255, 0), ndimage.sobel(image / 255, 1))
    expected = (image - mean) / (sigma * (1 + modulation * np.tanh(gradient)) + 1)

    coefficients, deviation = compute_mscn_g(torch.from_numpy(image)[None, None], modulation)

    np.testing.assert_allclose(coefficients[0, 0], expected[3:-3, 3:-3], atol=1e-9)
    np.testing.assert_allclose(deviation[0, 0], sigma[3:-3, 3:-3], atol=1e-9)


def test_products_pair_each_coefficient_with_four_neighbors():
    plane = torch.tensor([[2.0, 3, 5], [7, 11, 13]])
    assert append_neighbor_products(plane[None, None]).flatten().tolist() == [3, 3 * 5, 3 * 11, 3 * 13, 3 * 7]


def test_luminance_ignores_absent_bands():
    bands = torch.randn(1, 2, 5, 5)
    expected = GRAY_LEVELS_PER_UNIT * bands.mean(1, keepdim=True)
    torch.testing.assert_close(compute_luminance(F.pad(bands, (0, 0, 0, 0, 0, 2))), expected)


def test_pyramid_pool_matches_adaptive_average_pooling():
    features = torch.randn(2, 3, 8, 12)
    expected = torch.cat([F.adaptive_avg_pool2d(features, cells).flatten(1) for cells in (1, 2, 4)], 1)
    torch.testing.assert_close(pyramid_pool(features), expected)
    torch.testing.assert_close(pyramid_pool(torch.ones(1, 1, 7, 9)), torch.ones(1, 21))


def test_de_r_is_invariant_to_patch_order_and_brightness():
    encoder, patches = DEncoder(GdrnetConfig()), torch.randn(1, 3, 4, 32, 40)
    de_r = encoder(patches)
    torch.testing.assert_close(encoder(patches[:, [2, 0, 1, 1, 0, 2]] + 0.5), de_r, atol=1e-3, rtol=0)
    assert not torch.allclose(encoder(patches[:, :1]), de_r, atol=1e-2)


@pytest.mark.parametrize("log_sigma", [False, True])
def test_prior_depends_on_amplitude_only_with_log_sigma(log_sigma):
    prior = DEncoder(GdrnetConfig(log_sigma=log_sigma, modulation=0)).prior
    noise = 100 * torch.randn(1, 4, 32, 32)
    assert torch.allclose(prior(noise), prior(4 * noise), atol=0.05) != log_sigma


def test_de_r_is_finite_for_constant_scene():
    assert DEncoder(GdrnetConfig())(torch.zeros(1, 1, 4, 32, 32)).isfinite().all()


def test_de_r_is_finite_for_half_of_smallest_patch():
    assert DEncoder(GdrnetConfig())(torch.randn(1, 1, 4, 16, 32)).isfinite().all()


def test_info_nce_matches_equation_8():
    query, positive, negatives = torch.tensor([[1.0, 0]]), torch.tensor([[0.6, 0.8]]), torch.eye(2)
    terms = [math.exp(similarity / 0.07) for similarity in (0.6, 1, 0)]
    assert info_nce_loss(query, positive, negatives).item() == pytest.approx(-math.log(terms[0] / sum(terms)))


def test_moco_updates_fifo_queue_and_key_encoder_average():
    config = GdrnetConfig(queue_size=5, momentum=0.9)
    encoder = DEncoder(config)
    contrast = MomentumContrast(encoder, config)
    contrast.queue.normal_()
    before, patches = copy.deepcopy(contrast), torch.randn(2, 1, 4, 32, 32)
    encoder.layers[0].bias.data += 1

    contrast(encoder, encoder(patches), patches).backward()

    torch.testing.assert_close(contrast.key_encoder.layers[0].bias, before.key_encoder.layers[0].bias + 0.1)
    keys = F.normalize(contrast.key_projection(contrast.key_encoder(patches)))
    torch.testing.assert_close(contrast.queue, torch.cat([keys, before.queue[:3]]))
    assert all(weight.grad is None for weight in contrast.key_encoder.parameters())
    assert all(weight.grad.any() for weight in encoder.parameters())
