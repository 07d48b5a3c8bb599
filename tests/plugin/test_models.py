"""Model checks and external ONNX models, in the dock and in Processing."""

import json
import os
import subprocess

import desktop
import processing
import pytest
import scenes
from qgis.core import QgsRectangle, QgsReferencedRectangle
from qgis.PyQt.QtTest import QTest
from scenes import LEFT, TOP

from qgis_rssr.runtime import client, installation

# Writes an ONNX model that upsamples three bands bilinearly by 3, without input range metadata.
WRITE_MODEL_SCRIPT = """
import sys, onnx.parser
onnx.save(onnx.parser.parse_model('''
<ir_version: 8, opset_import: ["": 18]>
upsample (float[1, 3, h, w] image) => (float[1, 3, y, x] upsampled) <float[4] scales = {1, 1, 3, 3}>
{ upsampled = Resize<mode = "linear">(image, , scales) }
'''), sys.argv[1])
"""


def test_dock_check_report_ranks_models_by_gain_over_fastest(tmp_path, monkeypatch):
    events = []
    parse_check_result = client.parse_check_result
    monkeypatch.setattr(
        client, "parse_check_result", lambda event: events.append(event) or parse_check_result(event)
    )
    layer = desktop.add_layer(
        scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(3, 128, 128)), "<b>scene"
    )
    page = desktop.open_dock(layer).run_page
    desktop.click_button(page.check_button)
    desktop.wait_until_idle()

    (event,), (report,) = events, page.report_window.reports
    text = page.report_window.browser.toPlainText()
    assert page.report_window.isVisible() and report.image_png.startswith(b"\x89PNG")
    assert "<b>scene" in text and event["caveat"] in text and 'Rank the models by "Gain over fast"' in text
    header, *rows = report.table
    assert header[:3] == ["Model", "Gain over fast", "Gain over bicubic"] and len(rows) > 1
    for row, score in zip(rows, event["models"]):
        gains = [float(cell.partition(" dB")[0]) for cell in row[1:3]]
        assert row[0] == score["model"]
        assert gains == pytest.approx([score["lead_db"], score["gain_db"]], rel=0.06)


@pytest.mark.smoke
def test_check_algorithm_on_area_matches_cli(tmp_path):
    pixels = scenes.make_test_image(3, 160, 200)
    layer = desktop.add_layer(scenes.write_raster(tmp_path / "scene.tif", pixels), "<b>scene")
    area = QgsReferencedRectangle(QgsRectangle(LEFT, TOP - 1280, LEFT + 1280, TOP), layer.crs())
    parameters = {"INPUT": layer, "EXTENT": area, "MODEL": "fast", "OUTPUT": str(tmp_path / "report.html")}
    outputs = processing.run("rssr:check", parameters)

    bounds = ("--bounds", LEFT, TOP - 1280, LEFT + 1280, TOP)
    expected = scenes.run_cli("check", "--model", "fast", *bounds, layer.source())[-1]
    (score,), (expected_score,) = json.loads(outputs["SCORES"]), expected["models"]
    assert score["sample_px"] == expected_score["sample_px"] <= 128 * 128
    assert score.keys() == expected_score.keys()
    assert score["gain_db"] == pytest.approx(expected_score["gain_db"])
    assert outputs["RECOMMENDED"] == (expected["recommended"] or "")
    assert "&lt;b&gt;scene" in (tmp_path / "report.html").read_text()


def test_external_onnx_model_requires_input_range_and_matches_cli(layer, scene_path, tmp_path):
    model_path = tmp_path / "external.onnx"
    command = [os.environ["RSSR_PYTHON"], "-c", WRITE_MODEL_SCRIPT, model_path]
    process = subprocess.run(
        command, env=installation.get_current_runtime().get_environment(), capture_output=True, text=True
    )

    assert process.returncode == 0, process.stderr

    dock = desktop.open_dock(layer)
    form = dock.run_page.form
    form.preview.slider.setValue(5)
    form.models.add_custom_model(str(model_path))
    desktop.wait_until_idle()
    assert "has no input range" in dock.run_page.estimate.text(), desktop.get_messages()
    assert [button.isEnabled() for button in form.scales.buttons()] == [False, False, True, False]
    assert not form.preview.slider.isEnabled()
    QTest.keyClicks(form.models.input_range, "-1, 1")
    (result,) = desktop.run_upscale(dock)

    options = ("--model", model_path, "--scale", 3, "--input-range", -1, 1)
    expected = scenes.run_cli_upscale(scene_path, tmp_path / "expected.tif", *options)
    scenes.assert_same_raster(result.source(), expected)
    parameters = {
        "INPUT": layer,
        "MODEL": str(model_path),
        "SCALE": 3,
        "INPUT_RANGE": "-1,1",
        "OUTPUT": "TEMPORARY_OUTPUT",
    }
    scenes.assert_same_raster(processing.run("rssr:upscale", parameters)["OUTPUT"], expected)
