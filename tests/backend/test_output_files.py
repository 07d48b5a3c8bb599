"""Output paths, overwriting and the GeoTIFF layout."""

import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import rasterio

import rssr

from ..rasters import make_test_image, write_raster, write_vrt
from .support import assert_downsamples_to, downsample_average, list_file_names, upscale_and_read


@pytest.mark.parametrize("name", ["out.png", "out.jp2", "out"])
def test_unsupported_output_extension_is_rejected(name):
    with pytest.raises(rssr.RssrError, match="extension"):
        rssr.upscale(write_raster("in.tif", make_test_image()), name)
    assert list_file_names() == ["in.tif"]


def test_unwritable_output_error_names_the_path():
    with pytest.raises(rssr.RssrError, match=r"cannot be written .*in\.tif[/\\]out\.tif"):
        rssr.upscale(write_raster("in.tif", make_test_image()), "in.tif/out.tif")


def test_existing_output_is_replaced_only_with_overwrite():
    Path("out.tif").write_text("old")
    with pytest.raises(rssr.RssrError, match="--overwrite"):
        rssr.upscale(write_raster("in.tif", make_test_image()), "out.tif")
    assert Path("out.tif").read_text() == "old"
    assert_downsamples_to(upscale_and_read("in.tif"), make_test_image())


def test_output_created_during_run_is_not_replaced():
    with pytest.raises(rssr.RssrError, match="already exists"):
        rssr.upscale(
            write_raster("in.tif", make_test_image()),
            "out.tif",
            on_progress=lambda _: Path("out.tif").write_text("new"),
        )
    assert (list_file_names(), Path("out.tif").read_text()) == (["in.tif", "out.tif"], "new")


def test_output_is_tiled_and_compressed_with_default_permissions():
    rssr.upscale(write_raster("in.tif", make_test_image(3, 200, 200)), "out.tif")
    with rasterio.open("out.tif") as output:
        assert (output.profile["tiled"], output.profile["compress"]) == (True, "deflate")
    assert Path("out.tif").stat().st_mode == Path("in.tif").stat().st_mode


def test_cog_has_same_pixels_and_overviews_first():
    plain_pixels = upscale_and_read(write_raster("in.tif", make_test_image(1, 300, 330)), "plain.tif")
    np.testing.assert_array_equal(upscale_and_read("in.tif", cog=True), plain_pixels)
    with rasterio.open("out.tif") as output:
        assert (output.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], output.overviews(1)) == ("COG", [2, 4])
        offsets = [int(output.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1, level)) for level in (1, 0, None)]
        assert offsets == sorted(offsets)
    with rasterio.open("out.tif", overview_level=0) as overview:
        np.testing.assert_allclose(overview.read(), downsample_average(plain_pixels), atol=0.5)


@pytest.mark.parametrize("name", ["out.tif", "out.vrt"])
def test_insufficient_disk_space_is_rejected_before_the_analysis(monkeypatch, name):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**9))
    monkeypatch.setattr("rssr.pipeline.preparation.sample_patches", pytest.fail)
    with pytest.raises(rssr.RssrError, match=r"160\.0 GB.*1\.0 GB of free space"):
        rssr.upscale(write_vrt("in.vrt", 100_000, 100_000, ("Byte", None, "")), name, scale=4)
