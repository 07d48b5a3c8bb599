"""The dock, from the toolbar button to the output layer."""

import os
import shutil
import signal

import desktop
import numpy as np
import pytest
import scenes
from osgeo import gdal
from qgis.core import (
    QgsContrastEnhancement,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeature,
    QgsGeometry,
    QgsPalettedRasterRenderer,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.utils import iface
from scenes import LEFT, TOP

from qgis_rssr.common import settings
from qgis_rssr.jobs import estimates
from qgis_rssr.runtime import client
from qgis_rssr.ui import model_picker

AREA = QgsRectangle(LEFT + 105, TOP - 305, LEFT + 395, TOP - 95)
SNAPPED_AREA = QgsRectangle(LEFT + 100, TOP - 310, LEFT + 400, TOP - 90)


def set_stretch(layer, channel, minimum, maximum):
    enhancement = QgsContrastEnhancement(layer.dataProvider().dataType(1))
    enhancement.setContrastEnhancementAlgorithm(
        enhancement.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
    )
    enhancement.setMinimumValue(minimum)
    enhancement.setMaximumValue(maximum)
    getattr(layer.renderer(), f"set{channel}ContrastEnhancement")(enhancement)


@pytest.mark.smoke
def test_output_matches_cli_and_is_added_above_source_with_its_style(tmp_path):
    scene_path = scenes.write_raster(
        tmp_path / "scene.tif", 40 * scenes.make_test_image(4, 300, 280), "uint16"
    )
    top = desktop.add_layer(scene_path, "top")
    layer = QgsProject.instance().addMapLayer(top.clone(), False)
    layer.setName("scene")
    group = QgsProject.instance().layerTreeRoot().addGroup("group")
    group.addLayer(layer)
    layer.renderer().setRedBand(4)
    set_stretch(layer, "Red", 1000, 7000)
    layer.brightnessFilter().setBrightness(20)
    layer.setOpacity(0.8)

    dock = desktop.open_dock(layer)
    assert dock.run_page.estimate.text().startswith(
        "Pixels of 10 m become 5 m\n560 \u00d7 600 px, up to 2.9 MB, about"
    )
    (result,) = desktop.run_upscale(dock)

    scenes.assert_same_raster(result.source(), scenes.run_cli_upscale(scene_path, tmp_path / "expected.tif"))
    assert [node.layer() for node in group.children()] == [result, layer]
    assert desktop.get_rgb_bands(result) == (4, 2, 3)
    assert result.renderer().redContrastEnhancement().maximumValue() == 7000
    assert (result.brightnessFilter().brightness(), result.opacity()) == (20, 0.8)
    dataset = gdal.Open(result.source())
    assert dataset.GetFileList()[:2] == [result.source(), f"{result.source()}.ovr"]
    assert dataset.GetRasterBand(1).GetOverviewCount() > 0
    assert result.isTemporary() and result.name() == "scene x2 (temporary)"


def test_report_lists_mean_shift_per_band(layer, scene_path, tmp_path):
    page = desktop.open_dock(layer).run_page
    (result,) = desktop.run_upscale(desktop.get_plugin().dock)
    desktop.click_button(page.report_button)
    assert page.report_window.isVisible() and "Mean shift" in page.report_window.browser.toPlainText()
    shifts = scenes.read_pixels(result.source()).mean(axis=(1, 2)) - scenes.read_pixels(scene_path).mean(
        axis=(1, 2)
    )
    rows = page.report_window.reports[0].table[1:]
    assert all(row[1].endswith(" (good)") for row in rows)
    assert [float(row[1].split()[0]) for row in rows] == pytest.approx(shifts, rel=0.06, abs=1e-3)


def test_options_are_applied_and_persist_across_reload(tmp_path, output_directory):
    scene_path = scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(5), "int16")
    layer = desktop.add_layer(scene_path)
    form = desktop.open_dock(layer).run_page.form
    desktop.click_button(form.scales.button(3))
    form.advanced.bands.setText("3, 2, 1")
    form.output_directory.setFilePath(str(output_directory))
    desktop.select_item(form.advanced.device, "CPU")
    form.preview.slider.setValue(-5)
    (output_directory / "scene_x3.tif").write_text("an earlier result")

    desktop.get_plugin().unload()
    desktop.get_plugin().initGui()
    (result,) = desktop.run_upscale(desktop.open_dock(layer))

    options = ("--scale", 3, "--bands", "3,2,1", "--device", "cpu", "--sharpness", -0.5)
    scenes.assert_same_raster(
        output_directory / "scene_x3_2.tif", scenes.run_cli_upscale(scene_path, tmp_path / "e.tif", *options)
    )
    assert (output_directory / "scene_x3.tif").read_text() == "an earlier result"
    assert desktop.get_rgb_bands(result) == (3, 2, 1)


