"""Source names, archives and subdatasets, and rejection of unreadable sources."""

import os
import zipfile
from pathlib import Path

import pytest

import rssr

from ..rasters import make_test_image, read_pixels, write_raster, write_vrt
from .support import assert_downsamples_to, assert_pixels_close, list_file_names, upscale_and_read


@pytest.mark.parametrize(
    "name", ["a b.TIF", "é 地図.tif", 'it\'s "so".tif', "-dash.tif", "a#b?c![d]%s.tif", "zip:x.tif"]
)
def test_file_names_with_special_characters_are_supported(name):
    if os.name == "nt" and set(name) & set('"?:'):
        pytest.skip("Windows forbids these characters in a file name")
    assert_downsamples_to(
        upscale_and_read(write_raster(name, make_test_image()), f"new directory/{name}"), make_test_image()
    )
    assert list_file_names("new directory") == [name]


def test_raster_inside_zip_is_upscaled():
    with zipfile.ZipFile("scenes.zip", "w") as archive:
        archive.write(write_raster("in.tif", make_test_image()))
    assert_pixels_close(upscale_and_read("/vsizip/scenes.zip/in.tif"), rssr.upscale_array(make_test_image()))


def test_subdataset_error_lists_usable_names():
    for seed, table in enumerate(("north", "south")):
        pixels = make_test_image(1, dtype="float32", seed=seed)
        write_raster("two.gpkg", pixels, driver="GPKG", raster_table=table, append_subdataset=bool(seed))
    with pytest.raises(rssr.RssrError, match="subdatasets") as error_info:
        rssr.upscale("two.gpkg", "out.tif")
    for seed, name in enumerate(str(error_info.value).split()[-2:]):
        assert_downsamples_to(upscale_and_read(name), make_test_image(1, dtype="float32", seed=seed))


def test_complex_raster_error_suggests_amplitude():
    with pytest.raises(rssr.RssrError, match=r"complex.*in\.tif.*amplitude"):
        rssr.upscale(write_raster("in.tif", make_test_image(1).astype("complex64")), "out.tif")


@pytest.mark.parametrize("driver", ["GTiff", "JPEG", "PNG", "ENVI", "JP2OpenJPEG"])
def test_truncated_source_raises_and_preserves_old_output(driver):
    write_raster("in.dat", make_test_image(3, 300, 300), driver=driver)
    os.truncate("in.dat", Path("in.dat").stat().st_size * 2 // 3)
    Path("out.tif").write_text("old")
    original_names = list_file_names()
    with pytest.raises(rssr.RssrError, match=r"cannot be read .*: in\.dat"):
        rssr.upscale("in.dat", "out.tif", overwrite=True)
    assert (list_file_names(), Path("out.tif").read_text()) == (original_names, "old")


@pytest.mark.parametrize("source", ["inner.vrt", "outer.vrt"])
@pytest.mark.parametrize("tile_content", [None, b"text", b"II*\0"], ids=["missing", "text", "truncated"])
def test_vrt_with_unreadable_tile_raises_on_every_run(source, tile_content):
    write_vrt("outer.vrt", 56, 48, ("Byte", write_vrt("inner.vrt", 56, 48, ("Byte", "tile.tif", "")), ""))
    # Once a nested VRT has been read, GDAL's dataset pool caches failed opens and stops reporting them.
    write_raster("tile.tif", make_test_image(1))
    read_pixels("outer.vrt")
    Path("inner.vrt").write_text(Path("inner.vrt").read_text().replace("tile.tif", "bad.tif"))
    if tile_content:
        Path("bad.tif").write_bytes(tile_content)
    for _ in range(2):
        with pytest.raises(rssr.RssrError, match=rf"bad\.tif.*{source}"):
            rssr.upscale(source, "out.tif")
    assert not Path("out.tif").exists()


@pytest.mark.parametrize(
    ("side_px", "band_count", "cause"),
    [(2_000_000_000, 1, "limit of 4,000,000"), (300_000, 1, "values per job"), (10, 1001, "1,001 bands")],
)
def test_raster_exceeding_a_size_limit_is_rejected(side_px, band_count, cause):
    write_vrt("in.vrt", side_px, side_px, *[("Byte", None, "")] * band_count)
    with pytest.raises(rssr.RssrError, match=cause):
        rssr.upscale("in.vrt", "out.tif")
