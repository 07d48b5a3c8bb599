"""Loading and unloading the plugin, its entry points, and cleanup on exit."""

import os
import subprocess
import sys
from pathlib import Path

import desktop
import processing
import pytest
import qgis.utils
import qgis_desktop
import scenes
from qgis.core import Qgis, QgsApplication, QgsProcessingUtils, QgsProject, QgsVectorLayer
from qgis.PyQt.QtWidgets import QAction, QDockWidget
from qgis.utils import iface


def get_registered_ui():
    window = iface.mainWindow()
    return {
        "provider": QgsApplication.processingRegistry().providerById("rssr") is not None,
        "toolbar": any(action.objectName() == "rssrUpscale" for action in iface.pluginToolBar().actions()),
        "menu": any(action.text() == "RSSR" for action in iface.rasterMenu().actions()),
        "action": len(window.findChildren(QAction, "rssrUpscale")) == 1,
        "dock": len(window.findChildren(QDockWidget, "rssrDock")) == 1,
    }


def get_context_menu_texts(layer):
    iface.setActiveLayer(layer)
    menu = iface.layerTreeView().menuProvider().createContextMenu()
    return [action.text() for action in menu.actions()]


@pytest.mark.smoke
def test_unload_removes_all_ui_and_reload_restores_it(layer):
    modules = {name: module for name, module in sys.modules.items() if name.startswith("qgis_rssr")}
    canvas_items = len(iface.mapCanvas().scene().items())
    desktop.open_dock(layer)
    assert all(get_registered_ui().values())

    assert qgis.utils.unloadPlugin("qgis_rssr")
    assert not any(get_registered_ui().values())
    assert "Upscale with RSSR…" not in get_context_menu_texts(layer)
    assert len(iface.mapCanvas().scene().items()) == canvas_items
    assert not list(Path(QgsProcessingUtils.tempFolder()).glob("rssr-*"))
    desktop.zoom_to(desktop.add_layer(layer.source(), "signals reach no deleted widget"))

    assert qgis.utils.loadPlugin("qgis_rssr") and qgis.utils.startPlugin("qgis_rssr")
    (result,) = desktop.run_upscale(desktop.open_dock(layer))
    assert all(get_registered_ui().values())
    assert result.width() == 2 * layer.width()
    assert not {"onnxruntime", "rasterio", "torch", "rssr"} & set(sys.modules)

    qgis.utils.unloadPlugin("qgis_rssr")  # Restore the modules that the other tests imported.
    sys.modules.update(modules)
    assert qgis.utils.loadPlugin("qgis_rssr") and qgis.utils.startPlugin("qgis_rssr")


@pytest.mark.smoke
def test_context_menu_action_is_shown_only_for_rasters(layer):
    points = QgsProject.instance().addMapLayer(QgsVectorLayer("Point?crs=EPSG:4326", "points", "memory"))
    assert "Upscale with RSSR…" in get_context_menu_texts(layer)
    assert "Upscale with RSSR…" not in get_context_menu_texts(points)


def test_toolbar_button_checks_selected_layers(tmp_path):
    first, second, third = (desktop.add_layer(scenes.write_raster(tmp_path / f"{n}.tif"), n) for n in "abc")
    layers = desktop.open_dock(first, third).run_page.form.layers
    assert set(layers.get_checked_layers()) == {first, third}
    desktop.open_dock(second)
    assert layers.get_checked_layers() == [second]


@pytest.mark.smoke
def test_unload_closes_processing_dialog_and_detaches_its_algorithms():
    dialog = processing.createAlgorithmDialog("rssr:upscale", {})
    dialog.show()
    retained = QgsApplication.processingRegistry().createAlgorithmById("rssr:check")
    desktop.get_plugin().unload()
    assert not dialog.isVisible()
    assert [algorithm.id() for algorithm in (dialog.algorithm(), retained)] == ["upscale", "check"]
    desktop.close_dialog(dialog)


def test_unload_cancels_running_job(large_scene_path, output_directory):
    desktop.start_slow_job(large_scene_path, output_directory)
    desktop.get_plugin().unload()
    assert not desktop.list_child_processes()
    assert not list(output_directory.iterdir())


def test_closing_qgis_cancels_running_job(large_scene_path, output_directory, tmp_path):
    script = tmp_path / "close_while_busy.py"
    script.write_text(
        f"""
import sys
from pathlib import Path
sys.path.insert(0, {str(Path(__file__).parent)!r})
import desktop
desktop.start_slow_job({str(large_scene_path)!r}, Path({str(output_directory)!r}))
Path({str(tmp_path / "pids")!r}).write_text(" ".join(map(str, desktop.list_child_processes())))
timer = desktop.answer_dialogs("Yes")
"""
    )
    version = Qgis.version().rpartition(".")[0]
    qgis_name = (
        version
        if any(installation.name == version for installation in qgis_desktop.find_installations())
        else "system"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [os.environ["RSSR_PYTHON"], qgis_desktop.__file__, "--qgis", qgis_name, str(script)]
    subprocess.run(command, env=environment, check=True, timeout=desktop.TIMEOUT_SECONDS)
    pids = (tmp_path / "pids").read_text().split()
    assert pids and not any(map(desktop.is_process_running, pids))
    assert not list(output_directory.iterdir())