def test_map_view_area_is_reprojected_to_layer_crs(layer):
    mercator = QgsCoordinateReferenceSystem("EPSG:3857")
    form = desktop.open_dock(layer).run_page.form
    QgsProject.instance().setCrs(mercator)
    to_map = QgsCoordinateTransform(layer.crs(), mercator, QgsProject.instance())
    iface.mapCanvas().setExtent(to_map.transformBoundingBox(AREA))
    desktop.select_item(form.area.mode_combo, "Map view")
    (result,) = desktop.run_upscale(desktop.get_plugin().dock)
    visible_extent = to_map.transformBoundingBox(
        iface.mapCanvas().extent(), to_map.ReverseTransform
    ).intersect(layer.extent())
    assert result.extent().contains(visible_extent) and visible_extent.buffered(10).contains(result.extent())
    assert result.extent().area() < layer.extent().area()

    iface.mapCanvas().setExtent(QgsRectangle(-2e7, -2e7, 2e7, 2e7))
    assert form.create_jobs()[0].bounds is None


@pytest.mark.smoke
def test_drawn_rectangle_output_equals_crop_of_full_output(layer, scene_path, tmp_path):
    dock, canvas = desktop.open_dock(layer), iface.mapCanvas()
    tool = canvas.mapTool()
    desktop.select_item(dock.run_page.form.area.mode_combo, "Drawn")
    desktop.wait_until_idle()
    assert not dock.run_page.run_button.isEnabled() and "Draw the area" in dock.run_page.estimate.text()

    corners = [(AREA.xMinimum(), AREA.yMinimum()), (AREA.xMaximum(), AREA.yMaximum())]
    start, end = (
        canvas.getCoordinateTransform().transform(*corner).toQPointF().toPoint() for corner in corners
    )
    desktop.drag_mouse(canvas.viewport(), start, end)
    assert canvas.mapTool() is tool
    (result,) = desktop.run_upscale(dock)

    assert result.extent() == SNAPPED_AREA
    full_pixels = scenes.read_pixels(scenes.run_cli_upscale(scene_path, tmp_path / "full.tif")).astype(int)
    assert np.abs(scenes.read_pixels(result.source()) - full_pixels[:, 18:62, 20:80]).max() <= 1


def test_layer_extent_sets_area_and_disjoint_area_is_rejected(layer):
    plots = QgsVectorLayer("Polygon?crs=EPSG:4326", "plots", "memory")
    to_degrees = QgsCoordinateTransform(layer.crs(), plots.crs(), QgsProject.instance())
    feature = QgsFeature()
    feature.setGeometry(QgsGeometry.fromRect(to_degrees.transformBoundingBox(AREA)))
    plots.dataProvider().addFeatures([feature])
    QgsProject.instance().addMapLayer(plots)
    dock = desktop.open_dock(layer)
    desktop.select_item(dock.run_page.form.area.mode_combo, "Another")
    dock.run_page.form.area.layer_combo.setLayer(plots)
    assert desktop.run_upscale(dock)[0].extent() == SNAPPED_AREA

    desktop.select_item(dock.run_page.form.area.mode_combo, "Map view")
    desktop.zoom_to(layer, QgsRectangle(LEFT + 5000, TOP, LEFT + 6000, TOP + 1000))
    desktop.wait_until_idle()
    assert dock.run_page.estimate.text() == "The area lies outside scene. Choose one that overlaps it."
    assert not dock.run_page.run_button.isEnabled()


