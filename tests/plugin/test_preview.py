"""The preview: a crop of the full output at the center of the map view, in the layer's style."""

import os
import signal

import desktop
import numpy as np
import pytest
import scenes
from qgis.core import QgsRectangle
from qgis.PyQt.QtCore import QPoint
from scenes import LEFT, TOP

from qgis_rssr.common import settings
from qgis_rssr.jobs import preview


def open_preview(layer, extent=None):
    settings.save_settings(preview=True)
    dock = desktop.open_dock(layer)
    desktop.zoom_to(layer, extent)
    desktop.wait_until_idle()
    return dock.run_page.form


@pytest.mark.smoke
def test_preview_equals_crop_of_full_output_and_updates_with_options(tmp_path):
    scene_path = scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(3, 200, 300))
    layer = desktop.add_layer(scene_path)
    layer.renderer().setRedBand(3)
    layer.renderer().setBlueBand(1)
    form = open_preview(layer, QgsRectangle(LEFT + 1900, TOP - 700, LEFT + 2100, TOP - 500))
    swipe, rows, columns = form.preview.swipe, slice(24, 96), slice(152, 248)

    def assert_preview_matches_cli(scale, *options):
        full_pixels = scenes.read_pixels(
            scenes.run_cli_upscale(scene_path, tmp_path / f"x{scale}.tif", "--scale", scale, *options)
        )
        crop = full_pixels[
            ::-1, scale * rows.start : scale * rows.stop, scale * columns.start : scale * columns.stop
        ]
        np.testing.assert_array_equal(
            desktop.sample_colors(swipe.before, preview.ZOOM),
            scenes.read_pixels(scene_path)[::-1, rows, columns],
        )
        assert np.abs(desktop.sample_colors(swipe.after, preview.ZOOM // scale) - crop).max() <= 1
        assert not swipe.status_text

    assert_preview_matches_cli(2)
    desktop.click_button(form.scales.button(4))
    form.preview.slider.setValue(-10)
    form.advanced.bands.setText("2,3,1")
    desktop.wait_until_idle()
    form.advanced.bands.setText("")
    desktop.wait_until_idle()
    assert_preview_matches_cli(4, "--sharpness", -1)

    desktop.drag_mouse(swipe, swipe.rect().center(), QPoint(swipe.width() // 4, 10))
    assert swipe.value() == pytest.approx(swipe.maximum() / 4, rel=0.05)


@pytest.mark.parametrize(
    "raster_options",
    [
        {"transform": None},
        {"transform": None, "edit": scenes.add_gcps},
        {"transform": (LEFT, 10, 0, TOP, 0, 10)},
        {"transform": (LEFT, 8, 6, TOP, 6, -8)},
        {"pixels": scenes.make_test_image(1, 200, 300), "edit": scenes.add_palette},
    ],
    ids=["no georeference", "GCPs", "south up", "rotated", "palette"],
)
def test_before_and_after_have_same_extent_and_colors(raster_options, tmp_path):
    layer = desktop.add_layer(
        scenes.write_raster(
            tmp_path / "scene.tif", **{"pixels": scenes.make_test_image(3, 200, 300), **raster_options}
        )
    )
    view = layer.extent()
    view.scale(0.1, view.center().x() + 0.1 * view.width(), view.center().y() + 0.1 * view.height())
    swipe = open_preview(layer, view).preview.swipe
    assert not swipe.after.isNull(), swipe.status_text
    before, after = desktop.sample_colors(swipe.before, 3), desktop.sample_colors(swipe.after, 3)
    assert before.std() > 20
    assert np.abs(after - before).mean() < 0.35 * before.std()


def test_selected_bands_map_to_same_channels_before_and_after(tmp_path):
    layer = desktop.add_layer(
        scenes.write_raster(tmp_path / "scene.tif", 30 * scenes.make_test_image(5), "uint16")
    )
    settings.save_settings(bands="5,4,1")
    swipe = open_preview(layer).preview.swipe
    before, after = (
        desktop.sample_colors(swipe.before, preview.ZOOM),
        desktop.sample_colors(swipe.after, preview.ZOOM),
    )
    for channel, band in enumerate((5, 4, 1)):
        source = scenes.read_pixels(layer.source())[band - 1].ravel()
        assert min(np.corrcoef(source, image[channel].ravel())[0, 1] for image in (before, after)) > 0.9


def test_error_is_shown_in_preview_and_hidden_dock_runs_no_preview(tmp_path, layer):
    form = open_preview(desktop.add_layer(scenes.write_raster(tmp_path / "sar.tif", dtype="complex64")))
    assert "complex" in form.preview.swipe.status_text and not desktop.get_messages()

    desktop.get_plugin().dock.hide()
    form.layers.set_checked_layers([layer])
    desktop.zoom_to(layer)
    desktop.wait_until_idle()
    assert form.preview.swipe.after.isNull()


def test_one_process_serves_previews_until_it_crashes_or_is_switched_off(tmp_path):
    layer = desktop.add_layer(
        scenes.write_raster(tmp_path / "scene.tif", scenes.make_test_image(3, 200, 300))
    )
    panel = open_preview(layer).preview

    def pan_map(left):
        previous_image = panel.swipe.after
        desktop.zoom_to(layer, QgsRectangle(LEFT + left, TOP - 700, LEFT + left + 200, TOP - 500))
        desktop.wait_until_idle()
        assert not panel.swipe.after.isNull() and panel.swipe.after != previous_image, panel.swipe.status_text
        (pid,) = desktop.list_child_processes()
        return pid

    first_pid = pan_map(500)
    assert pan_map(1000) == first_pid
    os.kill(first_pid, signal.SIGKILL)
    desktop.wait_until(lambda: not desktop.is_process_running(first_pid))
    assert pan_map(1500) != first_pid
    desktop.click_button(panel.checkbox)
    desktop.wait_until_idle()
    assert not desktop.list_child_processes()
