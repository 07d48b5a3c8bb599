"""What the plugin reads without a running backend agrees with the backend."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import rssr
from qgis_rssr.runtime.manifests import DEFAULT_MODEL, read_bundled_model_names
from qgis_rssr.runtime.requirements import find_unmet_requirements
from qgis_rssr.runtime.results import parse_model


def test_manifests_give_the_models_and_default_that_the_backend_lists():
    output = subprocess.check_output([sys.executable, "-m", "rssr", "models", "--json"], text=True)
    models = [parse_model(event, event["name"]) for event in map(json.loads, output.splitlines())]
    models.sort(key=lambda model: model.core_seconds_per_megapixel)
    names = read_bundled_model_names(Path(rssr.__file__).with_name("models"))
    assert names == [model.name for model in models]
    assert [model.name for model in models if model.is_default] == [DEFAULT_MODEL]


@pytest.mark.parametrize(
    ("requirement", "is_met"),
    [
        ("onnxruntime-gpu[cuda,cudnn]>=1.21", True),
        ("onnxruntime-gpu[cuda,other]>=1.21", False),
        ("typing-extensions", True),
        ("typing-extensions>=4.9", True),
        ("typing-extensions>=4.10.0", True),
        ("typing-extensions>=4.11", False),
        ("typing-extensions<4", False),
        ("scipy>=1", False),
    ],
)
def test_requirement_is_met_if_unchanged_or_installed(requirement, is_met, tmp_path):
    (tmp_path / "typing_extensions-4.10.0.dist-info").mkdir()
    (tmp_path / "typing_extensions-4.10.0.dist-info" / "METADATA").write_text("Version: 4.10.0\n")
    unmet = find_unmet_requirements(requirement, "onnxruntime-gpu[cuda,cudnn]>=1.21\n", tmp_path)
    assert unmet == ([] if is_met else [requirement])
