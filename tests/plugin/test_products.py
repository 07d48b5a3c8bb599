"""Satellite products, and stacks of bands at several resolutions, in the dock and in Processing."""

import json
import os
import re
import shutil
from pathlib import Path

import desktop
import numpy as np
import processing
import pytest
import scenes
from osgeo import gdal
from qgis.core import QgsProcessingException, QgsProject, QgsRectangle
from scenes import LEFT, TOP

from qgis_rssr.common import settings

REAL_PRODUCTS = Path(os.environ.get("RSSR_TEST_DATA", os.devnull), "products")
AREA = QgsRectangle(LEFT + 120, TOP - 360, LEFT + 480, TOP - 120)


def write_band_files(directory):
    """Write B02, B03 and B04 at 10 m, and B05 at 20 m."""
    pixels = 20 * scenes.make_test_image(3, 96, 96)
    paths = [
        scenes.write_raster(directory / f"{band}.tif", pixels[[index]], "uint16")
        for index, band in enumerate(("B02", "B03", "B04"))
    ]
    coarse = pixels.mean(axis=0).reshape(1, 48, 2, 48, 2).mean(axis=(2, 4))
    return [*paths, scenes.write_raster(directory / "B05.tif", coarse, "uint16", (LEFT, 20, 0, TOP, 0, -20))]


def write_stac_item(directory):
    assets = {
        path.stem: {
            "href": path.name,
            "type": "image/tiff; application=geotiff",
            "roles": ["data"],
            "eo:bands": [{"name": path.stem, "common_name": color, "center_wavelength": wavelength}],
        }
        for path, color, wavelength in zip(
            write_band_files(directory), ("blue", "green", "red", "rededge"), (0.49, 0.56, 0.665, 0.704)
        )
    }
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "item", "properties": {}, "assets": assets}
    (directory / "item.json").write_text(json.dumps(item))
    return directory / "item.json"


def open_product(path):
    dock = desktop.open_dock()
    dock.run_page.form.product_opener.open_product(str(path))
    desktop.wait_until_idle()
    return dock


def get_drawn_band_names(layer):
    dataset = gdal.Open(layer.source())
    return [dataset.GetRasterBand(band).GetDescription() for band in desktop.get_rgb_bands(layer)]


def assert_preview_sides_agree(dock):
    swipe = dock.run_page.form.preview.swipe
    assert not swipe.after.isNull(), swipe.status_text
    before, after = desktop.sample_colors(swipe.before, 3), desktop.sample_colors(swipe.after, 3)
    assert before.std() > 10, "The preview is blank."
    assert np.abs(after - before).mean() < 0.4 * before.std()


@pytest.mark.smoke
def test_band_layers_of_two_resolutions_are_fused_and_drawn_in_true_color(tmp_path):
    paths = write_band_files(tmp_path)
    layers = [desktop.add_layer(path, f"T32_{path.stem}") for path in reversed(paths)]
    settings.save_settings(preview=True)
    dock = desktop.open_dock(*layers)
    form = dock.run_page.form
    assert dock.run_page.estimate.text().startswith("4 bands: 10 and 20 m become 5 m\n192 \u00d7 192 px")
    assert_preview_sides_agree(dock)

    form.preview.checkbox.click()
    desktop.click_button(form.scales.button(1))
    (result,) = desktop.run_upscale(dock)
    expected = tmp_path / "expected.tif"
    scenes.run_cli("upscale", "--stack", "--scale", 1, "-o", expected, *paths)
    scenes.assert_same_raster(result.source(), expected)
    assert result.name().startswith("T32_B02+B03+B04+B05 x1") and desktop.list_layers()[0] is result
    assert get_drawn_band_names(result) == ["B04", "B03", "B02"]

    desktop.click_button(form.stack)
    assert [job.options.scale for job in form.create_jobs()] == [2] * 4


def test_separate_images_are_not_stacked_by_default_and_misaligned_grids_state_the_cause(tmp_path):
    shifted = (LEFT + 3, *scenes.UTM[1:])
    paths = (
        scenes.write_raster(tmp_path / "a.tif"),
        scenes.write_raster(tmp_path / "b.tif", transform=shifted),
    )
    dock = desktop.open_dock(*map(desktop.add_layer, paths, "ab"))
    assert "2 layers" in dock.run_page.estimate.text()
    desktop.click_button(dock.run_page.form.stack)
    desktop.wait_until_idle()
    assert re.match(
        r"An input cannot be aligned .*grid is shifted.*: b, against a\.", dock.run_page.estimate.text()
    )
    assert not dock.run_page.run_button.isEnabled()


