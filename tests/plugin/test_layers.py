"""Layer properties, formats and web services that only QGIS can resolve for the backend."""

import math
import os
import shutil
from pathlib import Path

import desktop
import numpy as np
import processing
import pytest
import scenes
import servers
from osgeo import gdal
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsRasterRange,
    QgsRectangle,
    QgsReferencedRectangle,
)
from scenes import LEFT, TOP

from qgis_rssr.common import settings
from qgis_rssr.layers import xyz

ZOOM, COLUMN, ROW = 14, 8600, 5900
TILE_SIZE_M = 2 * servers.HALF_WORLD / 2**ZOOM
CORNER = (COLUMN * TILE_SIZE_M - servers.HALF_WORLD, servers.HALF_WORLD - ROW * TILE_SIZE_M)
TILE_PIXEL_M = TILE_SIZE_M / 256


def run_algorithm(layer, feedback=None, **parameters):
    parameters = {"INPUT": layer, "OUTPUT": "TEMPORARY_OUTPUT", **parameters}
    return processing.run("rssr:upscale", parameters, feedback=feedback)["OUTPUT"]


def create_expected_output(tmp_path, *options, **raster):
    """Return the command line's output for a file that stores the given raster properties itself."""
    return scenes.run_cli_upscale(
        scenes.write_raster(tmp_path / "plain.tif", **raster), tmp_path / "expected.tif", *options
    )


def list_temp_directories():
    return [
        path for path in Path(QgsProcessingUtils.tempFolder()).glob("rssr-*") if "preview" not in path.name
    ]


@pytest.mark.smoke
def test_crs_override_is_written_to_output(tmp_path):
    layer = desktop.add_layer(scenes.write_raster(tmp_path / "scene.tif", epsg=None, nodata=0))
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32633"))
    scenes.assert_same_raster(run_algorithm(layer), create_expected_output(tmp_path, epsg=32633, nodata=0))
    assert not list_temp_directories()


@pytest.mark.parametrize(
    ("file_nodata", "uses_file_value", "user_ranges", "invalid_values"),
    [
        (None, True, [(7, 7)], [7]),
        (9, True, [(7, 7)], [9, 7]),
        (9, False, [], []),
        (9, False, [(7, 7)], [7]),
        (None, True, [(-9999, -9999)], []),
        (None, True, [(6, 9)], [9, 7]),
    ],
    ids=["added", "both", "switched off", "replaced", "impossible", "range"],
)
def test_nodata_overrides_are_applied(file_nodata, uses_file_value, user_ranges, invalid_values, tmp_path):
    pixels = scenes.make_test_image(1)
    pixels[:, :10, :10], pixels[:, -10:, -10:] = 7, 9
    path = scenes.write_raster(tmp_path / "scene.tif", pixels, nodata=file_nodata)
    gdal.Translate(str(tmp_path / "scene.vrt"), str(path))
    layer = desktop.add_layer(tmp_path / "scene.vrt")
    layer.dataProvider().setUseSourceNoDataValue(1, uses_file_value)
    layer.dataProvider().setUserNoDataValue(1, [QgsRasterRange(*value_range) for value_range in user_ranges])
    result = gdal.Open(run_algorithm(layer))

    is_invalid = np.isin(pixels[0], invalid_values).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(result.GetRasterBand(1).GetMaskBand().ReadAsArray() == 0, is_invalid)
    expected_path = create_expected_output(
        tmp_path,
        pixels=np.where(np.isin(pixels, invalid_values), 7, pixels),
        nodata=7 if invalid_values else None,
    )
    difference = result.ReadAsArray().astype(int) - scenes.read_pixels(expected_path)[0]
    assert np.abs(difference[~is_invalid]).max() <= 1


def test_crs_override_preserves_mask(tmp_path):
    layer = desktop.add_layer(scenes.write_raster(tmp_path / "scene.tif", edit=scenes.add_mask))
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32633"))
    scenes.assert_same_raster(
        run_algorithm(layer), create_expected_output(tmp_path, epsg=32633, edit=scenes.add_mask)
    )


@pytest.mark.smoke
def test_subdataset_matches_cli(tmp_path):
    name = f"GPKG:{scenes.write_two_tables(tmp_path / 'two.gpkg')}:south"
    scenes.assert_same_raster(
        run_algorithm(desktop.add_layer(name)), scenes.run_cli_upscale(name, tmp_path / "e.tif")
    )


