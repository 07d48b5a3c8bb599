"""The state of a `fusion` run, as tensors and plain values."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rssr.errors import RssrError
from rssr.inference import load_fusion_bundle
from rssr.io import OutputFile, commit_outputs, stage_output
from rssr_training.fusion.network import BRANCH_LAYOUTS, FusionBranch
from rssr_training.fusion.recipe import FusionRecipe

_FORMAT_KEY, _FORMAT = "fusion_format", 1


@dataclass
class FusionCheckpoint:
    """Weights are named `<branch>.<name>`. Without `state_dict`, they are random.

    `steps`, `seconds` and `optimizer_states` are by branch; `gains_db` are those of the last validations.
    """

    recipe: FusionRecipe
    state_dict: dict[str, Tensor] = field(default_factory=dict)
    data: list[str] = field(default_factory=list)
    pretrained_steps: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    optimizer_states: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    gains_db: dict[str, float] = field(default_factory=dict)

    @property
    def total_steps(self) -> int:
        """The number of steps that trained the weights, over all branches and runs."""
        return self.pretrained_steps + sum(self.steps.values())

    def build_network(self) -> nn.ModuleDict:
        """Return the branches, by name.

        Raises:
            RssrError: If the weights do not match the recipe's architecture.
        """
        torch.manual_seed(self.recipe.seed)
        network = nn.ModuleDict(
            {
                name: FusionBranch(BRANCH_LAYOUTS[name], branch.channel_count, branch.hidden_layer_count)
                for name, branch in self.recipe.branches.items()
            }
        )
        try:
            network.load_state_dict(self.state_dict or network.state_dict())
        except RuntimeError as error:
            raise RssrError(
                "The weights do not match the recipe's channel_count and hidden_layer_count. "
                "Use the values that they were trained with."
            ) from error
        return network

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        with stage_output(path) as staged_path:
            with staged_path.open("wb") as file:
                torch.save(vars(self) | {_FORMAT_KEY: _FORMAT, "recipe": asdict(self.recipe)}, file)
            commit_outputs((staged_path, OutputFile(path, overwrite=True)))


def load_fusion_checkpoint(path: Path) -> FusionCheckpoint | None:
    """Read the checkpoint at `path`. Return None if it is not a readable `fusion` checkpoint.

    Raises:
        RssrError: If it has a newer format.
    """
    try:
        stored = dict(torch.load(path, map_location="cpu", weights_only=True))
        if stored.pop(_FORMAT_KEY) > _FORMAT:
            raise RssrError(f"{path} has a newer checkpoint format. Upgrade RSSR to open it.")
        return FusionCheckpoint(FusionRecipe().apply_overrides(stored.pop("recipe")), **stored)
    except OSError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError:
        return None


def load_pretrained_fusion(source: str) -> FusionCheckpoint:
    """Return step 0 of a run that starts from the bundled model, if `source` is "fusion", or a checkpoint.

    Raises:
        RssrError: If `source` is neither.
    """
    if source == "fusion":
        bundle = load_fusion_bundle()
        training, weights = (
            bundle.manifest.training,
            {key: torch.tensor(x) for key, x in bundle.weights.items()},
        )
        return FusionCheckpoint(
            FusionRecipe().apply_overrides(training.recipe), weights, list(training.data), training.steps
        )
    if checkpoint := load_fusion_checkpoint(Path(source)):
        return FusionCheckpoint(
            checkpoint.recipe, checkpoint.state_dict, checkpoint.data, checkpoint.total_steps
        )
    raise RssrError(f"{source} is not a readable fusion checkpoint. Pass one, or the name fusion.")
