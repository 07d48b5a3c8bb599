"""The swipe on the map canvas."""

import desktop
import numpy as np
import pytest
import scenes
from osgeo import gdal
from qgis.core import QgsRectangle
from qgis.PyQt.QtCore import QPoint
from qgis.PyQt.QtWidgets import QPushButton
from qgis.utils import iface
from scenes import LEFT, TOP

from qgis_rssr.jobs import comparison
from qgis_rssr.runtime import client

MAX_ERROR = 1.5
"""In gray levels: QGIS and `gdal.Warp` round positions differently."""


def get_side_error(side, raster, resampling):
    """Return the mean difference between a patch of the displayed canvas and `raster` resampled to it."""
    canvas = iface.mapCanvas()
    left, top, size_px = canvas.width() // 2 + (-80 if side == "left" else 20), canvas.height() // 2 - 30, 60
    displayed = desktop.sample_colors(canvas.grab().toImage(), 1)[
        :, top : top + size_px, left : left + size_px
    ]
    origin = canvas.viewport().pos()
    start, end = (
        canvas.getCoordinateTransform().toMapCoordinates(
            left - origin.x() + offset, top - origin.y() + offset
        )
        for offset in (0, size_px)
    )
    bounds = start.x(), end.y(), end.x(), start.y()
    expected = gdal.Warp(
        "",
        str(raster),
        format="MEM",
        outputBounds=bounds,
        width=size_px,
        height=size_px,
        resampleAlg=resampling,
    )
    return np.abs(displayed - expected.ReadAsArray()).mean()


@pytest.mark.smoke
def test_swipe_shows_each_choice_and_follows_the_view_within_a_bounded_area(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_AREA_PX", 96 * 72)
    runs, run_upscale = [], client.run_upscale
    monkeypatch.setattr(client, "run_upscale", lambda *args: runs.append(args) or run_upscale(*args))
    scene_path = scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(3, 200, 300))
    layer = desktop.add_layer(scene_path)
    dock = desktop.open_dock(layer)
    dock.run_page.form.preview.slider.setValue(10)  # So that the model differs clearly from cubic.
    panel = dock.run_page.form.map_swipe
    (result,) = desktop.run_upscale(dock)
    desktop.hide_layer(result)
    (compare_button,) = [b for b in iface.messageBar().findChildren(QPushButton) if b.text() == "Compare"]
    compare_button.click()
    iface.messageBar().clearWidgets()
    assert panel.checkbox.isChecked() and panel.right.currentText() == f"Layer: {result.name()}"

    def show_view(left, half_width):
        x, y = LEFT + left, TOP - 1000
        desktop.zoom_to(layer, QgsRectangle(x - half_width, y - half_width, x + half_width, y + half_width))
        desktop.wait_until_rendered()

    for left, half_width, expected_run_count in ((700, 200, 2), (700, 120, 2), (2200, 200, 3)):
        show_view(left, half_width)
        desktop.select_item(panel.right, "Selected model")
        desktop.wait_until_rendered()
        assert len(runs) == expected_run_count, panel.overlay.status_text
        for side, expected, other in (
            ("left", scene_path, result.source()),
            ("right", result.source(), scene_path),
        ):
            assert get_side_error(side, expected, "cubic") < min(
                MAX_ERROR, get_side_error(side, other, "cubic") / 2
            )
    assert panel.overlay.captions == ["Cubic", "fast \u00d72"]

    show_view(1500, 3000)
    assert panel.outline.area.area() == pytest.approx(96 * 72 * 100, rel=0.03)

    desktop.select_item(panel.left, "Source")
    desktop.select_item(panel.right, f"Layer: {result.name()}")
    run_count = len(runs)
    show_view(1500, 200)
    assert len(runs) == run_count and panel.overlay.captions == ["Source", f"Layer: {result.name()}"]
    assert (
        get_side_error("left", scene_path, "near") < MAX_ERROR
        and get_side_error("right", result.source(), "near") < MAX_ERROR
    )

    desktop.drag_mouse(panel.overlay.divider, QPoint(11, 50), QPoint(-100, 50))
    assert get_side_error("left", result.source(), "near") < MAX_ERROR
    desktop.click_button(panel.checkbox)
    desktop.wait_until_rendered()
    assert get_side_error("right", scene_path, "near") < MAX_ERROR and not panel.overlay.divider.isVisible()
