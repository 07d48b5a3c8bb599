"""Checkpoint files. They contain only tensors and plain values, so loading one runs no code."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rssr.errors import RssrError
from rssr.io import OutputFile, commit_outputs, stage_output
from rssr_training.engine.migrations import CHECKPOINT_FORMAT, migrate_checkpoint
from rssr_training.engine.recipe import Recipe, deserialize_recipe, serialize_recipe


@dataclass(frozen=True)
class Checkpoint:
    """The state of a training run.

    Attributes:
        recipe: The run's settings.
        ema_state_dict: The exponential moving average of the weights, which inference uses.
        data: A description of each training set.
        step: The number of completed steps.
        seconds: The training time so far.
        pretrained_steps: The number of steps that trained the run's initial weights.
        state_dict: The current weights, needed only to resume.
        optimizer_state: The optimizer's state, needed only to resume.
        history: The losses and gains at each validation.
    """

    recipe: Recipe
    ema_state_dict: dict[str, Tensor]
    data: list[str]
    step: int = 0
    seconds: float = 0.0
    pretrained_steps: int = 0
    state_dict: dict[str, Tensor] = field(default_factory=dict)
    optimizer_state: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def data_seed(self) -> int:
        """The seed for the run's batches, offset so that a warm start does not repeat earlier ones."""
        return self.recipe.seed + self.pretrained_steps

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        entries = vars(self) | {"format": CHECKPOINT_FORMAT, "recipe": serialize_recipe(self.recipe)}
        with stage_output(path) as staged_path:
            with staged_path.open("wb") as file:
                torch.save(entries, file)
            commit_outputs((staged_path, OutputFile(path, overwrite=True)))


def load_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint at `path`, migrating it from an older format if necessary.

    Raises:
        RssrError: If the file is unreadable, damaged or of a newer format.
    """
    try:
        stored = dict(torch.load(path, map_location="cpu", weights_only=True))
        format_number = stored.pop("format")
        if format_number > CHECKPOINT_FORMAT:
            raise RssrError(
                f"{path} has the newer checkpoint format {format_number}. Upgrade RSSR to open it."
            )
        return Checkpoint(
            deserialize_recipe(stored.pop("recipe")), **migrate_checkpoint(stored, format_number)
        )
    except OSError as error:
        raise RssrError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise RssrError(f"{path} is damaged or is not an RSSR checkpoint. Use another file.") from error
