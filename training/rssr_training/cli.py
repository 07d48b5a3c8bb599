"""The `rssr-train` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rssr.errors import RssrError
from rssr_training.data.batches import BatchDataset
from rssr_training.data.dataset import WeightedImageDataset, read_training_images
from rssr_training.engine.checkpoint import Checkpoint, load_checkpoint
from rssr_training.engine.concurrent import train_concurrently
from rssr_training.engine.dotted_keys import flatten_keys
from rssr_training.engine.encoder_fitting import fit_sharpening_estimator
from rssr_training.engine.factory import (
    create_checkpoint,
    create_warm_start,
    load_pretrained,
    load_stem_weights,
)
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer
from rssr_training.engine.validation import Validation
from rssr_training.fusion.trainer import train_fusion

# These sizes of weights differ between releases, so a warm start keeps those of its source.
_INHERITED_KEYS = ("network.kernels", "network.stem_network.kernels", "network.queue_size")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `rssr-train` with the arguments `argv`, or with those of the process."""
    arguments = _build_parser().parse_args(argv)
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    try:
        if "fusion" in arguments.recipes:
            _train_fusion(arguments)
            return
        checkpoints = _train(arguments)
    except (RssrError, OSError) as error:
        sys.exit(f"rssr-train: {error}")
    except KeyboardInterrupt:
        sys.exit("rssr-train: stopped; the same command resumes from the last checkpoint")
    for checkpoint in checkpoints:
        print(
            f"{checkpoint.step} steps in {checkpoint.seconds / 60:.1f} min; "
            f"checkpoints and curves are in {arguments.output}"
        )


def _get_initial_checkpoint(
    arguments: argparse.Namespace, recipe_name: str, output_directory: Path, warm_start: str | Path | None
) -> Checkpoint:
    """Resume the run in `output_directory`, or start from `warm_start` or random weights."""
    overrides, last_path = dict(arguments.set), output_directory / "last.pt"
    recipe = apply_overrides(RECIPES[recipe_name], overrides)
    if arguments.init_stem:
        if recipe.model != "gdrnet":
            raise RssrError(f"--init-stem applies only to gdrnet, not to {recipe.model}. Use --warm-start.")
        recipe = apply_overrides(recipe, {"network.stem_frozen": True} | overrides)
    if last_path.exists():
        checkpoint = load_checkpoint(last_path)
        if checkpoint.recipe.model != recipe.model:
            raise RssrError(
                f"{last_path} is a {checkpoint.recipe.model} run, not {recipe.model}. "
                "Choose another --output."
            )
        checkpoint = replace(checkpoint, recipe=apply_overrides(checkpoint.recipe, overrides))
    elif warm_start:
        checkpoint = load_pretrained(warm_start)
        if checkpoint.recipe.model != recipe.model:
            raise RssrError(
                f"{warm_start} is a {checkpoint.recipe.model} network, not {recipe.model}. "
                "Choose another --warm-start."
            )
        stored = flatten_keys(asdict(checkpoint.recipe))
        recipe = apply_overrides(recipe, {key: stored[key] for key in _INHERITED_KEYS if key in stored})
        checkpoint = create_warm_start(checkpoint, apply_overrides(recipe, overrides))
    else:
        checkpoint = create_checkpoint(recipe, [])
    if arguments.init_stem:
        checkpoint = load_stem_weights(load_pretrained(arguments.init_stem), checkpoint)
    return checkpoint


def _train(arguments: argparse.Namespace) -> list[Checkpoint]:
    """Train one run, or several concurrently. Each of those has a subdirectory with its recipe's name."""
    is_concurrent, warm_start = len(arguments.recipes) > 1, arguments.warm_start
    checkpoints = {}
    for name in arguments.recipes:
        output_directory = arguments.output / name if is_concurrent else arguments.output
        source = Path(warm_start, name) if is_concurrent and warm_start else warm_start
        checkpoints[output_directory] = _get_initial_checkpoint(arguments, name, output_directory, source)
    image_sets, descriptions = [], []
    for directory, weight in arguments.data:
        image_sets.append((read_training_images(directory), weight))
        # Stored checkpoints use this wording, and a resumed run must not list a set twice.
        descriptions.append(f"{directory.name}: {len(image_sets[-1][0])} pictures")
    images, validation_images = WeightedImageDataset(image_sets), read_training_images(arguments.val)
    trainers = []
    for output_directory, checkpoint in checkpoints.items():
        checkpoint = replace(checkpoint, data=list(dict.fromkeys([*checkpoint.data, *descriptions])))
        checkpoint = fit_sharpening_estimator(checkpoint, images, arguments.workers)
        dataset = BatchDataset(images, checkpoint.recipe.data, checkpoint.data_seed)
        validation = Validation(validation_images, checkpoint.recipe.validation_presets)
        trainers.append(Trainer(checkpoint, dataset, output_directory, validation, tqdm.write))
    if is_concurrent:
        return train_concurrently(trainers, images, arguments.workers, checkpoint.data_seed + checkpoint.step)
    return [trainers[0].run(arguments.workers)]


def _train_fusion(arguments: argparse.Namespace) -> None:
    if arguments.init_stem or arguments.workers or len(arguments.recipes) > 1:
        raise RssrError("fusion takes no --init-stem or --workers, and no other recipe. Omit them.")
    checkpoint = train_fusion(
        arguments.data, arguments.val, arguments.output, dict(arguments.set), arguments.warm_start
    )
    print(f"{sum(checkpoint.steps.values())} steps; the checkpoint is in {arguments.output}")


def _parse_weighted_directory(text: str) -> tuple[Path, float]:
    directory, _, weight = text.rpartition("=")
    return (Path(text), 1.0) if not directory or Path(text).exists() else (Path(directory), float(weight))


def _parse_override(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rssr-train", description="Train a network, or resume the run in OUTPUT."
    )
    add_argument = parser.add_argument
    add_argument("recipes", nargs="+", choices=[*RECIPES, "fusion"], help="several share one GPU")
    add_argument(
        "--data",
        required=True,
        nargs="+",
        type=_parse_weighted_directory,
        metavar="FOLDER[=SHARE]",
        help="training rasters, each set with an optional sampling weight",
    )
    add_argument("--val", required=True, type=Path, metavar="FOLDER", help="validation rasters")
    add_argument("-o", "--output", required=True, type=Path, help="the run's directory")
    add_argument(
        "--warm-start", metavar="MODEL", help="initial weights: a bundled model, a bundle or a checkpoint"
    )
    add_argument("--init-stem", metavar="MODEL", help="a trained fast network to use as gdrnet's frozen stem")
    add_argument(
        "--set",
        nargs="+",
        default=[],
        type=_parse_override,
        metavar="NAME=VALUE",
        help="recipe overrides, such as data.batch_size=32",
    )
    add_argument("--threads", type=int, help="CPU threads for the network (default: all)")
    add_argument("--workers", type=int, default=0, help="data loader processes; use several with a GPU")
    return parser
