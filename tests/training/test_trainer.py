"""The training loop and the `rssr-train` command."""

import importlib
import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import rssr_training
from rssr.inference import load_bundle
from rssr_training import cli
from rssr_training.data.batches import BatchDataset
from rssr_training.engine.checkpoint import load_checkpoint
from rssr_training.engine.factory import create_checkpoint, load_network, load_pretrained
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer

SMALL_RUN = {
    "steps": 2,
    "data.batch_size": 2,
    "data.encoder_only_batch_size": 1,
    "data.patch_px": 32,
    "data.context_px": 0,
    "data.scales": [2],
    "optimizer.warmup_steps": 5,
    "validation_presets": ["x2 s1.2"],
    "bfloat16": False,
}
SMALL_NETWORKS = {
    "fast": {"layers": 2, "sharpening_examples": 16},
    "gdrnet": {"blocks": 1, "channels": 8, "queue_size": 8, "self_ensemble_flips": 1},
    "gdrnet-paper": {"blocks": 1, "channels": 8, "queue_size": 8},
    "diffusion": {"channels": 16, "steps": 2, "perceptual_weight": 0},
}


@pytest.fixture
def run_cli(sample_raster_directory, tmp_path):
    def run(recipe_name, *arguments, **overrides):
        assignments = [f"{key}={json.dumps(value)}" for key, value in (SMALL_RUN | overrides).items()]
        data = ["--data", f"{sample_raster_directory}=1", "--val", str(sample_raster_directory / "0.tif")]
        cli.main([recipe_name, *data, "-o", str(tmp_path), *arguments, "--set", *assignments])
        return load_checkpoint(tmp_path / "last.pt")

    return run


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_resumed_run_is_bit_identical_to_uninterrupted_run(images, tmp_path, name):
    recipe = apply_overrides(RECIPES[name], SMALL_RUN | {"network": SMALL_NETWORKS[name]})
    initial, dataset = create_checkpoint(recipe, []), BatchDataset(images, recipe.data, 0)
    expected = Trainer(initial, dataset, tmp_path / "uninterrupted").run()
    paused = Trainer(initial, dataset, tmp_path).run(until_step=1)
    resumed = Trainer(load_checkpoint(tmp_path / "last.pt"), dataset, tmp_path).run()
    assert (paused.step, resumed.step) == (1, 2)
    assert not torch.equal(
        *(torch.cat([w.flatten() for w in run.state_dict.values()]) for run in (paused, resumed))
    )
    torch.testing.assert_close(resumed.state_dict, expected.state_dict, rtol=0, atol=0)
    torch.testing.assert_close(resumed.ema_state_dict, expected.ema_state_dict, rtol=0, atol=0)
    assert [path.name for path in (tmp_path / "uninterrupted").iterdir()] == ["last.pt"]


def test_warm_start_validates_logs_and_writes_history(run_cli, tmp_path, capsys):
    checkpoint = run_cli("fast", "--warm-start", "fast", validate_every=1, **{"optimizer.warmup_steps": 100})
    assert checkpoint.pretrained_steps > 10_000
    assert [entry["step"] for entry in checkpoint.history] == [1, 2]
    assert load_checkpoint(tmp_path / "best.pt").history[-1]["gains_db"]["x2 s1.2"] > 4
    assert json.loads((tmp_path / "history.json").read_text()) == checkpoint.history
    assert capsys.readouterr().out.count("mean gain") == 2
    with Image.open(tmp_path / "curves.png") as curves:
        pixels = np.asarray(curves.convert("RGB"))
    is_curve = (pixels == (31, 119, 180)).all(2)  # Matplotlib's first line color
    assert all(panel.any(0).mean() > 0.5 for panel in np.array_split(is_curve, 2, axis=1))


@pytest.mark.slow
def test_120_steps_from_random_weights_beat_bicubic(run_cli):
    checkpoint = run_cli(
        "fast", steps=120, network=SMALL_NETWORKS["fast"], **{"data.encoder_only_batch_size": 8}
    )
    assert checkpoint.history[-1]["gains_db"]["x2 s1.2"] > 1


def test_warm_start_adds_and_fits_a_missing_sharpening_estimator(run_cli, format1_directory):
    network = {"channels": 4, "layers": 1, "sharpening_examples": 16}
    checkpoint = run_cli("fast", "--warm-start", str(format1_directory / "bundle"), network=network)
    assert checkpoint.pretrained_steps == 150
    assert checkpoint.state_dict["encoder.sharpening.is_fitted"] == 1
    assert checkpoint.state_dict["encoder.sharpening.feature_means"].any()


def test_concurrent_runs_finish_in_their_own_directories(sample_raster_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("rssr_training.engine.concurrent._CHUNK_SIZE", 2)
    overrides = SMALL_RUN | {"data.band_counts": [3], "data.batch_size": 1}
    cli.main(
        [
            *(
                "fast",
                "gdrnet",
                "--warm-start",
                str(load_bundle("fast").directory.parent),
                "-o",
                str(tmp_path),
            ),
            *(
                "--data",
                str(sample_raster_directory),
                "--val",
                str(sample_raster_directory / "0.tif"),
                "--set",
            ),
            *(f"{key}={json.dumps(value)}" for key, value in overrides.items()),
        ]
    )
    for name in ("fast", "gdrnet"):
        checkpoint = load_checkpoint(tmp_path / name / "last.pt")
        assert (checkpoint.recipe.model, checkpoint.step) == (name, 2)
        assert checkpoint.history[-1]["gains_db"]["x2 s1.2"] > 3


def test_init_stem_accepts_a_network_without_the_sharpening_estimator(run_cli, format1_directory):
    network = SMALL_NETWORKS["gdrnet"] | {"stem_network": {"channels": 4, "layers": 1}}
    checkpoint = run_cli("gdrnet", "--init-stem", str(format1_directory / "bundle"), network=network)
    assert checkpoint.step == 2
    assert checkpoint.recipe.network.stem_network.sharpening_examples == 0


def test_init_stem_loads_and_freezes_pretrained_weights(run_cli):
    checkpoint = run_cli("gdrnet", "--init-stem", "fast", network=SMALL_NETWORKS["gdrnet"])
    expected = load_network(load_pretrained("fast")).state_dict(prefix="stem.")
    assert checkpoint.step == 2
    for state_dict in (checkpoint.state_dict, checkpoint.ema_state_dict):
        torch.testing.assert_close({name: state_dict[name] for name in expected}, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "overrides", "message"),
    [
        (["fast", "--warm-start", "fast"], {"network.layers": 2}, "weights do not match"),
        (["fast", "--warm-start", "gdrnet"], {}, "is a gdrnet network, not fast"),
        (["fast", "--init-stem", "fast"], {}, "applies only to gdrnet"),
        (["gdrnet", "--init-stem", "gdrnet"], {}, "cannot be a stem"),
        (["gdrnet", "--init-stem", "fast"], {"network.stem_frozen": False}, "no frozen stem"),
        (["gdrnet-paper", "--init-stem", "fast"], {}, "no frozen stem"),
    ],
)
def test_incompatible_initial_weights_are_rejected(run_cli, tmp_path, arguments, overrides, message):
    with pytest.raises(SystemExit, match=message):
        run_cli(*arguments, **overrides)
    assert not any(tmp_path.iterdir())


def test_import_on_older_python_names_required_version(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 13, 0))
    with pytest.raises(ImportError, match=r"requires Python 3\.14"):
        importlib.reload(rssr_training)
