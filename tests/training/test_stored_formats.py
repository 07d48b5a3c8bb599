"""Checkpoints and recipes on disk, including those of format 1."""

import gzip
import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from rssr.errors import RssrError
from rssr_training.data.batches import BatchDataset
from rssr_training.engine.checkpoint import load_checkpoint
from rssr_training.engine.dotted_keys import flatten_keys
from rssr_training.engine.factory import load_network, load_pretrained
from rssr_training.engine.recipe import deserialize_recipe, serialize_recipe
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer
from rssr_training.networks.fast import FastConfig


@pytest.fixture
def format1_recipes(format1_directory):
    return json.loads((format1_directory / "recipes.json").read_text())


@pytest.fixture
def format1_checkpoint_path(format1_directory, tmp_path):
    path = tmp_path / "last.pt"
    path.write_bytes(gzip.decompress((format1_directory / "last.pt.gz").read_bytes()))
    return path


def test_format1_checkpoint_loads_with_all_state(format1_checkpoint_path):
    stored, checkpoint = torch.load(format1_checkpoint_path), load_checkpoint(format1_checkpoint_path)
    assert checkpoint.recipe.network == FastConfig(4, 1, 1, sharpening_examples=0, harm_weight=0)
    assert (checkpoint.recipe.data.batch_size, checkpoint.recipe.data.encoder_only_batch_size) == (2, 1)
    assert (checkpoint.step, checkpoint.history, checkpoint.data) == (150, stored["history"], stored["data"])
    torch.testing.assert_close(
        [checkpoint.ema_state_dict, checkpoint.state_dict, checkpoint.optimizer_state],
        [stored["averaged"], stored["weights"], stored["optimiser"]],
        rtol=0,
        atol=0,
    )


def test_format1_checkpoint_resumes(format1_checkpoint_path, images, tmp_path):
    initial = load_checkpoint(format1_checkpoint_path)
    Trainer(initial, BatchDataset(images, initial.recipe.data, 0), tmp_path).run(until_step=152)
    resumed = load_checkpoint(format1_checkpoint_path)
    assert (resumed.step, resumed.recipe, resumed.history) == (152, initial.recipe, initial.history)
    adam_state, _ = resumed.optimizer_state
    assert max(state["step"] for state in adam_state.values()) == 152
    assert not torch.equal(resumed.state_dict["first.weight"], initial.state_dict["first.weight"])


def test_format1_bundle_warm_starts(format1_directory, format1_checkpoint_path, images, tmp_path):
    source, initial = load_checkpoint(format1_checkpoint_path), load_pretrained(format1_directory / "bundle")
    assert initial.recipe == source.recipe
    with np.load(format1_directory / "bundle" / "weights.npz") as stored:
        expected = {name: torch.tensor(stored[name]).float() for name in stored}
    torch.testing.assert_close(load_network(initial).state_dict(), expected, rtol=0, atol=0)
    final = Trainer(initial, BatchDataset(images, initial.recipe.data, 0), tmp_path).run(until_step=2)
    assert (final.pretrained_steps, final.step) == (150, 2)


@pytest.mark.parametrize("name", ["fast", "gdrnet", "gdrnet-paper", "diffusion"])
def test_format1_recipe_keeps_every_value(format1_recipes, name):
    stored = flatten_keys(format1_recipes[name])
    migrated = flatten_keys(json.loads(json.dumps(asdict(deserialize_recipe(format1_recipes[name])))))
    added_pattern = r"data\.products\.|context_px|harm_weight|sharpening_examples"
    assert {migrated.pop(key) for key in list(migrated) if re.search(added_pattern, key)} == {0}
    stem = [migrated.pop(key) for key in list(migrated) if key.startswith("network.stem_network.")]
    assert stem == ([32, 9, 4, 0.6] if name.startswith("gdrnet") else [])
    expected = [value for key, value in stored.items() if key not in ("diet.echoes", "network.forced")]
    assert list(migrated.values()) == expected  # Later formats have the same field order.


def test_missing_format1_key_takes_format1_default(format1_recipes):
    stored = format1_recipes["gdrnet"]
    del stored["diet"]["echoes"], stored["diet"]["twins"], stored["schedule"]["muon_rate"]
    recipe = deserialize_recipe(stored)
    assert (recipe.data.use_positive_pairs, recipe.optimizer.muon_lr) == (True, 0.005)
    assert recipe.optimizer.muon_lr != RECIPES["gdrnet"].optimizer.muon_lr


def test_missing_key_in_current_format_is_rejected():
    stored = serialize_recipe(RECIPES["fast"])
    del stored["data"]["batch_size"]
    with pytest.raises(RssrError, match=r"lacks the key 'data\.batch_size'"):
        deserialize_recipe(stored)


@pytest.mark.parametrize("name", ["fast", "gdrnet", "diffusion"])
def test_bundled_model_loads_in_pytorch(name):
    checkpoint = load_pretrained(name)
    assert checkpoint.recipe.model == name
    assert load_network(checkpoint).state_dict().keys() == checkpoint.ema_state_dict.keys()


def test_newer_formats_request_an_upgrade(tmp_path):
    torch.save({"format": 99}, tmp_path / "newer.pt")
    with pytest.raises(RssrError, match=r"format 99.*Upgrade"):
        load_checkpoint(tmp_path / "newer.pt")
    with pytest.raises(RssrError, match=r"format 99.*Upgrade"):
        deserialize_recipe({"format": 99})


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_checkpoint_runs_no_code(tmp_path):
    torch.save({"format": 1, "recipe": TouchOnUnpickle(tmp_path / "marker")}, tmp_path / "untrusted.pt")
    with pytest.raises(RssrError, match=r"untrusted\.pt"):
        load_checkpoint(tmp_path / "untrusted.pt")
    assert not (tmp_path / "marker").exists()