def test_zipped_sentinel2_product_matches_cli_and_keeps_nodata(tmp_path):
    product = scenes.write_sentinel2(tmp_path)
    name = next(name for name, _ in gdal.Open(str(product)).GetSubDatasets() if ":10m:" in name)
    (result,) = desktop.run_upscale(desktop.open_dock(desktop.add_layer(name)))
    scenes.assert_same_raster(result.source(), scenes.run_cli_upscale(name, tmp_path / "expected.tif"))
    pixels = scenes.read_pixels(result.source())
    assert pixels.shape == (4, 120, 120) and not pixels[:, :20, :20].any() and pixels[:, 20:].all()


@pytest.fixture(scope="module", params=["zip", "SAFE"])
def real_sentinel2_product(request, tmp_path_factory):
    """A copy of a product with ESA's metadata: the zip file, or the metadata file of its SAFE directory."""
    archives = sorted(Path(os.environ.get("RSSR_TEST_DATA", os.devnull), "products").glob("S2?_MSIL2A_*.zip"))
    if not archives:
        pytest.skip("RSSR_TEST_DATA has no Sentinel-2 product.")
    directory = tmp_path_factory.mktemp("sentinel2")
    if request.param == "zip":
        return shutil.copyfile(archives[0], directory / archives[0].name)
    shutil.unpack_archive(archives[0], directory)
    return next(directory.glob("*.SAFE/MTD_MSIL2A.xml"))


@pytest.mark.parametrize("resolution", [10, pytest.param(20, marks=pytest.mark.smoke)])
def test_real_sentinel2_subdataset_is_upscaled(real_sentinel2_product, resolution):
    subdatasets = gdal.Open(str(real_sentinel2_product)).GetSubDatasets()
    layer = desktop.add_layer(next(name for name, _ in subdatasets if f":{resolution}m:" in name))
    (result,) = desktop.run_upscale(desktop.open_dock(layer)) or pytest.fail(str(desktop.get_messages()))

    assert (result.crs(), result.extent()) == (layer.crs(), layer.extent())
    assert (result.width(), result.height()) == (2 * layer.width(), 2 * layer.height())
    source_bands, output_bands = (scenes.read_pixels(raster.source())[:4] for raster in (layer, result))
    downsampled = output_bands.reshape(4, layer.height(), 2, layer.width(), 2).mean(axis=(2, 4))
    for source_band, downsampled_band in zip(source_bands, downsampled):
        assert downsampled_band.mean() == pytest.approx(source_band.mean(), rel=0.01)
        assert np.corrcoef(source_band.ravel(), downsampled_band.ravel())[0, 1] > 0.95


def test_stack_preserves_range_and_mask_of_each_band(tmp_path):
    first = scenes.write_raster(tmp_path / "a.tif", scenes.make_test_image(1))
    second = scenes.write_raster(
        tmp_path / "b & c.tif", -100 * scenes.make_test_image(1), "int16", edit=scenes.add_mask
    )
    result = gdal.Open(run_algorithm(str(first), STACK=[str(second)]))
    is_valid = result.GetRasterBand(2).GetMaskBand().ReadAsArray() > 0
    np.testing.assert_array_equal(is_valid, np.tri(48, 64, dtype=bool).repeat(2, 0).repeat(2, 1))
    pixels = result.ReadAsArray()[1]
    assert pixels[is_valid].max() < 0
    ratios = (pixels.reshape(48, 2, 64, 2).mean((1, 3)) / (-100 * scenes.make_test_image(1)[0]))[
        is_valid[::2, ::2]
    ]
    assert abs(ratios - 1).mean() < 0.05

    with pytest.raises(QgsProcessingException, match=r"^An input cannot be aligned .*: small, against a\."):
        run_algorithm(
            str(first),
            STACK=[str(scenes.write_raster(tmp_path / "small.tif", scenes.make_test_image(1, 9, 9)))],
        )


def test_format_unsupported_by_backend_is_copied(tmp_path):
    backend_drivers = scenes.run_cli("doctor")[0]["drivers"]
    driver = next(
        name for name in ("HDF4Image", "FITS") if gdal.GetDriverByName(name) and name not in backend_drivers
    )
    source = scenes.write_raster(tmp_path / "scene.data", driver=driver)
    layer = desktop.add_layer(source)
    np.testing.assert_array_equal(
        scenes.read_pixels(run_algorithm(layer)), scenes.read_pixels(create_expected_output(tmp_path))
    )
    with pytest.raises(QgsProcessingException, match="is an input"):
        (tmp_path / "link.tif").symlink_to(source)
        run_algorithm(layer, OUTPUT=str(tmp_path / "link.tif"), OVERWRITE=True)


