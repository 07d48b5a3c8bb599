"""Upgrades of stored recipes and checkpoints to the current formats.

A recipe has its own format number, because both checkpoints and manifests contain one. To add a recipe key,
increment RECIPE_FORMAT and add a step to `migrate_recipe` that sets the value which older runs used.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from rssr.errors import RssrError
from rssr_training.engine.dotted_keys import flatten_keys

RECIPE_FORMAT = 3
CHECKPOINT_FORMAT = 2

# Format 1 to format 2. None drops the key.
_RECIPE_KEYS_1_TO_2: dict[str, str | None] = {
    "diet.patches": "data.batch_size",
    "diet.extras": "data.encoder_only_batch_size",
    "diet.patch_px": "data.patch_px",
    "diet.scales": "data.scales",
    "diet.band_counts": "data.band_counts",
    "diet.shrunk": "data.downscale_probability",
    "diet.regraded": "data.color_jitter_probability",
    "diet.compressed": "data.jpeg_probability",
    "diet.misleading": "data.hard_negative_probability",
    "diet.uneven": "data.uneven_contrast_probability",
    "diet.twins": "data.use_positive_pairs",
    "diet.mix.clean": "data.degradations.clean",
    "diet.mix.slight": "data.degradations.mild_blur",
    "diet.mix.isotropic": "data.degradations.isotropic",
    "diet.mix.sensor": "data.degradations.sensor",
    "diet.mix.general": "data.degradations.anisotropic",
    "diet.mix.jpeg": "data.degradations.jpeg_probability",
    "diet.mix.deep": "data.degradations.high_bit_depth_probability",
    "schedule.muon_rate": "optimizer.muon_lr",
    "schedule.adam_rate": "optimizer.adam_lr",
    "schedule.weight_decay": "optimizer.weight_decay",
    "schedule.warmup_steps": "optimizer.warmup_steps",
    "schedule.decay": "optimizer.decay_fraction",
    "schedule.factors": "optimizer.lr_milestones",
    "averaged_steps": "ema_window_steps",
    "conditions": "validation_presets",
    "network.front": "network.frontend",
    "network.mirrors": "network.self_ensemble_flips",
    "network.queue": "network.queue_size",
    "network.pretraining": "network.pretraining_fraction",
    "network.last_level": "network.min_noise_level",
    "network.lattice_weight": "network.checkerboard_weight",
    "network.spread_weight": "network.spread_error_weight",
    "diet.echoes": None,
    "network.forced": None,
}
# With the values that describe a format-1 run.
_RECIPE_KEYS_ADDED_IN_2 = {
    "data.products.orthorectified": 0.0,
    "data.products.reprojected": 0.0,
    "data.products.sharpened": 0.0,
    "data.products.point_targets": 0.0,
    "data.products.radar_db": 0.0,
    "data.products.integer_dem": 0.0,
}
_RECIPE_KEYS_ADDED_IN_3 = {"data.context_px": 0, "data.products.mosaic": 0.0}
_NETWORK_KEYS_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "fast": {"network.sharpening_examples": 0, "network.harm_weight": 0.0},
    "gdrnet": {
        "network.harm_weight": 0.0,
        "network.stem_network.channels": 32,
        "network.stem_network.layers": 9,
        "network.stem_network.kernels": 4,
        "network.stem_network.sharpening_examples": 0,
        "network.stem_network.label_weight": 0.6,
        "network.stem_network.harm_weight": 0.0,
    },
}
_CHECKPOINT_KEYS_1_TO_2 = {
    "averaged": "ema_state_dict",
    "weights": "state_dict",
    "optimiser": "optimizer_state",
    "earlier_steps": "pretrained_steps",
}


def migrate_recipe(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe from a checkpoint or a manifest as dotted keys of RECIPE_FORMAT.

    Raises:
        RssrError: If the recipe's format is newer than RECIPE_FORMAT.
    """
    values = flatten_keys(stored)
    format_number = values.pop("format", 1)  # Format 1 stored no number.
    if format_number not in range(1, RECIPE_FORMAT + 1):
        raise RssrError(f"The recipe has format {format_number!r}, not 1 to {RECIPE_FORMAT}. Upgrade RSSR.")
    if format_number < 2:
        # In format 1, a missing key meant the value in the model's default recipe of that release.
        defaults = json.loads((files(__package__) / "format1_defaults.json").read_bytes())
        values = flatten_keys(defaults.get(values.get("model"), {})) | values
        values = {
            new_key: value for key, value in values.items() if (new_key := _RECIPE_KEYS_1_TO_2.get(key, key))
        } | _RECIPE_KEYS_ADDED_IN_2
    if format_number < 3:
        values |= _RECIPE_KEYS_ADDED_IN_3 | _NETWORK_KEYS_ADDED_IN_3.get(values.get("model", ""), {})
    return values


def migrate_checkpoint(stored: Mapping[str, Any], format_number: int) -> dict[str, Any]:
    """Return the entries of a checkpoint of `format_number` under the keys of CHECKPOINT_FORMAT."""
    renames = _CHECKPOINT_KEYS_1_TO_2 if format_number < 2 else {}
    return {renames.get(key, key): value for key, value in stored.items()}
