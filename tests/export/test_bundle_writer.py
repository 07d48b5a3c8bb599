"""Tracing is slow, so each network is traced once, at one scale."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import rssr
from rssr.inference import load_bundle
from rssr_export import bundle_writer, cli
from rssr_export.bundle_writer import export_bundle, publish_bundle, stage_bundle
from rssr_export.graphs import export_graphs
from rssr_export.verification import verify_bundle
from rssr_training.engine.factory import create_checkpoint, load_network, load_pretrained
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.networks.fast import Fast

from ..rasters import make_test_image

pytestmark = pytest.mark.slow
SCALE = 3


@pytest.fixture(scope="module")
def checkpoint():
    return load_pretrained("fast")


@pytest.fixture(scope="module")
def graphs(checkpoint):
    return export_graphs(load_network(checkpoint), [SCALE])


@pytest.fixture(scope="module")
def bundle(checkpoint, graphs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    checkpoint.save(directory / "best.pt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle_writer, "export_graphs", lambda *_: graphs)
        cli.main([str(directory / "best.pt"), "-o", str(directory / "new"), "--name", "new", "--scale", "3"])
    return load_bundle(directory / "new")


def stage_copy(bundle, checkpoint, output_directory):
    contents = {name: bundle.read(name) for name in bundle.manifest.files if name.endswith(".onnx")}
    manifest = replace(bundle.manifest, version="2")
    return stage_bundle(manifest, checkpoint.ema_state_dict, contents, output_directory)


def test_exported_bundle_matches_its_source_and_loads_as_a_checkpoint(bundle, checkpoint):
    pixels = make_test_image(2)
    actual, expected = (rssr.upscale_array(pixels, scale=SCALE, model=x) for x in (bundle.directory, "fast"))
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert (bundle.manifest.name, bundle.manifest.scales) == ("new", (SCALE,))
    assert {array.dtype for array in bundle.weights.values()} == {np.dtype("float16")}
    reloaded = load_pretrained(bundle.directory)
    assert reloaded.recipe == checkpoint.recipe
    torch.testing.assert_close(reloaded.ema_state_dict, checkpoint.ema_state_dict, rtol=0, atol=0)


def test_graphs_contain_no_weights_or_source_paths(graphs):
    assert sum(graph.ByteSize() for graph in graphs.values()) < 250_000
    assert not any(b".py" in graph.SerializeToString() for graph in graphs.values())
    assert all(graph.ir_version <= 10 for graph in graphs.values())


def test_every_bounded_convolution_is_quantized(graphs, checkpoint):
    operators = [node.op_type for node in graphs[f"restorer_x{SCALE}_int8.onnx"].graph.node]
    assert operators.count("QLinearConv") == checkpoint.recipe.network.layers + 2
    assert operators.count("QuantizeLinear") == 1
    assert "DequantizeLinear" not in operators  # The backend converts the residual.


def test_graph_that_differs_from_pytorch_is_not_written(checkpoint, graphs, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_writer, "export_graphs", lambda *_: graphs)
    monkeypatch.setattr("rssr_training.networks.layers.OUTPUT_GAIN", 2.05)
    with pytest.raises(rssr.RssrError, match="float32 x3 restorer graph differs from PyTorch"):
        export_bundle(checkpoint, tmp_path / "model", scales=[SCALE])
    assert not any(tmp_path.iterdir())


def test_halo_that_is_one_pixel_too_small_is_rejected(checkpoint, graphs, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_writer, "export_graphs", lambda *_: graphs)
    monkeypatch.setattr(Fast, "halo_px", load_network(checkpoint).halo_px - 1)
    with pytest.raises(rssr.RssrError, match="beyond the halo"):
        export_bundle(checkpoint, tmp_path / "model", scales=[SCALE])
    assert not any(tmp_path.iterdir())


def test_weights_that_overflow_float16_are_rejected(checkpoint, tmp_path):
    weights = {name: 1e6 * weight.float() for name, weight in checkpoint.ema_state_dict.items()}
    with pytest.raises(rssr.RssrError, match="not finite in float16"):
        export_bundle(replace(checkpoint, ema_state_dict=weights), tmp_path / "model")


@pytest.mark.parametrize("overwrite", [False, True])
def test_directory_of_other_files_is_never_replaced(checkpoint, tmp_path, overwrite):
    (tmp_path / "notes.txt").write_text("user data")
    with pytest.raises(rssr.RssrError, match=tmp_path.name):
        export_bundle(checkpoint, tmp_path, overwrite=overwrite)
    assert (tmp_path / "notes.txt").read_text() == "user data"


def test_file_created_after_staging_is_never_deleted(bundle, checkpoint, tmp_path):
    output_directory = shutil.copytree(bundle.directory, tmp_path / "model")
    with stage_copy(bundle, checkpoint, output_directory) as staged:
        (output_directory / "notes.txt").write_text("user data")
        with pytest.raises(rssr.RssrError, match=r"contains notes\.txt"):
            publish_bundle(staged, output_directory, {}, overwrite=True)
    assert (output_directory / "notes.txt").read_text() == "user data"


def test_old_bundle_is_replaced_only_if_the_move_succeeds(bundle, checkpoint, tmp_path, monkeypatch):
    output_directory, rename = shutil.copytree(bundle.directory, tmp_path / "model"), Path.rename
    with stage_copy(bundle, checkpoint, output_directory) as staged:
        with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
            missing = tmp_path / "missing"
            patch.setattr(Path, "rename", lambda x, to: rename(missing if x == staged.directory else x, to))
            publish_bundle(staged, output_directory, {}, overwrite=True)
        assert load_bundle(output_directory).manifest.version == "1"
        manifest = publish_bundle(staged, output_directory, {"x3 clean": 1.23456}, overwrite=True).manifest
    assert (manifest.version, manifest.scores_db) == ("2", {"x3 clean": 1.235})
    assert list(tmp_path.iterdir()) == [output_directory]


def test_gdrnet_export_matches_pytorch_and_depends_on_its_dcsm_blocks(tmp_path):
    overrides = {"network": {"blocks": 1, "channels": 16, "queue_size": 8, "self_ensemble_flips": 0}}
    checkpoint = create_checkpoint(apply_overrides(RECIPES["gdrnet"], overrides), [])
    # Untrained DCSMs and heads contribute almost nothing, which would hide an error in their graph.
    for name, weight in checkpoint.ema_state_dict.items():
        if name.startswith(("blocks.", "heads.")) and weight.is_floating_point():
            weight += 0.1 * torch.randn_like(weight)
    bundle = export_bundle(checkpoint, tmp_path / "model", scales=[2])  # This compares it with PyTorch.
    pixels = make_test_image(5, dtype="uint16")
    assert rssr.upscale_array(pixels, model=bundle.directory, precision="int8").shape == (5, 96, 112)

    network = load_network(load_pretrained(bundle.directory))
    for parameter in network.blocks.parameters():
        parameter.data.neg_()
    with pytest.raises(rssr.RssrError, match="restorer graph differs from PyTorch"):
        verify_bundle(bundle, network)