@pytest.mark.smoke
def test_queue_reports_failed_job_and_runs_remaining_jobs(tmp_path, log_lines):
    name = '<b>bold</b> & "quoted" $(x) {0} é'
    valid_layer = desktop.add_layer(scenes.write_raster(tmp_path / "-a 'b' é;.tif"), name)
    complex_layer = desktop.add_layer(
        scenes.write_raster(tmp_path / "<i>sar.tif", dtype="complex64"), "<i>sar"
    )
    dock = desktop.open_dock(valid_layer, complex_layer)
    assert "2 layers" in dock.run_page.estimate.text()
    (result,) = desktop.run_upscale(dock)

    assert result.name() == f"{name} x2 (temporary)"
    success, failure = sorted(desktop.get_messages(), key=lambda text: "sar" in text)
    assert f"Added {name} x2" in success
    assert "<i>sar" in failure and "complex" in failure
    assert any("exited with status 1" in line for line in log_lines)
    assert name in dock.run_page.report_window.browser.toPlainText()


@pytest.mark.smoke
def test_cancel_clears_queue_and_removes_processes_and_files(large_scene_path, output_directory):
    page = desktop.start_slow_job(large_scene_path, output_directory).run_page
    desktop.wait_until(lambda: page.run_button.text() == "Add to queue")
    dialog_timer = desktop.answer_dialogs("Yes")
    desktop.click_button(page.run_button)
    dialog_timer.deleteLater()
    assert page.progress.heading.text() == "slow, then 1 more"

    desktop.click_button(page.progress.cancel_button)
    desktop.wait_until_idle()
    assert not desktop.list_child_processes() and not list(output_directory.iterdir())
    assert len(desktop.list_layers()) == 1 and not desktop.get_messages()
    assert not page.progress.isVisible() and page.run_button.text() == "Upscale"


def test_cancel_kills_unresponsive_backend(large_scene_path, output_directory):
    page = desktop.start_slow_job(large_scene_path, output_directory).run_page
    os.kill(*desktop.list_child_processes(), signal.SIGSTOP)
    desktop.click_button(page.progress.cancel_button)
    desktop.wait_until_idle()
    assert not desktop.list_child_processes() and not list(output_directory.iterdir())


def test_backend_crash_is_reported_and_next_job_runs(large_scene_path, output_directory, scene_path):
    dock = desktop.start_slow_job(large_scene_path, output_directory)
    os.kill(*desktop.list_child_processes(), signal.SIGKILL)
    desktop.wait_until_idle()
    (message,) = desktop.get_messages()
    assert message.startswith("RSSR: The backend stopped unexpectedly")
    assert "try a smaller area" in message and message.endswith("(Layer: slow)")
    assert not list(output_directory.iterdir())
    assert len(desktop.run_upscale(desktop.open_dock(desktop.add_layer(scene_path)))) == 1
    assert not dock.run_page.queue.jobs


def test_first_time_estimate_is_scaled_by_the_measured_cost_factor(layer, monkeypatch):
    monkeypatch.setattr(client, "measure_cost_factor", lambda *_: 1e6)
    monkeypatch.setattr(model_picker, "_cost_factors", {})
    assert desktop.open_dock(layer).run_page.estimate.text().endswith(" h")


def test_long_job_requires_confirmation(layer):
    dock = desktop.open_dock(layer)
    (job,) = dock.run_page.form.create_jobs()
    estimates.update_speed_factor(job, dock.run_page.form.get_model(), seconds=7200)
    questions = []
    dialog_timer = desktop.answer_dialogs("No", questions)
    assert desktop.run_upscale(dock) == []
    dialog_timer.deleteLater()
    assert len(questions) == 1 and "about 2 h" in questions[0] and "lost when QGIS closes" in questions[0]


