"""GDRNet's size, receptive field, training phases and stem."""

import pytest
import torch

from rssr.errors import RssrError
from rssr_training.data.batches import BatchDataset
from rssr_training.engine.factory import build_network
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.image_ops import crop_like


def make_recipe(name, **network):
    return apply_overrides(
        RECIPES[name],
        {
            "network": {"blocks": 1, "channels": 8, "queue_size": 8, **network},
            "data": {"batch_size": 2, "patch_px": 32},
        },
    )


def make_network(recipe):
    torch.manual_seed(0)
    return build_network(recipe).eval()


def run_backward(images, recipe, progress):
    """Return the names of the loss terms, and of the top-level modules that get a gradient."""
    network = make_network(recipe).train()
    losses = network.compute_losses(BatchDataset(images, recipe.data, 0)[0], progress, torch.Generator())
    sum(losses.values()).backward()
    weights = network.named_parameters()
    return set(losses), {name.split(".")[0] for name, w in weights if w.grad is not None and w.grad.any()}


@pytest.mark.parametrize("name", ["gdrnet", "gdrnet-paper"])
def test_parameter_count_is_close_to_paper(name):
    weights = build_network(RECIPES[name]).named_parameters()
    parameter_count = sum(w.numel() for key, w in weights if not key.startswith(("contrast.", "stem.")))
    assert parameter_count == pytest.approx(1.6e6, rel=0.2)


@pytest.mark.parametrize(
    ("name", "frontend"), [("gdrnet", True), ("gdrnet-paper", True), ("gdrnet-paper", False)]
)
def test_evaluation_mode_equals_training_mode_cropped_by_halo(name, frontend):
    network, image = make_network(make_recipe(name, frontend=frontend)), torch.randn(2, 3, 56, 56)
    embedding = network.encode_images(image, 3).embedding
    cropped = network.restore(image, embedding, 3).residual
    padded = network.train().restore(image, embedding, 3).residual
    assert cropped.shape == (2, 27, 56 - 2 * network.halo_px, 56 - 2 * network.halo_px)
    torch.testing.assert_close(cropped, crop_like(padded, cropped))


@pytest.mark.parametrize("use_positive_pairs", [True, False])
def test_only_encoder_trains_during_pretraining(images, use_positive_pairs):
    recipe = apply_overrides(make_recipe("gdrnet-paper"), {"data.use_positive_pairs": use_positive_pairs})
    encoder_modules = {"encoder", "contrast", "read_out"}
    assert run_backward(images, recipe, 0.24) == ({"distort", "labels"}, encoder_modules)
    assert run_backward(images, recipe, 0.25) == (
        {"distort", "labels", "pixels"},
        encoder_modules | {"coder", "first", "blocks", "heads"},
    )


@pytest.mark.parametrize("supervised", [False, True])
def test_degradation_loss_trains_encoder_only_if_supervised(images, supervised):
    loss_names, modules = run_backward(
        images, make_recipe("gdrnet-paper", contrastive_weight=0, supervised=supervised), 0
    )
    assert loss_names == {"labels"}
    assert ("encoder" in modules) == supervised


@pytest.mark.parametrize("stem_frozen", [False, True])
def test_stem_gets_gradient_unless_frozen(images, stem_frozen):
    _, modules = run_backward(images, make_recipe("gdrnet", stem_frozen=stem_frozen), 0.5)
    assert ("stem" in modules) != stem_frozen


def test_degradation_params_come_from_stem():
    network, image = make_network(make_recipe("gdrnet")), torch.randn(1, 3, 32, 32)
    actual, expected = (
        module.encode_images(image, 2).degradation_params for module in (network, network.stem)
    )
    torch.testing.assert_close(actual, expected)


def test_trunk_adds_to_stem_self_ensemble():
    network, image = make_network(make_recipe("gdrnet", self_ensemble_flips=3)), torch.randn(2, 3, 32, 32)
    flip_axes = ((), (2,), (3,), (2, 3))
    expected = sum(network.stem.upscale(image.flip(axes), 2).flip(axes) for axes in flip_axes) / 4
    assert not torch.allclose(network.upscale(image, 2), expected, atol=1e-3)
    network.heads["x2"].weight.data.zero_()
    torch.testing.assert_close(network.upscale(image, 2), expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"frontend": False}, "stem=false"),
        ({"segmentation": "sorted"}, "ranked.*got 'sorted'"),
        ({"self_ensemble_flips": 4}, "0 to 3; got 4"),
    ],
)
def test_invalid_config_is_rejected(overrides, message):
    with pytest.raises(RssrError, match=message):
        make_recipe("gdrnet", **overrides)