def test_remote_file_area_matches_cli(tmp_path):
    scene_path = scenes.write_raster(tmp_path / "scene.tif")
    with servers.run_server("http", tmp_path) as port:
        layer = desktop.add_layer(f"/vsicurl/http://127.0.0.1:{port}/scene.tif")
        area = QgsReferencedRectangle(QgsRectangle(LEFT + 100, TOP - 300, LEFT + 400, TOP - 100), layer.crs())
        result = run_algorithm(layer, EXTENT=area)
    options = ("--bounds", LEFT + 100, TOP - 300, LEFT + 400, TOP - 100)
    scenes.assert_same_raster(result, scenes.run_cli_upscale(scene_path, tmp_path / "expected.tif", *options))


@pytest.mark.parametrize("kept_bytes", [0, 500])
def test_corrupt_wms_image_is_rejected(tmp_path, kept_bytes):
    scenes.write_raster(tmp_path / "scene.tif")
    (tmp_path / "cut").write_text(str(kept_bytes))
    with servers.run_server("http", tmp_path) as port:
        uri = f"crs=EPSG:32632&format=image/png&layers=scene&styles=&url=http://127.0.0.1:{port}/wms"
        with pytest.raises(QgsProcessingException, match="map could not be read"):
            run_algorithm(desktop.add_layer(uri, "map", "wms"), RESOLUTION=10)


@pytest.mark.smoke
def test_wms_is_fetched_at_requested_resolution(tmp_path):
    scenes.write_raster(tmp_path / "scene.tif")
    feedback = QgsProcessingFeedback()
    with servers.run_server("http", tmp_path) as port:
        uri = f"crs=EPSG:32632&format=image/png&layers=scene&styles=&url=http://127.0.0.1:{port}/wms"
        layer = desktop.add_layer(uri, "map", "wms")
        result = run_algorithm(layer, feedback, RESOLUTION=10)
        (tmp_path / "broken").touch()
        with pytest.raises(QgsProcessingException, match="map could not be read"):
            run_algorithm(layer, RESOLUTION=20)
    assert "QGIS exports map with a pixel size of 10 m" in feedback.textLog()
    np.testing.assert_array_equal(
        scenes.read_pixels(result)[:3], scenes.read_pixels(create_expected_output(tmp_path))
    )
    assert gdal.Open(result).GetGeoTransform() == (LEFT, 5, 0, TOP, 0, -5)


