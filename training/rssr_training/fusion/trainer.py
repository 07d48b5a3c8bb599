"""The training loop of the `fusion` network."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from rssr.core.fusion import GUIDE_COUNT
from rssr.errors import RssrError
from rssr_training.engine.optimizer import CombinedOptimizer
from rssr_training.fusion.batches import BAND_COUNT, WALD_BLUR, FusionBatches, FusionScene, read_fusion_scenes
from rssr_training.fusion.checkpoint import FusionCheckpoint, load_fusion_checkpoint, load_pretrained_fusion
from rssr_training.fusion.linear_stage import Resampler, resample, run_linear_stage
from rssr_training.fusion.network import FusionBranch, FusionFeatures
from rssr_training.fusion.recipe import BranchRecipe, FusionRecipe

# Features are inexact this close to a crop's edge, and so is the output this close to a patch's edge.
_MARGIN_PX = 3
_PATCH_PX = 44
_MAX_VALIDATION_PX = 256


def train_fusion(
    data: Sequence[tuple[Path, float]],
    validation_path: Path,
    output_directory: Path,
    overrides: Mapping[str, Any],
    warm_start: str | None = None,
    on_log: Callable[[str], None] = print,
) -> FusionCheckpoint:
    """Train each branch in turn, on CUDA if it is available, or resume `last.pt`.

    Args:
        data: Rasters or directories of rasters, each with its sampling weight.
        validation_path: The validation rasters.
        output_directory: Receives `last.pt` after each validation.
        overrides: Changes to the recipe, by dotted key.
        warm_start: "fusion" or a checkpoint, to take the initial weights from.
        on_log: Receives one line of text after each validation.

    Raises:
        RssrError: If a setting, a checkpoint or the data is unusable.
    """
    path = output_directory / "last.pt"
    if path.exists():
        if not (checkpoint := load_fusion_checkpoint(path)):
            raise RssrError(f"{path} is not a fusion checkpoint. Choose another --output.")
    else:
        checkpoint = load_pretrained_fusion(warm_start) if warm_start else FusionCheckpoint(FusionRecipe())
    recipe = checkpoint.recipe.apply_overrides(overrides)
    scene_sets = [(directory.name, read_fusion_scenes(directory, weight)) for directory, weight in data]
    descriptions = [*checkpoint.data, *(f"{name}: {len(scenes)} images" for name, scenes in scene_sets)]
    checkpoint = replace(checkpoint, recipe=recipe, data=list(dict.fromkeys(descriptions)))
    scenes, validation_scenes = (
        [x for _, scenes in scene_sets for x in scenes],
        read_fusion_scenes(validation_path),
    )
    train_branches(checkpoint, scenes, validation_scenes, path, on_log)
    return checkpoint


def train_branches(
    checkpoint: FusionCheckpoint,
    scenes: Sequence[FusionScene],
    validation_scenes: Sequence[FusionScene],
    path: Path,
    on_log: Callable[[str], None],
) -> None:
    """Finish the training of each branch of `checkpoint`, and save it to `path` after each validation."""
    recipe, device = checkpoint.recipe, torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = checkpoint.build_network().to(device)
    checkpoint.state_dict = network.state_dict()
    for name, branch_recipe in recipe.branches.items():
        step, seconds = checkpoint.steps.get(name, 0), checkpoint.seconds.get(name, 0.0)
        if (progress := _get_progress(branch_recipe, step, seconds)) >= 1:
            continue
        branch = cast(FusionBranch, network[name])
        optimizer = CombinedOptimizer(cast(Any, branch), recipe.optimizer)
        if name in checkpoint.optimizer_states:
            optimizer.load_state_dict(checkpoint.optimizer_states[name])
        seed = (recipe.seed << 32) + checkpoint.total_steps
        batches = FusionBatches(scenes, branch_recipe, branch.layout, device, seed)
        minibatches, start_time = (
            _iterate_minibatches(branch, batches, branch_recipe),
            time.monotonic() - seconds,
        )
        while progress < 1:
            features, target, weights = next(minibatches)
            optimizer.set_learning_rate(step, progress)
            optimizer.step(_compute_rmse((branch(features) - target) * weights, _MARGIN_PX).mean())
            step, seconds = step + 1, time.monotonic() - start_time
            progress = _get_progress(branch_recipe, step, seconds)
            if step % recipe.validate_every == 0 or progress >= 1:
                gains_db = _compute_gains_db(branch, validation_scenes, device)
                checkpoint.steps[name], checkpoint.seconds[name] = step, seconds
                checkpoint.optimizer_states[name] = optimizer.state_dict()
                checkpoint.gains_db |= {f"{name}, {case}": gain for case, gain in gains_db.items()}
                checkpoint.save(path)
                gains = ", ".join(f"{case} {gain:+.3f}" for case, gain in gains_db.items())
                on_log(f"{name}, step {step}, {seconds / 60:.1f} min: dB over the linear stage: {gains}")


def _get_progress(recipe: BranchRecipe, step: int, seconds: float) -> float:
    step_progress = step / recipe.steps if recipe.steps else 1
    return max(step_progress, seconds / 60 / recipe.minutes if recipe.minutes else 0)


def _compute_rmse(error: Tensor, margin_px: int) -> Tensor:
    """Return the RMSE of each sample of `error`, without `margin_px` pixels on each side."""
    inner = error[..., margin_px:-margin_px, margin_px:-margin_px]
    return (inner.square().mean((1, 2, 3, 4), keepdim=True) + 1e-8).sqrt()


def _iterate_minibatches(
    branch: FusionBranch, batches: FusionBatches, recipe: BranchRecipe
) -> Iterator[tuple[FusionFeatures, Tensor, Tensor]]:
    """Yield features, the expected correction, and the weights of its error.

    The weights measure the bands of one pass in their common unit, relative to the linear stage's error.
    """
    while True:
        batch = batches.sample_batch(recipe.batch_size)
        normalized, linear, contrast, candidates = branch.compute_features(batch.inputs)
        correction, deviation = map(branch.group_bands, (batch.correction, batch.deviation))
        units = deviation / deviation.square().mean(1, keepdim=True).sqrt()
        weights = units / (_compute_rmse(correction * units, 2 * _MARGIN_PX) + 0.05)
        count = correction.shape[-1] // _PATCH_PX if recipe.steps_per_batch > 1 else 1
        patches = [_split_patches(x, count) for x in (normalized, linear, contrast, correction, *candidates)]
        weights = weights.repeat(count**2, 1, 1, 1, 1)
        orders = (torch.randperm(len(weights), device=weights.device) for _ in range(recipe.epochs_per_batch))
        for indexes in (chunk for order in orders for chunk in order.chunk(recipe.steps_per_batch)):
            normalized, linear, contrast, target, *candidates = (planes[indexes] for planes in patches)
            yield FusionFeatures(normalized, linear, contrast, candidates), target, weights[indexes]


def _split_patches(planes: Tensor, count: int) -> Tensor:
    """Cut each sample, less its margin, into `count` by `count` samples."""
    planes = planes[..., _MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]
    return torch.cat([patch for row in planes.chunk(count, -2) for patch in row.chunk(count, -1)])


@torch.no_grad()
def _compute_gains_db(
    branch: FusionBranch, scenes: Sequence[FusionScene], device: torch.device
) -> dict[str, float]:
    """Return the mean PSNR gain over the linear stage, with one guide and, for ten bands, with four."""
    gains: dict[str, list[Tensor]] = {}
    ratio, band_count = branch.layout
    for scene in scenes:
        size_px = min(_MAX_VALIDATION_PX, *scene.pixels.shape[1:]) // ratio * ratio
        pixels = torch.tensor(scene.pixels[None, :, :size_px, :size_px], device=device)
        fine, resampler, cases = pixels[:, :GUIDE_COUNT], Resampler(ratio, size_px, device), {}
        if band_count == 1:
            cases["one guide"] = (torch.cat([fine[:, :2].mean(1, keepdim=True), 0 * fine[:, 1:]], 1), fine)
        if len(scene.pixels) == BAND_COUNT:
            cases["four guides"] = (fine, pixels[:, GUIDE_COUNT:])
        geometry, offset_index = pixels.new_tensor([[WALD_BLUR - 0.01, 0, 0]]), pixels.new_zeros(1, 2).long()
        true_matrices = resampler.get_matrices(pixels.new_tensor([WALD_BLUR]), offset_index)
        for name, (guides, reference) in cases.items():
            matrices = resampler.get_matrices(geometry[:, 0], offset_index)
            inputs, expected, deviation = run_linear_stage(
                guides, resample(reference, true_matrices[0]), reference, matrices, geometry
            )
            correction = branch(branch.compute_features(inputs)).reshape_as(expected)
            before, after = (
                _compute_rmse(error * deviation, _MARGIN_PX) for error in (expected, correction - expected)
            )
            gains.setdefault(name, []).append(20 * (before / after).log10())
    return {name: torch.stack(values).mean().item() for name, values in gains.items()}