def test_palette_expands_to_rgb_and_categorical_layer_is_rejected(tmp_path):
    palette = desktop.add_layer(
        scenes.write_raster(tmp_path / "map.tif", scenes.make_test_image(1), edit=scenes.add_palette)
    )
    dock = desktop.open_dock(palette)
    (result,) = desktop.run_upscale(dock)
    assert desktop.get_rgb_bands(result) == (1, 2, 3) and "palette" in desktop.get_messages()[0]

    classes = desktop.add_layer(
        scenes.write_raster(tmp_path / "classes.tif", scenes.make_test_image(1) // 50), "cover"
    )
    classes.setRenderer(QgsPalettedRasterRenderer(classes.dataProvider(), 1, []))
    desktop.open_dock(classes)
    assert "cover is styled as categorical" in dock.run_page.estimate.text()
    assert not dock.run_page.run_button.isEnabled()


@pytest.mark.smoke
def test_dock_fits_a_short_panel_opens_its_manual_and_reopens_until_closed(layer):
    dock = desktop.open_dock(layer)
    page = dock.run_page
    assert dock.minimumSizeHint().height() < 240 and page.form.output_directory.isVisible()
    for control in (page.form.stack, page.form.scales.button(1), page.report_button):
        assert control.isVisible() and not control.isEnabled() and control.accessibleDescription()
    desktop.click_button(page.help_button)
    text = page.help_window.browser.toPlainText()
    assert text.startswith("The QGIS plugin") and "Compare on the map" in text

    plugin = desktop.get_plugin()
    plugin.unload()
    plugin.initGui()
    assert plugin.dock.isVisible()
    plugin.dock.close()
    plugin.unload()
    plugin.initGui()
    assert plugin.dock is None


def test_job_finishes_after_source_layer_is_removed(layer):
    dock = desktop.open_dock(layer)
    desktop.click_button(dock.run_page.run_button)
    assert dock.run_page.progress.bar.maximum() == 0  # A busy indicator, until the first tile is done.
    QgsProject.instance().removeMapLayer(layer)
    desktop.wait_until_idle()
    assert [project_layer.name() for project_layer in desktop.list_layers()] == ["scene x2 (temporary)"]


def test_model_list_contains_bundled_and_custom_models(layer, bundled_models, tmp_path):
    picker = desktop.open_dock(layer).run_page.form.models
    default = next(model for model in bundled_models if model["default"])
    assert {picker.combo.itemText(n) for n in range(picker.combo.count())} == {
        m["name"] for m in bundled_models
    }
    assert (picker.combo.currentText(), picker.summary.text()) == (default["name"], default["summary"])

    picker.add_custom_model(str(tmp_path))
    desktop.wait_until_idle()
    assert str(tmp_path) in desktop.get_messages()[0] and picker.combo.count() == len(bundled_models)

    custom_path = shutil.copytree(default["path"], tmp_path / "my sensor")
    picker.add_custom_model(str(custom_path))
    desktop.wait_until_idle()
    desktop.get_plugin().unload()
    desktop.get_plugin().initGui()
    dock = desktop.open_dock(layer)
    assert dock.run_page.form.models.combo.currentText() == "my sensor (custom)"
    assert dock.run_page.form.create_jobs()[0].options.model == str(custom_path)
    assert len(desktop.run_upscale(dock)) == 1

    dock.run_page.form.models.remove_action.trigger()
    assert settings.load_preferences().custom_models == ()
    assert dock.run_page.form.models.combo.currentText() == default["name"]


@pytest.mark.smoke
def test_stochastic_model_adds_uncertainty_layer_with_color_ramp(layer, scene_path, stochastic_model):
    dock = desktop.open_dock(layer)
    form = dock.run_page.form
    assert not form.sampling.isEnabled() and "stochastic" in form.sampling.toolTip()
    desktop.select_item(form.models.combo, stochastic_model)
    assert form.sampling.isEnabled()
    form.sampling.steps.setValue(2)
    form.sampling.seed.setValue(7)
    desktop.click_button(form.sampling.uncertainty)
    assert form.sampling.samples.value() > 1
    form.sampling.samples.setValue(2)
    uncertainty_layer, result = desktop.run_upscale(dock)

    scenes.assert_samples_match_cli(scene_path, stochastic_model, result.source(), uncertainty_layer.source())
    stops = uncertainty_layer.renderer().shader().rasterShaderFunction().colorRampItemList()
    assert stops[0].value == 0 and stops[0].color.lightness() < stops[-1].color.lightness()
    assert stops[-1].value == pytest.approx(
        np.percentile(scenes.read_pixels(uncertainty_layer.source())[0], 99), rel=0.1
    )