class TestTiles:
    PIXELS = scenes.make_test_image(3, 512, 512).astype("uint8")

    @pytest.fixture
    def port(self, tmp_path):
        for row_offset in (0, 1):
            for column_offset in (0, 1):
                path = tmp_path / f"{ZOOM}/{COLUMN + column_offset}/{ROW + row_offset}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                tile = self.PIXELS[
                    :,
                    256 * row_offset : 256 * row_offset + 256,
                    256 * column_offset : 256 * column_offset + 256,
                ]
                scenes.write_raster(path, tile, transform=None, driver="PNG")
        QgsNetworkAccessManager.instance().cache().clear()  # An earlier test may have had the same port.
        with servers.run_server("http", tmp_path) as port:
            yield port

    @pytest.fixture
    def tiles(self, port):
        return self.add_xyz_layer(port)

    def add_xyz_layer(self, port, settings=""):
        url = f"http://127.0.0.1:{port}/%7Bz%7D/%7Bx%7D/%7By%7D.png"
        return desktop.add_layer(f"type=xyz&url={url}&zmin=0&zmax={ZOOM}{settings}", "tiles", "wms")

    def add_wmts_layer(self, port):
        settings = "crs=EPSG:3857&format=image/png&layers=tiles&styles=plain&tileMatrixSet=web"
        return desktop.add_layer(
            f"{settings}&url=http://127.0.0.1:{port}/WMTSCapabilities.xml", "tiles", "wms"
        )

    def get_area(self, first, last):
        x, y = CORNER
        start, end = first * TILE_PIXEL_M, last * TILE_PIXEL_M
        bounds = QgsRectangle(x + start, y - end, x + end, y - start)
        return QgsReferencedRectangle(bounds, QgsCoordinateReferenceSystem("EPSG:3857"))

    @pytest.mark.smoke
    def test_xyz_tiles_are_not_resampled(self, tiles, tmp_path):
        result = run_algorithm(tiles, EXTENT=self.get_area(200.5, 299.5), RESOLUTION=8)
        with_margin = self.PIXELS[:, 136:364, 136:364]
        expected = create_expected_output(tmp_path, "--window", 64, 64, 100, 100, pixels=with_margin)
        np.testing.assert_array_equal(scenes.read_pixels(result)[:3], scenes.read_pixels(expected))
        left, size, *_ = gdal.Open(result).GetGeoTransform()
        assert math.isclose(size, TILE_PIXEL_M / 2) and math.isclose(left, self.get_area(200, 300).xMinimum())

    def test_dock_defaults_to_map_view_and_shows_resolution(self, tiles):
        settings.save_settings(preview=True)
        desktop.zoom_to(tiles, self.get_area(220, 290))
        dock = desktop.open_dock(tiles)
        assert dock.run_page.form.area.mode_combo.currentText() == "Map view"
        assert dock.run_page.estimate.text().startswith("Pixels of 9.55 m become 4.78 m")
        swipe = dock.run_page.form.preview.swipe
        assert not swipe.after.isNull(), swipe.status_text
        (result,) = desktop.run_upscale(dock)
        assert (result.renderer().type(), result.renderer().alphaBand()) == ("multibandcolor", 4)
        assert result.extent().contains(self.get_area(240, 270))

        desktop.select_item(dock.run_page.form.area.mode_combo, "Whole")
        desktop.wait_until_idle()
        assert "Choose a smaller area" in dock.run_page.estimate.text()

    def test_server_error_raises_and_removes_temp_files(self, tiles, tmp_path):
        (tmp_path / "broken").touch()
        with pytest.raises(QgsProcessingException, match="tiles could not be read"):
            run_algorithm(tiles, EXTENT=self.get_area(200, 300))
        assert not list_temp_directories()

    def test_credentials_and_referer_are_sent(self, port, tmp_path):
        (tmp_path / "headers").write_text("Authorization: Basic dXNlcjpwdw==\nreferer: a map")
        with pytest.raises(QgsProcessingException, match="tiles could not be read"):
            run_algorithm(self.add_xyz_layer(port), EXTENT=self.get_area(200, 300))
        layer = self.add_xyz_layer(port, "&username=user&password=pw&referer=a%20map")
        assert scenes.read_pixels(run_algorithm(layer, EXTENT=self.get_area(200, 300)))[3].min() == 255

    def test_format_tile_url_fills_all_placeholders(self):
        assert xyz.format_tile_url("{z}/{x}/{y}/{-y}/{q}", 3, 3, 5) == "3/3/5/2/213"

    @pytest.mark.parametrize("service", ["xyz", "wmts"])
    @pytest.mark.smoke
    def test_failed_tile_is_rejected_and_missing_tile_is_transparent(
        self, service, port, tmp_path, log_lines
    ):
        desktop.iface.mapCanvas().setRenderFlag(False)
        (tmp_path / "WMTSCapabilities.xml").write_text(servers.format_wmts_capabilities(port, ZOOM))
        tiles = getattr(self, f"add_{service}_layer")(port)
        desktop.zoom_to(tiles, self.get_area(220, 290))
        tile = tmp_path / f"{ZOOM}/{COLUMN}/{ROW}.png"
        tile.rename(tile.with_suffix(".broken"))
        dock = desktop.open_dock(tiles)
        assert not desktop.run_upscale(dock)
        assert "could not be read" in desktop.get_messages()[0]
        assert any("HTTP status 500" in line for line in log_lines), log_lines

        tile.with_suffix(".broken").unlink()
        (result,) = desktop.run_upscale(dock) or pytest.fail(log_lines[-1])
        desktop.iface.mapCanvas().setRenderFlag(True)
        alpha = scenes.read_pixels(result.source())[3]
        center = len(alpha) // 2, alpha.shape[1] // 2
        assert (alpha[center[0] - 10, center[1] - 10], alpha[center[0] + 10, center[1] + 10]) == (0, 255)

    @pytest.mark.parametrize("service", ["xyz", "wmts"])
    def test_corrupt_tile_is_rejected(self, service, port, tmp_path):
        (tmp_path / "WMTSCapabilities.xml").write_text(servers.format_wmts_capabilities(port, ZOOM))
        tile = tmp_path / f"{ZOOM}/{COLUMN}/{ROW}.png"
        tile.write_bytes(tile.read_bytes()[:5000])
        with pytest.raises(QgsProcessingException, match="tiles could not be read"):
            run_algorithm(getattr(self, f"add_{service}_layer")(port), EXTENT=self.get_area(200, 300))

    def test_cancel_does_not_wait_for_unresponsive_server(self, tiles, tmp_path):
        (tmp_path / "silent").touch()
        desktop.iface.mapCanvas().setRenderFlag(False)
        desktop.zoom_to(tiles, self.get_area(220, 290))
        page = desktop.open_dock(tiles).run_page
        (tmp_path / "requests.log").write_text("")
        desktop.click_button(page.run_button)
        desktop.wait_until((tmp_path / "requests.log").read_text)
        desktop.click_button(page.progress.cancel_button)
        desktop.wait_until(lambda: not page.queue.is_busy, timeout_seconds=20)  # QGIS times out after 60 s.
        desktop.iface.mapCanvas().setRenderFlag(True)
        assert not list_temp_directories() and desktop.list_layers() == [tiles]
