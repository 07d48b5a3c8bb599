"""Shared fixtures. Every test starts with an empty project, default settings and no dock."""

import sys
import traceback

import desktop
import pytest
import scenes
from qgis.core import QgsApplication, QgsProject, QgsSettings
from qgis.utils import iface

from qgis_rssr.common import settings


@pytest.fixture(autouse=True)
def reset_plugin_state(monkeypatch):
    tracebacks = []
    monkeypatch.setattr(
        sys, "excepthook", lambda *exc_info: tracebacks.append("".join(traceback.format_exception(*exc_info)))
    )
    QgsSettings().remove("rssr")
    settings.save_settings(preview=False)  # Saves a subprocess; the preview tests enable it.
    desktop.get_plugin().unload()
    desktop.get_plugin().initGui()
    yield
    desktop.get_plugin().unload()
    desktop.wait_until(lambda: not QgsApplication.taskManager().countActiveTasks())
    settings.save_settings(dock_open=False)
    desktop.get_plugin().initGui()
    iface.mapCanvas().stopRendering()
    QgsProject.instance().clear()
    iface.messageBar().clearWidgets()
    assert not tracebacks, "An exception escaped from a slot:\n" + "\n".join(tracebacks)
    assert not desktop.list_child_processes()


@pytest.fixture
def scene_path(tmp_path):
    return scenes.write_raster(tmp_path / "scene.tif")


@pytest.fixture
def layer(scene_path):
    added_layer = desktop.add_layer(scene_path)
    desktop.zoom_to(added_layer)
    return added_layer


@pytest.fixture(scope="session")
def large_scene_path(tmp_path_factory):
    return scenes.write_large_vrt(tmp_path_factory.mktemp("slow") / "slow.vrt")


@pytest.fixture
def output_directory(tmp_path):
    """An empty output directory."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def log_lines():
    """The messages written to the QGIS log during the test."""
    lines = []

    def record_message(text, *_):
        lines.append(text)

    QgsApplication.messageLog().messageReceived.connect(record_message)
    yield lines
    QgsApplication.messageLog().messageReceived.disconnect(record_message)


@pytest.fixture(scope="session")
def bundled_models():
    return scenes.run_cli("models")


@pytest.fixture(scope="session")
def stochastic_model(bundled_models):
    names = [model["name"] for model in bundled_models if model["samples"]]

    return names[0]
