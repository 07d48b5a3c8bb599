"""Settings and runtimes that earlier releases stored open in this release."""

import json
import shutil
from pathlib import Path

import desktop
import pytest
import scenes
from qgis.core import QgsSettings
from qgis.PyQt.QtCore import QSettings

from qgis_rssr.common import settings
from qgis_rssr.common.options import Options
from qgis_rssr.jobs import estimates
from qgis_rssr.runtime import installation

FORMAT_1_DIRECTORY = Path(__file__).with_name("fixtures") / "format1"

pytestmark = pytest.mark.smoke


@pytest.fixture
def format_1_runtime(monkeypatch):
    """Restore the runtime's record and package metadata, and yield its package directory."""
    record = json.loads((FORMAT_1_DIRECTORY / "installed.json").read_text())
    packages_directory = installation.get_runtime_directory() / record["folder"]
    for directory_name in (FORMAT_1_DIRECTORY / "distributions.txt").read_text().split():
        name, version = directory_name.removesuffix(".dist-info").split("-")
        (packages_directory / directory_name).mkdir(parents=True)
        (packages_directory / directory_name / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    shutil.copy(FORMAT_1_DIRECTORY / "installed.json", packages_directory.parent)
    monkeypatch.delenv("RSSR_PYTHON")
    monkeypatch.setattr(installation, "get_python_tag", lambda: record["python"])
    yield packages_directory
    shutil.rmtree(packages_directory.parent)


def test_format_1_settings_are_restored(tmp_path):
    QgsSettings().remove("rssr")
    stored = QSettings(
        str(shutil.copy(FORMAT_1_DIRECTORY / "QGIS3.ini", tmp_path)), QSettings.Format.IniFormat
    )
    for key in stored.allKeys():
        QgsSettings().setValue(key, stored.value(key))
    assert settings.load_preferences() == settings.Preferences(
        python="/opt/rssr/bin/python",
        custom_models=("/data/models/custom.onnx",),
        area_mode="view",
        stack=False,
        preview=False,
        uncertainty=True,
        output_directory="/data/résultats",
    )

    layer = desktop.add_layer(scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(4)))
    desktop.zoom_to(layer)
    form = desktop.open_dock(layer).run_page.form
    (job,) = form.create_jobs()
    assert job.options == Options(
        3, "diffusion", "cpu", (4, 3, 2), sharpness=-0.5, steps=3, seed=7, samples=4
    )
    assert job.uncertainty == Path("/data/résultats/scene_x3_uncertainty.tif")
    assert estimates.estimate_jobs(
        [job], form.get_model()
    ).needs_confirmation  # The stored speed is very low.
    desktop.select_item(form.models.combo, "custom.onnx")
    assert form.models.input_range.text() == "0, 255"


def test_saved_settings_have_format_number_and_format_1_keys():
    settings.save_settings(custom_models=["a"], area_mode="view", output_directory="b")
    stored = [QgsSettings().value(f"rssr/{key}") for key in ("format", "own_models", "area", "output_folder")]
    assert stored == ["1", '["a"]', '"view"', '"b"']


def test_invalid_settings_fall_back_to_defaults(layer):
    invalid_values = {"scale": "8", "area": '"polygon"', "samples": "{", "model": '"removed"', "bands": "[1]"}
    for key, value in {**invalid_values, "own_models": ["not", "json"]}.items():
        QgsSettings().setValue(f"rssr/{key}", value)
    (job,) = desktop.open_dock(layer).run_page.form.create_jobs()
    assert (job.bounds, job.options) == (None, Options(model="fast"))


def test_format_1_runtime_is_used_without_reinstallation(format_1_runtime):
    expected = installation.Runtime(installation.find_qgis_python(), format_1_runtime)
    assert installation.get_current_runtime() == expected


def test_new_record_has_format_number_and_format_1_keys(format_1_runtime):
    installation.activate_runtime(format_1_runtime, "cpu")
    record = json.loads((format_1_runtime.parent / "installed.json").read_text())
    assert record.pop("format") == 1
    assert record.keys() == json.loads((FORMAT_1_DIRECTORY / "installed.json").read_text()).keys()
    assert installation.get_current_runtime().packages_directory == format_1_runtime


def test_runtime_is_rejected_only_for_unmet_requirements(format_1_runtime, tmp_path, monkeypatch):
    requirements_path = tmp_path / "requirements.txt"
    monkeypatch.setattr(installation, "get_requirements_path", lambda variant: requirements_path)
    requirements_path.write_text("numpy>=2\nclick>=8\n")
    assert installation.get_current_runtime().packages_directory == format_1_runtime
    requirements_path.write_text("numpy>=99\nclick>=8\n")
    with pytest.raises(installation.MissingRuntimeError, match=r"needs other packages \(numpy>=99\)"):
        installation.get_current_runtime()
