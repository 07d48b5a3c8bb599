"""The settings of a `fusion` training run."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from rssr.errors import RssrError
from rssr_training.engine.dotted_keys import flatten_keys, unflatten_keys
from rssr_training.engine.optimizer import OptimizerConfig

type Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class BranchRecipe:
    """The architecture and the training of one branch.

    Attributes:
        channel_count: The width of the hidden layers.
        hidden_layer_count: The number of layers between the first and the last.
        multiband_probability: The probability that a crop comes from a ten-band raster.
        single_guide_probability: The probability that such a crop has one panchromatic guide.
        steps: The maximum number of steps. With 0, the branch keeps its weights.
        minutes: An optional time limit. The schedule follows whichever limit is closer.
        batch_size: The number of crops that are synthesized at once.
        steps_per_batch: Above 1, each batch is cut into patches that are spread over this many steps,
            which suits a CPU.
        epochs_per_batch: The number of passes over each batch. On a CPU, synthesis costs as much as a pass.
    """

    channel_count: PositiveInt
    hidden_layer_count: PositiveInt
    multiband_probability: Probability
    single_guide_probability: Probability
    steps: NonNegativeInt
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 8
    steps_per_batch: PositiveInt = 1
    epochs_per_batch: PositiveInt = 1


@dataclass(frozen=True)
class FusionRecipe:
    """The branches are trained in turn, each with the whole learning rate schedule."""

    x2: BranchRecipe = BranchRecipe(32, 4, 0.8, 0.18, steps=4_059, batch_size=32, steps_per_batch=4)
    x4: BranchRecipe = BranchRecipe(48, 3, 0.55, 0.45, steps=4_301, batch_size=32, steps_per_batch=4)
    sentinel2: BranchRecipe = BranchRecipe(48, 5, 1.0, 0.0, steps=17_965, batch_size=64, steps_per_batch=4)
    optimizer: OptimizerConfig = OptimizerConfig()
    seed: int = 0
    validate_every: PositiveInt = 500

    @property
    def branches(self) -> dict[str, BranchRecipe]:
        """The recipe of each branch."""
        return {"sentinel2": self.sentinel2, "x2": self.x2, "x4": self.x4}

    def apply_overrides(self, overrides: Mapping[str, Any]) -> FusionRecipe:
        """Return this recipe with the JSON values in `overrides`, whose keys are nested or dotted.

        Raises:
            RssrError: If a key is unknown or a value is invalid.
        """
        values, changes = flatten_keys(asdict(self)), flatten_keys(overrides)
        if unknown := [key for key in changes if key not in values]:
            raise RssrError(f"Unknown recipe key {unknown[0]!r}. Use any of: {', '.join(values)}.")
        try:
            return TypeAdapter(FusionRecipe).validate_json(
                json.dumps(unflatten_keys(values | changes)), strict=True
            )
        except ValidationError as error:
            details = error.errors()[0]
            key = ".".join(map(str, details["loc"]))
            raise RssrError(f"Invalid value {details['input']!r} for {key}. {details['msg']}.") from error
