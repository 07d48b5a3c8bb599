"""Construction of networks and initial checkpoints, from recipes or from trained weights."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from rssr.errors import RssrError
from rssr.inference import load_bundle
from rssr_training.engine.checkpoint import Checkpoint, load_checkpoint
from rssr_training.engine.recipe import Recipe, deserialize_recipe
from rssr_training.networks.base import Network
from rssr_training.networks.diffusion import Diffusion, DiffusionConfig
from rssr_training.networks.fast import Fast
from rssr_training.networks.gdrnet import GdrnetConfig, build_gdrnet


def build_network(recipe: Recipe) -> Network:
    """Build the untrained network of `recipe`. A diffusion model gets its pretrained base network."""
    match recipe.network:
        case DiffusionConfig() as config:
            with torch.random.fork_rng([]):  # The choice of base must not change the initial weights.
                base = load_network(load_pretrained(config.base_weights or config.base))
            return Diffusion(config, base)
        case GdrnetConfig() as config:
            return build_gdrnet(config)
        case config:
            return Fast(config)


def load_network(checkpoint: Checkpoint) -> Network:
    """Build the network of `checkpoint` with its averaged weights, in evaluation mode.

    Raises:
        RssrError: If the weights do not match the recipe's architecture.
    """
    network = build_network(checkpoint.recipe)
    try:
        network.load_state_dict(checkpoint.ema_state_dict)
    except RuntimeError as error:
        raise RssrError(
            f"The weights do not match {checkpoint.recipe.network}. "
            "Use the network settings that they were trained with."
        ) from error
    return network.eval()


def create_checkpoint(recipe: Recipe, data: list[str]) -> Checkpoint:
    """Return step 0 of a run of `recipe`, with random weights. `data` describes the training sets."""
    torch.manual_seed(recipe.seed)
    return Checkpoint(recipe, build_network(recipe).state_dict(), data)


def create_warm_start(pretrained: Checkpoint, recipe: Recipe) -> Checkpoint:
    """Return step 0 of a run of `recipe` from `pretrained`, which may lack the sharpening estimator."""
    fresh = create_checkpoint(recipe, []).ema_state_dict
    estimator = {name: values for name, values in fresh.items() if "encoder.sharpening." in name}
    return replace(pretrained, recipe=recipe, ema_state_dict=estimator | pretrained.ema_state_dict)


def load_pretrained(source: str | Path) -> Checkpoint:
    """Return step 0 of a run that starts from trained weights.

    Args:
        source: A `.pt` checkpoint, a bundle directory or the name of a bundled model.

    Raises:
        RssrError: If `source` cannot be read.
    """
    if Path(source).suffix == ".pt":
        checkpoint = load_checkpoint(Path(source))
        step_count = checkpoint.pretrained_steps + checkpoint.step
        return Checkpoint(
            checkpoint.recipe, checkpoint.ema_state_dict, checkpoint.data, pretrained_steps=step_count
        )
    bundle = load_bundle(source)
    training = bundle.manifest.training
    weights = {name: torch.tensor(values) for name, values in bundle.weights.items()}
    return Checkpoint(
        deserialize_recipe(training.recipe), weights, list(training.data), pretrained_steps=training.steps
    )


def load_stem_weights(pretrained: Checkpoint, checkpoint: Checkpoint) -> Checkpoint:
    """Return the GDRNet run `checkpoint` with the `fast` network `pretrained` as its frozen stem.

    Raises:
        RssrError: If `pretrained` does not have the stem's architecture, or the run has no frozen stem.
    """
    config = checkpoint.recipe.network
    if pretrained.recipe.model != "fast":
        raise RssrError(f"A {pretrained.recipe.model} network cannot be a stem. Pass a fast network.")
    if not (isinstance(config, GdrnetConfig) and config.stem and config.stem_frozen):
        raise RssrError(
            f"This {checkpoint.recipe.model} run has no frozen stem. "
            "--init-stem needs a gdrnet run with network.stem=true and network.stem_frozen=true."
        )
    expected, actual = config.stem_network, pretrained.recipe.network
    if (actual.channels, actual.layers) != (expected.channels, expected.layers):
        raise RssrError(
            f"The stem must have {expected.layers} layers of {expected.channels} channels; got {actual}. "
            "Set network.stem_network.layers and network.stem_network.channels."
        )
    stem = load_network(pretrained).state_dict(prefix="stem.")

    def replace_stem(weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights and {name: x for name, x in weights.items() if not name.startswith("stem.")} | stem

    return replace(
        checkpoint,
        recipe=replace(checkpoint.recipe, network=replace(config, stem_network=actual)),
        ema_state_dict=replace_stem(checkpoint.ema_state_dict),
        state_dict=replace_stem(checkpoint.state_dict),
    )
