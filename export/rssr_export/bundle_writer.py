"""Write a checkpoint as a bundle, atomically: stage it in a temporary directory, verify it, publish it."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rssr.errors import RssrError
from rssr.inference import (
    MANIFEST_FILE,
    WEIGHTS_FILE,
    Bundle,
    Manifest,
    SamplerConfig,
    TrainingInfo,
    load_bundle,
)
from rssr.options import SCALES
from rssr.pipeline.cost_measurement import measure_core_seconds_per_megapixel
from rssr_export.graphs import export_graphs
from rssr_export.verification import verify_bundle
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.factory import load_network
from rssr_training.engine.recipe import apply_overrides, serialize_recipe
from rssr_training.networks.base import BANDS_PER_PASS, Network
from rssr_training.networks.diffusion import Diffusion
from rssr_training.networks.diffusion.correction import get_correction_halo_px
from rssr_training.networks.diffusion.global_decoder import WINDOW_PX
from rssr_training.networks.diffusion.guide import GUIDE_HALO_PX

# Each sampling step widens the halo. Beyond this count, the halo costs more than a default tile.
_MAX_SAMPLING_STEPS = 12
# On the validation images, further steps do not improve LPIPS.
_DEFAULT_SAMPLING_STEPS = 2


def export_bundle(
    checkpoint: Checkpoint,
    output_directory: Path,
    *,
    name: str | None = None,
    version: str = "1",
    summary: str | None = None,
    scales: Sequence[int] = SCALES,
    overwrite: bool = False,
) -> Bundle:
    """Trace, verify and write the EMA weights of `checkpoint` as a bundle.

    Args:
        checkpoint: The training run's checkpoint.
        output_directory: The bundle's directory.
        name: The model's name; by default, the network's.
        version: The model's version, which every output records.
        summary: A one-line description; by default, the network's.
        scales: The scales to export.
        overwrite: Whether to replace an existing bundle.

    Returns:
        The published bundle.

    Raises:
        RssrError: `output_directory` cannot be replaced, or verification failed. Nothing is written.
    """
    validate_output_directory(output_directory, overwrite)
    checkpoint = prepare_checkpoint(checkpoint)
    network = load_network(checkpoint)
    manifest = build_manifest(checkpoint, network, scales, name, version, summary)
    graphs = {file: graph.SerializeToString() for file, graph in export_graphs(network, scales).items()}
    with stage_bundle(manifest, checkpoint.ema_state_dict, graphs, output_directory) as staged:
        verify_bundle(staged, network)
        gains_db = checkpoint.history[-1]["gains_db"] if checkpoint.history else {}
        return publish_bundle(staged, output_directory, gains_db, overwrite)


def prepare_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """Return `checkpoint` as a bundle stores it: with float16 weights, and no path to the run's files.

    Raises:
        RssrError: A weight is not finite in float16.
    """
    weights = {key: x.half() if x.is_floating_point() else x for key, x in checkpoint.ema_state_dict.items()}
    for key, weight in weights.items():
        if not torch.isfinite(weight).all():
            raise RssrError(f"The weight {key} is not finite in float16. Export an earlier checkpoint.")
    recipe = checkpoint.recipe
    if getattr(recipe.network, "base_weights", None):
        recipe = apply_overrides(recipe, {"network.base_weights": None})
    return replace(checkpoint, recipe=recipe, ema_state_dict=weights)


def build_manifest(
    checkpoint: Checkpoint,
    network: Network,
    scales: Sequence[int],
    name: str | None = None,
    version: str = "1",
    summary: str | None = None,
) -> Manifest:
    """Describe `network`. `stage_bundle` adds the files, and `publish_bundle` the cost and the scores."""
    step_count = checkpoint.pretrained_steps + checkpoint.step
    manifest = Manifest(
        name=name or checkpoint.recipe.model,
        version=version,
        summary=summary or network.summary,
        scales=tuple(scales),
        bands_per_pass=BANDS_PER_PASS,
        halo_px=network.halo_px,
        alignment_px=1,
        precisions=("float32", "float16", "int8"),
        core_seconds_per_megapixel=0.0,
        training=TrainingInfo(serialize_recipe(checkpoint.recipe), tuple(checkpoint.data), step_count),
        scores_db={},
        files={},
    )
    if not isinstance(network, Diffusion):
        return manifest
    config = network.config
    sampler = SamplerConfig(
        steps=min(config.steps, _DEFAULT_SAMPLING_STEPS),
        max_steps=max(config.steps, _MAX_SAMPLING_STEPS),
        kappa=config.kappa,
        min_noise_level=config.min_noise_level,
        guide_halo_px=GUIDE_HALO_PX,
        correction_halo_px=get_correction_halo_px(config.corrections),
    )
    return replace(
        manifest, sampler=sampler, base=config.base, alignment_px=WINDOW_PX, precisions=("float32",)
    )


@contextmanager
def stage_bundle(
    manifest: Manifest,
    weights: Mapping[str, torch.Tensor],
    graphs: Mapping[str, bytes],
    output_directory: Path,
) -> Iterator[Bundle]:
    """Write a bundle to a temporary directory beside `output_directory`, which is removed on exit.

    Args:
        manifest: The manifest, without its `files`.
        weights: The weights, by their PyTorch names.
        graphs: The serialized graphs, by file name.
        output_directory: The directory that `publish_bundle` will move the bundle to.

    Yields:
        The staged bundle.
    """
    parent_directory = output_directory.resolve().parent
    parent_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent_directory, prefix=".export-") as temp_directory:
        directory = Path(temp_directory, "new")
        directory.mkdir()
        np.savez(directory / WEIGHTS_FILE, allow_pickle=False, **{k: x.numpy() for k, x in weights.items()})
        for file_name, content in graphs.items():
            (directory / file_name).write_bytes(content)
        files = {x.name: hashlib.sha256(x.read_bytes()).hexdigest() for x in sorted(directory.iterdir())}
        _write_manifest(directory, replace(manifest, files=files))
        yield load_bundle(directory)


def publish_bundle(
    staged: Bundle, output_directory: Path, gains_db: Mapping[str, float], overwrite: bool = False
) -> Bundle:
    """Record the cost of `staged` and its validation `gains_db`, and move it to `output_directory`.

    Raises:
        RssrError: `output_directory` cannot be replaced.
    """
    manifest = replace(
        staged.manifest,
        core_seconds_per_megapixel=measure_core_seconds_per_megapixel(staged),
        scores_db={name: round(gain_db, 3) for name, gain_db in gains_db.items()},
    )
    _write_manifest(staged.directory, manifest)
    # Files may have appeared there since the caller's check, which can be hours old.
    validate_output_directory(output_directory, overwrite)
    output_directory, backup_directory = output_directory.resolve(), staged.directory.with_name("old")
    try:
        if output_directory.exists():
            output_directory.rename(backup_directory)
        staged.directory.rename(output_directory)
    finally:
        if backup_directory.exists() and not output_directory.exists():
            backup_directory.rename(output_directory)
    return load_bundle(output_directory)


def validate_output_directory(directory: Path, overwrite: bool) -> None:
    """Accept a missing or empty `directory` or, with `overwrite`, one that contains only a bundle.

    Raises:
        RssrError: Replacing `directory` would delete anything else.
    """
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    if not overwrite:
        raise RssrError(
            f"{directory} already exists. Pass --overwrite to replace a bundle, or choose another directory."
        )
    bundle_files = {MANIFEST_FILE, *load_bundle(directory).manifest.files}
    if other_files := sorted(path.name for path in directory.iterdir() if path.name not in bundle_files):
        raise RssrError(
            f"{directory} contains {other_files[0]}, which is not part of a bundle. Choose another directory."
        )


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    (directory / MANIFEST_FILE).write_text(manifest.to_text(), encoding="utf-8", newline="\n")
