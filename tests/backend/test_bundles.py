"""Loading and validation of model bundles."""

import json
import shutil

import numpy as np
import pytest

import rssr
from rssr.inference.bundle import load_bundle

from ..rasters import make_test_image


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(load_bundle("fast").directory, tmp_path / "my modèl")


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_copied_bundle_loads_by_directory_or_manifest_path(directory):
    expected = rssr.upscale_array(make_test_image(), model=" FAST ")
    for model in (directory, str(directory / "manifest.json")):
        assert np.array_equal(rssr.upscale_array(make_test_image(), model=model), expected)


def test_unknown_model_name_error_lists_bundled_models():
    with pytest.raises(rssr.RssrError, match=r"quick.*fast"):
        load_bundle("quick")


@pytest.mark.parametrize("file", ["manifest.json", "weights.npz", "encoder.onnx", "restorer_x2_float32.onnx"])
@pytest.mark.parametrize("corruption", ["removed", "truncated"])
def test_damaged_bundle_error_names_the_file(directory, file, corruption):
    if corruption == "removed":
        (directory / file).unlink()
    else:
        (directory / file).write_bytes((directory / file).read_bytes()[:-20])
    with pytest.raises(rssr.RssrError, match=rf"{file}.*my modèl"):
        rssr.upscale_array(make_test_image(), model=directory)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 99, "novelty": 1}, "newer format 99"),
        ({"files": {"../weights.npz": ""}}, "not a plain name"),
        ({"files": {"/weights.npz": ""}}, "not a plain name"),
        ({"base": "../fast"}, "not a plain name"),
        ({"base": "future"}, "model 'future' is not installed"),
        ({"halo_px": -3}, "out of range"),
        ({"scales": "many"}, "out of range"),
        ({"training": None}, "manifest.json"),
    ],
)
def test_invalid_manifest_is_rejected(directory, changes, cause):
    edit_manifest(directory, **changes)
    with pytest.raises(rssr.RssrError, match=rf"{cause}.*my modèl"):
        rssr.upscale_array(make_test_image(), model=directory)
