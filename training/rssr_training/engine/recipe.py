"""The recipe: all settings of a training run, as one validated value."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rssr.errors import RssrError
from rssr_training.data.batches import DataConfig
from rssr_training.engine.dotted_keys import flatten_keys, unflatten_keys
from rssr_training.engine.migrations import RECIPE_FORMAT, migrate_recipe
from rssr_training.engine.optimizer import OptimizerConfig
from rssr_training.engine.validation import VALIDATION_PRESET_NAMES
from rssr_training.networks.diffusion import DiffusionConfig
from rssr_training.networks.fast import FastConfig
from rssr_training.networks.gdrnet import GdrnetConfig

NETWORK_CONFIGS: dict[str, type] = {"fast": FastConfig, "gdrnet": GdrnetConfig, "diffusion": DiffusionConfig}


@dataclass(frozen=True)
class Recipe[NetworkConfig = Any]:
    """The settings of a training run. Nested fields are addressed by dotted keys, as in `--set`.

    Adding, removing or renaming a field at any depth changes the stored format: see `migrations`.

    Attributes:
        model: The architecture, a key of NETWORK_CONFIGS.
        network: That architecture's configuration.
        steps: The maximum number of steps.
        minutes: An optional time limit. The schedule follows whichever limit is closer, so only a run
            without it is bit-reproducible.
        data: The contents of the batches.
        optimizer: The learning rates and their schedule.
        bfloat16: Whether to use mixed precision on devices that support it.
        seed: The seed of the initial weights, the batches and the noise.
        ema_window_steps: The window of the weights' exponential moving average.
        validate_every: The number of steps between validations.
        validation_presets: The names of the degradation presets to validate on.
    """

    model: str
    network: NetworkConfig
    steps: int
    minutes: float | None = None
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    bfloat16: bool = True
    seed: int = 0
    ema_window_steps: int = 500
    validate_every: int = 2000
    validation_presets: tuple[str, ...] = (
        "x4 clean",
        "x4 s2.4",
        "x4 aniso n15",
        "x3 s0.8",
        "x2 clean",
        "x2 s0.6",
        "x2 s1.2",
    )

    def __post_init__(self) -> None:
        if unknown := [name for name in self.validation_presets if name not in VALIDATION_PRESET_NAMES]:
            raise RssrError(
                f"Unknown preset {unknown[0]!r} in validation_presets. "
                f"Use any of: {', '.join(VALIDATION_PRESET_NAMES)}."
            )


def apply_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with the JSON values in `overrides`, whose keys are nested or dotted.

    Raises:
        RssrError: If a key is unknown or a value is invalid.
    """
    return _parse_recipe(flatten_keys(asdict(recipe)) | flatten_keys(overrides))


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return `recipe` as JSON values with its format number, for a checkpoint or a manifest."""
    return {"format": RECIPE_FORMAT, **asdict(recipe)}


def deserialize_recipe(stored: Mapping[str, Any]) -> Recipe:
    """Rebuild a recipe that was stored in any format, without using a current default.

    Raises:
        RssrError: If the format is newer than RECIPE_FORMAT, or a key is missing, unknown or invalid.
    """
    return _parse_recipe(migrate_recipe(stored))


def _parse_recipe(values: dict[str, Any]) -> Recipe:
    """Validate `values`, which must have exactly the dotted keys of its model's recipe."""
    model = values.get("model")
    if not isinstance(model, str) or model not in NETWORK_CONFIGS:
        raise RssrError(f"Unknown network {model!r} in the recipe. Use one of: {', '.join(NETWORK_CONFIGS)}.")
    config_type = NETWORK_CONFIGS[model]
    expected_keys = flatten_keys(asdict(Recipe(model, config_type(), steps=1)))
    if unknown := [key for key in values if key not in expected_keys]:
        raise RssrError(f"Unknown recipe key {unknown[0]!r}. Use any of: {', '.join(expected_keys)}.")
    if missing := [key for key in expected_keys if key not in values]:
        raise RssrError(f"The stored recipe lacks the key {missing[0]!r}. Use an undamaged copy of the file.")
    try:
        adapter = TypeAdapter(Recipe[config_type])  # type: ignore[valid-type]
        return adapter.validate_json(json.dumps(unflatten_keys(values)), strict=True)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        raise RssrError(
            f"Invalid value {details['input']!r} for the recipe key {key}. {details['msg']}."
        ) from error