@pytest.mark.smoke
def test_product_layer_supports_area_band_names_check_and_saved_project(tmp_path):
    item_path = write_stac_item(tmp_path)
    open_product(item_path)
    project = QgsProject.instance()
    assert project.write(str(tmp_path / "project.qgs")) and project.read()
    (layer,) = desktop.list_layers()
    assert get_drawn_band_names(layer) == ["B04", "B03", "B02"]

    dock = desktop.open_dock(layer)
    page = dock.run_page
    desktop.click_button(page.check_button)
    desktop.wait_until_idle()
    assert "from fusion with the finer bands: B05" in page.report_window.browser.toPlainText()

    page.form.area.drawn_area = desktop.with_crs(AREA, layer)
    page.form.area.set_mode("drawn")
    page.form.advanced.bands.setText("B05, b04, B03")
    page.form.preview.checkbox.click()
    (result,) = desktop.run_upscale(dock)
    assert_preview_sides_agree(dock)
    assert result.extent() == AREA and get_drawn_band_names(result) == ["B05", "B04", "B03"]

    parameters = {"INPUT": layer, "BANDS": [4, 3, 2], "EXTENT": AREA, "OUTPUT": "TEMPORARY_OUTPUT"}
    scenes.assert_same_raster(processing.run("rssr:upscale", parameters)["OUTPUT"], result.source())


def test_processing_reads_product_path_and_unreadable_product_states_the_cause(tmp_path):
    item_path = write_stac_item(tmp_path)
    parameters = {"INPUT": str(item_path), "SCALE": 1, "OUTPUT": str(tmp_path / "result.tif")}
    processing.runAndLoadResults("rssr:upscale", parameters)
    (result,) = desktop.list_layers()
    expected = scenes.run_cli_upscale(item_path, tmp_path / "expected.tif", "--scale", 1)
    scenes.assert_same_raster(result.source(), expected)
    assert get_drawn_band_names(result) == ["B04", "B03", "B02"]

    (tmp_path / "broken.zip").write_text("not a zip")
    with pytest.raises(QgsProcessingException) as error:
        processing.run("rssr:upscale", {**parameters, "INPUT": str(tmp_path / "broken.zip")})
    open_product(tmp_path / "broken.zip")
    assert desktop.get_messages() == [f"RSSR: {error.value}".replace(f"{tmp_path}/", "", 1)]
    assert len(desktop.list_layers()) == 1


@pytest.mark.parametrize(
    ("pattern", "member", "summary"),
    [
        ("S2?_MSIL2A_*.zip", "", "10 bands: 10 and 20 m become 5 m"),
        ("S2?_MSIL2A_*.zip", "*.SAFE", "10 bands: 10 and 20 m become 5 m"),
        ("S2?_MSIL2A_*.zip", "*.SAFE/MTD_MSIL2A.xml", "10 bands: 10 and 20 m become 5 m"),
        ("LC08_*.tar.gz", "", "6 bands: 30 m becomes 7.5 m"),
        ("LC08_*.tar.gz", "**/*_MTL.txt", "6 bands: 30 m becomes 7.5 m"),
    ],
)
def test_real_product_is_upscaled_in_true_color(pattern, member, summary, tmp_path):
    archive = next(REAL_PRODUCTS.glob(pattern), None) or pytest.skip("RSSR_TEST_DATA has no such product.")
    path = shutil.copyfile(archive, tmp_path / archive.name)
    if member:
        shutil.unpack_archive(path, tmp_path / "unpacked")
        path = next((tmp_path / "unpacked").glob(member))
    settings.save_settings(preview=not member)
    dock = open_product(path)
    assert summary in dock.run_page.estimate.text(), desktop.get_messages()
    (layer,) = desktop.list_layers()
    assert layer.crs().authid().startswith("EPSG:32") and layer.name().startswith(archive.name[:4])
    assert [name[-1] for name in get_drawn_band_names(layer)] == ["4", "3", "2"]
    if not member:
        assert_preview_sides_agree(dock)
        dock.run_page.form.preview.checkbox.click()
        area = layer.extent()
        area.scale(0.1)
        dock.run_page.form.area.drawn_area = desktop.with_crs(area, layer)
        dock.run_page.form.area.set_mode("drawn")
        (result,) = desktop.run_upscale(dock)
        assert result.extent().contains(area) and area.buffered(60).contains(result.extent())
        assert get_drawn_band_names(result) == get_drawn_band_names(layer)
    else:
        area = layer.extent()
        area.scale(0.05)
        parameters = {"INPUT": str(path), "EXTENT": area, "SCALE": 1, "OUTPUT": "TEMPORARY_OUTPUT"}
        output = gdal.Open(processing.run("rssr:upscale", parameters)["OUTPUT"])
        assert summary.startswith(f"{output.RasterCount} bands")
