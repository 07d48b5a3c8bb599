"""The Python objects that the API takes in place of paths and tuples, and those that it refuses."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

import rssr

from ..rasters import UTM_GEOREFERENCE, make_test_image, read_pixels, read_valid_mask, write_raster
from .support import TIMEOUT_SECONDS, list_file_names, upsample_nearest, upscale_and_read


@pytest.fixture
def scene():
    pixels = make_test_image()
    pixels[:, :9, :13] = 0
    return write_raster("scene.tif", pixels, nodata=0)


def assert_same_output(source, path, **options):
    rssr.upscale(source, "actual.tif", overwrite=True, **options)
    np.testing.assert_array_equal(read_pixels("actual.tif"), upscale_and_read(path, **options))
    np.testing.assert_array_equal(read_valid_mask("actual.tif"), read_valid_mask("out.tif"))
    with rasterio.open("actual.tif") as actual, rasterio.open("out.tif") as expected:
        assert actual.profile == expected.profile


def test_open_file_stays_open_and_may_be_partitioned(scene):
    with rasterio.open(scene) as dataset:
        assert_same_output(dataset, scene)
        np.testing.assert_array_equal(upscale_and_read(dataset, "out.vrt"), read_pixels("out.tif"))
        assert not dataset.closed


def test_open_file_is_read_after_the_working_directory_changes(scene, monkeypatch):
    expected = upscale_and_read(scene)
    with rasterio.open(scene) as dataset:
        Path("other").mkdir()
        monkeypatch.chdir("other")
        write_raster(scene, make_test_image(seed=1))
        np.testing.assert_array_equal(upscale_and_read(dataset), expected)


@pytest.mark.parametrize("driver", ["GTiff", "MEM"])
def test_unflushed_dataset_in_memory_is_read(scene, driver):
    with (
        rasterio.open(scene) as file,
        MemoryFile() as memory,
        memory.open(**{**file.meta, "driver": driver}) as dataset,
    ):
        dataset.write(file.read())
        assert_same_output(dataset, scene, bands=[3, 1])
        with pytest.raises(rssr.RssrError, match="cannot be reopened"):
            rssr.upscale(dataset, "out.vrt")
        assert not dataset.closed and not Path("out.parts").exists()


def test_warped_vrt_is_read_and_its_file_is_protected(scene):
    with rasterio.open(scene) as file, WarpedVRT(file, crs="EPSG:4326") as warped:
        rasterio.shutil.copy(warped, "warped.tif", driver="GTiff")
        assert_same_output(warped, "warped.tif")
        with pytest.raises(rssr.RssrError, match="input"):
            rssr.upscale(warped, scene, overwrite=True)


def test_overview_level_is_honored(scene):
    with rasterio.open(scene, "r+") as dataset:
        dataset.build_overviews([2])
    with rasterio.open(scene, overview_level=0) as overview:
        assert upscale_and_read(overview).shape == (3, 48, 56)


def test_check_takes_a_dataset_in_memory(sample_raster_directory):
    path = sample_raster_directory / "0.tif"
    with MemoryFile(path.read_bytes()) as memory, memory.open() as dataset:
        assert rssr.check(dataset, models=["fast"]).models[0].gain_db > 0


def test_closed_and_write_only_datasets_are_refused(scene):
    with (
        rasterio.open(scene) as dataset,
        rasterio.open("new.tif", "w", **dataset.meta) as writer,
        pytest.raises(rssr.RssrError, match="write-only"),
    ):
        rssr.upscale(writer, "out.tif")
    with pytest.raises(rssr.RssrError, match="is closed"):
        rssr.upscale(dataset, "out.tif")


@pytest.mark.parametrize("window", [Window(4, 6, 20, 10), Window(4.7, 5.999999999, 18.5, 10.000000002)])
def test_window_selects_the_pixels_that_it_touches(scene, window):
    np.testing.assert_array_equal(
        upscale_and_read(scene, window=window), upscale_and_read(scene, window=(4, 6, 20, 10))
    )


def test_pystac_item_is_read_without_resolving_its_links(tmp_path):
    pystac = pytest.importorskip("pystac")
    item = pystac.Item("scene", None, None, datetime(2024, 6, 1), {}, href=str(tmp_path / "item.json"))
    item.add_link(pystac.Link("root", str(tmp_path / "missing-catalog.json")))
    for name, band in zip(("red", "nir"), make_test_image(2)):
        write_raster(f"{name}.tif", band[None], georeference=UTM_GEOREFERENCE)
        item.add_asset(name, pystac.Asset(f"./{name}.tif", media_type=pystac.MediaType.COG, roles=["data"]))
    actual = upscale_and_read(item, "actual.tif", bands=["red", "nir"])
    np.testing.assert_array_equal(actual, upscale_and_read(["red.tif", "nir.tif"]))


@pytest.mark.parametrize(
    "source", [None, 3, b"scene.tif", np.zeros((3, 8, 8)), [np.zeros((8, 8))], {"a": 1}, {"scene.tif"}]
)
def test_other_source_types_are_refused(source):
    for call in (lambda: rssr.upscale(source, "out.tif"), lambda: rssr.check(source)):
        with pytest.raises(rssr.RssrError, match="type"):
            call()
    assert list_file_names() == []


def test_other_argument_types_are_refused(scene):
    with pytest.raises(rssr.RssrError, match="destination"):
        rssr.upscale(scene, None)
    with pytest.raises(rssr.RssrError, match="window is 5"):
        rssr.upscale(scene, "out.tif", window=5)


def test_upscale_array_honors_a_data_array(scene):
    rioxarray = pytest.importorskip("rioxarray")
    with rioxarray.open_rasterio(scene) as array:
        np.testing.assert_array_equal(rssr.upscale_array(array), upscale_and_read(scene))
        assert rssr.upscale_array(array[:, 20:, 20:22]).shape == (3, 56, 4)
        with pytest.raises(rssr.RssrError, match="any order"):
            rssr.upscale_array(array.transpose("y", "x", "band"))
        with pytest.raises(rssr.RssrError, match="type Dataset"):
            rssr.upscale_array(array.to_dataset("band"))
        with pytest.raises(rssr.RssrError, match="upscale_xarray"):
            rssr.upscale(array, "refused.tif")


@pytest.mark.parametrize("shape", [(96, 96, 4), (40, 30, 1), (64, 64, 13)])
def test_upscale_array_refuses_bands_last(shape):
    with pytest.raises(rssr.RssrError, match=r"looks like \(rows, columns, bands\)"):
        rssr.upscale_array(np.zeros(shape, "uint8"))


def test_upscale_array_fuses_replicated_bands_like_a_file():
    pixels = make_test_image(3, 64, 64, "uint16", 300, 4000)
    pixels[2] = upsample_nearest(pixels[2, ::2, ::2])
    np.testing.assert_array_equal(
        rssr.upscale_array(pixels), upscale_and_read(write_raster("scene.tif", pixels))
    )


def test_api_is_listed_without_importing_numpy_or_needing_xarray():
    script = """
import sys, rssr
assert {"check", "upscale", "upscale_array", "upscale_xarray", "RssrError"} <= set(dir(rssr))
assert "numpy" not in sys.modules
sys.modules["xarray"] = None
from rssr import *
upscale_xarray(None)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert "RssrError: rssr.upscale_xarray needs xarray" in process.stderr
