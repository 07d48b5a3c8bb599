"""Continue training a bundle, and publish the result only if it scores higher on the validation set."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rssr.errors import RssrError
from rssr.inference import WEIGHTS_FILE, Bundle
from rssr_export.bundle_writer import (
    build_manifest,
    prepare_checkpoint,
    publish_bundle,
    stage_bundle,
    validate_output_directory,
)
from rssr_export.finetuning.data import build_data_config, build_dataset, compute_max_steps
from rssr_export.finetuning.holdout import (
    MAX_REGRESSION_DB,
    MIN_MEAN_IMPROVEMENT_DB,
    HoldoutEvaluator,
    format_comparison,
    is_improvement,
)
from rssr_export.finetuning.samples import Sample, split_train_validation
from rssr_export.verification import verify_bundle
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.factory import load_network, load_pretrained
from rssr_training.engine.optimizer import OptimizerConfig
from rssr_training.engine.trainer import Trainer

_OPTIMIZER = OptimizerConfig(muon_lr=0.002, adam_lr=0.0004, weight_decay=0.0, warmup_steps=10)


@dataclass(frozen=True)
class FinetuneConfig:
    """The settings of a run, validated on construction.

    Attributes:
        base_bundle: The pretrained model. Its graphs are reused with the new weights.
        output_directory: The new bundle's directory.
        name: The new bundle's name.
        scales: The scales to train, which are the only ones that the new bundle supports.
        minutes: The maximum training time.
        steps: The maximum step count. `compute_max_steps` may lower it.
        overwrite: Whether to replace an existing bundle.
    """

    base_bundle: Bundle
    output_directory: Path
    name: str
    scales: tuple[int, ...]
    minutes: float
    steps: int
    overwrite: bool = False

    def __post_init__(self) -> None:
        manifest = self.base_bundle.manifest
        if manifest.sampler:
            raise RssrError(f"A stochastic model cannot be fine-tuned: {manifest.name}. Use fast or gdrnet.")
        if unsupported := sorted(set(self.scales) - set(manifest.scales)):
            raise RssrError(
                f"{manifest.name} does not support --scale {unsupported[0]}. Use one of {manifest.scales}."
            )
        if not (self.minutes > 0 and self.steps > 0):
            raise RssrError(
                f"--minutes and --steps must be positive; got --minutes={self.minutes}, --steps={self.steps}."
            )
        try:
            replace(manifest, name=self.name)
        except ValueError as error:
            raise RssrError(
                f"Invalid --name {self.name!r}. Use letters, digits, '.', '_' and '-'."
            ) from error
        if self.output_directory.resolve() == self.base_bundle.directory:
            raise RssrError(
                f"{self.output_directory} is the pretrained model, which is never replaced. "
                "Choose another directory."
            )
        validate_output_directory(self.output_directory, self.overwrite)


def finetune_bundle(
    config: FinetuneConfig, samples: Sequence[Sample], on_message: Callable[[str], None]
) -> Bundle:
    """Fine-tune `config.base_bundle` on three quarters of `samples`, and validate it on the rest.

    Args:
        config: The run's settings.
        samples: The user's imagery: either all pairs, or all single images.
        on_message: Receives the training summary and the table of gains.

    Returns:
        The published bundle.

    Raises:
        RssrError: The new model is not an improvement. Nothing is written.
    """
    base = config.base_bundle
    train_samples, validation_samples = (
        [group for sample in subset for group in sample.split_bands(base.manifest.bands_per_pass)]
        for subset in split_train_validation(samples)
    )
    evaluator = HoldoutEvaluator(validation_samples, config.scales)
    base_gains_db = evaluator.compute_gains_db(base)
    checkpoint = prepare_checkpoint(_train_network(config, train_samples))
    on_message(f"Trained for {checkpoint.step} steps in {checkpoint.seconds / 60:.1f} min.")

    network = load_network(checkpoint)
    summary = f"{base.manifest.name}, fine-tuned on the user's own imagery"
    manifest = build_manifest(checkpoint, network, config.scales, config.name, summary=summary)
    graphs = {
        file_name: base.read(file_name) for file_name in base.manifest.files if file_name != WEIGHTS_FILE
    }
    with stage_bundle(manifest, checkpoint.ema_state_dict, graphs, config.output_directory) as staged:
        verify_bundle(staged, network)
        gains_db = evaluator.compute_gains_db(staged)
        on_message(format_comparison(base_gains_db, gains_db))
        if not is_improvement(base_gains_db, gains_db):
            raise RssrError(
                f"The new model is not better than {base.manifest.name}, so nothing was written. It must "
                f"gain {MIN_MEAN_IMPROVEMENT_DB} dB on average, and lose at most {MAX_REGRESSION_DB} dB in "
                "any row. Keep the pretrained model, or give more imagery or more time."
            )
        # The suffix distinguishes these from the trainer's scores, which are on luma.
        scores_db = {f"{condition}, per band": gain_db for condition, gain_db in gains_db.items()}
        return publish_bundle(staged, config.output_directory, scores_db, config.overwrite)


def _train_network(config: FinetuneConfig, samples: Sequence[Sample]) -> Checkpoint:
    checkpoint = load_pretrained(config.base_bundle.directory)
    data_config = build_data_config(samples, config.scales, checkpoint.recipe.data)
    recipe = replace(
        checkpoint.recipe,
        steps=min(config.steps, compute_max_steps(samples, data_config)),
        minutes=config.minutes,
        data=data_config,
        optimizer=_OPTIMIZER,
    )
    data_sources = [*checkpoint.data, f"{config.name}: {len(samples)} images"]
    checkpoint = replace(checkpoint, recipe=recipe, data=data_sources)
    # Writing beside the output detects an unwritable directory before training, not after it.
    parent_directory = config.output_directory.resolve().parent
    parent_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent_directory, prefix=".finetune-") as run_directory:
        return Trainer(checkpoint, build_dataset(samples, checkpoint), Path(run_directory)).run()
