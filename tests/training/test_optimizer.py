"""Muon, AdamW and the learning rate schedule."""

import pytest
import torch

from rssr_training.data.batches import BatchDataset
from rssr_training.engine.factory import build_network
from rssr_training.engine.optimizer import CombinedOptimizer, OptimizerConfig, orthogonalize
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES


def test_orthogonalize_moves_singular_values_close_to_1():
    gradient = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0)) * torch.logspace(
        0, -1.5, 40
    )
    singular_values = torch.linalg.svdvals(orthogonalize(gradient).float())
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25


def test_learning_rate_warms_up_holds_and_decays():
    config = OptimizerConfig(warmup_steps=10, decay_fraction=0.5)
    factors = [config.get_lr_factor(step, step / 100) for step in (0, 9, 50, 75, 100)]
    assert factors == pytest.approx([0.1, 1, 1, 0.5, 0])


def test_non_finite_gradient_leaves_weights_unchanged(images):
    recipe = apply_overrides(
        RECIPES["fast"],
        {"network.layers": 1, "data": {"batch_size": 2, "encoder_only_batch_size": 0, "patch_px": 32}},
    )
    network, batch = build_network(recipe), BatchDataset(images, recipe.data, 0)[0]
    optimizer, weights = CombinedOptimizer(network, recipe.optimizer), []
    optimizer.set_learning_rate(200, 0)
    for factor in (1, torch.nan, 1):
        optimizer.step(factor * sum(network.compute_losses(batch, 0, torch.Generator()).values()))
        weights.append(torch.nn.utils.parameters_to_vector(network.parameters()))
    assert torch.equal(weights[0], weights[1])
    assert weights[2].isfinite().all() and not torch.equal(weights[1], weights[2])
