"""The diffusion model's reverse process, losses and ablations."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rssr.core.diffusion import get_noise_schedule
from rssr.errors import RssrError
from rssr_training.data.batches import BatchDataset
from rssr_training.engine.factory import build_network, create_checkpoint, load_network
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer
from rssr_training.networks.diffusion import Diffusion


class BicubicBase(nn.Module):
    def upscale(self, image, scale):
        return F.interpolate(image, None, scale, "bicubic")


def make_recipe(**network):
    overrides = {"network": {"channels": 16, "perceptual_weight": 0.0, **network}, "bfloat16": False}
    return apply_overrides(RECIPES["diffusion"], overrides | {"data.patch_px": 32, "data.scales": [2]})


def make_network(**network):
    torch.manual_seed(0)
    return build_network(make_recipe(**network))


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make_conditioning(network, embedding_value=0.0):
    image = torch.randn(1, 3, 32, 32, generator=make_generator())
    return network.build_conditioning(
        image, network.run_base(image, 2), torch.full((1, 16), embedding_value), 2
    )


@pytest.fixture(scope="module")
def batch(images):
    return BatchDataset(images, make_recipe().data, 0)[0]


def test_each_step_receives_embedding_noise_level_and_previous_estimate():
    network, calls = make_network(), []
    network.denoiser.register_forward_hook(lambda _, inputs, estimate: calls.append((*inputs, estimate)))
    conditioning = make_conditioning(network, 0.5)
    network.sample(conditioning, 3, make_generator())
    states, previous, _, _, noise_levels, conditions, _, estimates = zip(*calls, strict=True)
    assert [noise_level.item() for noise_level in noise_levels] == pytest.approx(
        get_noise_schedule(3, network.config.min_noise_level)
    )
    assert states[0].std().item() == pytest.approx(network.config.kappa, rel=0.05)
    assert not previous[0].any() and all(map(torch.equal, previous[1:], estimates[:-1], strict=True))
    assert all(condition[0, :16].eq(0.5).all() for condition in conditions)


def test_schedule_padded_with_ones_delays_first_step():
    network, calls = make_network(), []
    network.denoiser.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[:2]))
    network.run_reverse_process(make_conditioning(network), torch.tensor([[1, 1, 0.2]]), make_generator())
    (noise, _), (state, previous), (_, estimate) = calls
    assert torch.equal(state, noise) and not previous.any() and estimate.any()


def test_denoiser_depends_on_state_previous_estimate_and_noise_level():
    network = make_network()
    conditioning = make_conditioning(network)
    a, b = torch.randn(2, *conditioning.guide.shares.shape)
    middle, high = torch.tensor([[[0.5]], [[0.9]]])
    estimate = network.denoise(conditioning, a, a, middle)
    for changed in ((b, a, middle), (a, b, middle), (a, a, high)):
        assert (network.denoise(conditioning, *changed) - estimate).abs().mean() > 1e-4


@pytest.mark.parametrize("dam", [True, False])
def test_sample_depends_on_embedding_only_with_dam(dam):
    network = make_network(dam=dam)
    first, second = (
        network.sample(make_conditioning(network, value), 2, make_generator()) for value in (0.0, 1.0)
    )
    assert torch.equal(first, second) != dam


def test_disabling_lgdf_and_srg_removes_their_modules_and_losses(batch):
    network = make_network(lgdf=False, srg=False)
    assert not any(
        module_name in name for name in network.state_dict() for module_name in ("global", "cfm", "logit")
    )
    assert set(network.compute_losses(batch, 0, make_generator())) == {
        "l1",
        "mean",
        "spread",
        "lattice",
        "labels",
    }


def test_losses_give_gradients_to_all_modules_except_base(batch, random_vgg):
    network = make_network(perceptual_weight=1.0)
    for seed in range(2):
        losses = network.compute_losses(batch, 0, make_generator(seed))
        assert set(losses) == {"l1", "mean", "spread", "lattice", "perceptual", "tv", "gradient", "labels"}
        assert all(loss != 0 and loss.requires_grad for loss in losses.values())
        sum(losses.values()).backward()
    untrained_names = [
        name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()
    ]
    assert all(name.endswith(("x3", "x4")) for name in untrained_names)
    assert {name.partition(".")[0] for name in network.state_dict()} == {
        "dam",
        "guidance",
        "denoiser",
        "correction",
    }


@pytest.mark.slow
def test_training_reduces_loss_on_held_out_batches(images, tmp_path, monkeypatch):
    """The base is bicubic, since a bundled model leaves too small a residual to learn in 120 steps."""
    monkeypatch.setattr(
        "rssr_training.engine.factory.Diffusion", lambda config, _: Diffusion(config, BicubicBase())
    )
    recipe = apply_overrides(make_recipe(), {"steps": 120, "optimizer.warmup_steps": 5})
    initial = create_checkpoint(recipe, [])
    final = Trainer(initial, BatchDataset(images, recipe.data, seed=0), tmp_path).run()
    held_out = BatchDataset(images, recipe.data, seed=1)
    before, after = (
        sum(
            network.compute_losses(held_out[step], 0, make_generator(step))["l1"].item() for step in range(20)
        )
        for network in (load_network(initial), load_network(final))
    )
    assert after < 0.9 * before


def test_base_network_follows_conversions_and_stays_frozen():
    network = make_network().double().train()
    assert next(network.base.parameters()).dtype == torch.float64
    assert not network.base.training
    assert not any(parameter.requires_grad for parameter in network.base.parameters())


def test_out_of_range_diversity_is_rejected():
    with pytest.raises(RssrError, match=r"diversity must be from 0 to 1; got 1\.5"):
        make_recipe(diversity=1.5)


def test_residual_unit_is_zero_on_ramps_and_positive_on_texture():
    network, ramp = make_network().eval(), torch.arange(32.0).expand(1, 4, 32, 32) / 32
    texture = torch.randn(1, 4, 32, 32, generator=make_generator())
    ramp_contrast, texture_contrast = (
        network.build_conditioning(
            high_res[..., ::2, ::2], F.pixel_unshuffle(high_res, 2), torch.zeros(1, 16), 2
        ).guide.contrast
        for high_res in (ramp, texture)
    )
    assert ramp_contrast[..., 2:-2, 2:-2].max() < 1e-4
    assert texture_contrast.min() > 0.05
