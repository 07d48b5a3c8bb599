"""Data types, encodings, names and VRTs that rasterio does not handle by itself."""

import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.crs import CRS
from rasterio.transform import Affine

import rssr

from ..rasters import make_test_image, read_pixels, read_valid_mask, write_raster, write_vrt
from .support import (
    assert_downsamples_to,
    assert_pixels_close,
    list_file_names,
    upsample_nearest,
    upscale_and_read,
)

OUTPUTS = pytest.mark.parametrize(
    ("name", "cog"), [("out.tif", False), ("out.tif", True), ("out.vrt", False)]
)
NEEDS_BYTE_NAMES = pytest.mark.skipif(sys.platform != "linux", reason="file names must be Unicode")
LATIN1_STEM = "caf\udce9"


def replace_bytes(name, old, new):
    content = Path(name).read_bytes()
    assert old in content
    Path(name).write_bytes(content.replace(old, new))


@OUTPUTS
def test_float16_is_upscaled(name, cog):
    pixels = make_test_image(1, dtype="float32", low=0, high=1)
    source = write_raster("in.tif", pixels, nbits=16)
    result = upscale_and_read(source, name, cog=cog)
    assert result.dtype == read_pixels(source).dtype
    assert_downsamples_to(result, pixels)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_float16_infinity_is_invalid_and_large_values_do_not_overflow():
    pixels = make_test_image(1, dtype="float32", low=-60_000, high=65_500)
    pixels[:, 10:14, 10:14] = np.inf
    rssr.upscale(write_raster("in.tif", pixels, nbits=16), "out.tif")
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(np.isfinite(pixels)))


@OUTPUTS
@pytest.mark.parametrize(
    ("data_type", "nodata"),
    [("Int64", -(2**63)), ("Int64", 2**63 - 1), ("UInt64", 2**64 - 2), ("Int64", 2**60 + 1)],
)
def test_64_bit_nodata_is_exact(data_type, nodata, name, cog):
    pixels = make_test_image(1, 32, 160, data_type.lower())
    pixels[:, :, 40:] = nodata  # Includes whole tiles, which are never written.
    write_vrt(
        "in.vrt",
        160,
        32,
        (data_type, write_raster("pixels.tif", pixels), f"<NoDataValue>{nodata}</NoDataValue>"),
    )
    result = upscale_and_read("in.vrt", name, cog=cog, tile=32)
    np.testing.assert_array_equal(read_valid_mask(name), upsample_nearest(pixels != nodata))
    assert set(result[:, :, 80:].ravel().tolist()) == {nodata}
    assert_downsamples_to(result[:, :, :80], pixels[:, :, :40])


def test_min_is_white_in_a_vrt_output_has_an_inverted_palette():
    rssr.upscale(write_raster("in.tif", make_test_image(1), photometric="miniswhite"), "out.vrt")
    with rasterio.open("out.vrt") as output:
        assert (output.colorinterp[0].name, output.colormap(1)[0]) == ("palette", (255, 255, 255, 255))


@pytest.mark.parametrize("cog", [False, True])
@pytest.mark.parametrize("bits", [1, 8])
def test_min_is_white_keeps_its_brightness(bits, cog):
    pixels = make_test_image(1, low=20, high=100) if bits == 8 else (make_test_image(1) > 150).astype("uint8")
    rssr.upscale(write_raster("in.tif", pixels, photometric="miniswhite", nbits=bits), "out.tif", cog=cog)
    with Image.open("in.tif") as source, Image.open("out.tif") as output:
        assert np.mean(output.convert("L")) == pytest.approx(np.mean(source.convert("L")), abs=2)


def test_latin1_tags_are_converted_to_utf8():
    def set_tags(dataset):
        dataset.update_tags(TIFFTAG_COPYRIGHT="@ Soci@t@", PLACE="Zürich")
        dataset.update_tags(1, NOTE="Soci@t@")
        dataset.update_tags(ns="custom", OWNER="Soci@t@")

    write_raster("in.tif", make_test_image(1), on_open=set_tags)
    replace_bytes("in.tif", b"@ Soci", b"\xa9 Soci")
    replace_bytes("in.tif", b"Soci@t@", b"Soci\xe9t\xe9")
    rssr.upscale("in.tif", "out.tif")
    with rasterio.open("out.tif") as output:
        assert (output.tags()["TIFFTAG_COPYRIGHT"], output.tags()["PLACE"]) == ("© Société", "Zürich")
        assert output.tags(1)["NOTE"] == output.tags(ns="custom")["OWNER"] == "Société"


def test_latin1_crs_name_is_converted_to_utf8():
    wkt = CRS.from_proj4("+proj=tmerc +lon_0=7.3 +ellps=GRS80").to_wkt().replace("unknown", "R@seau", 1)
    replace_bytes(write_raster("in.tif", make_test_image(1), crs=wkt), b"R@seau", b"R\xe9seau")
    assert_downsamples_to(upscale_and_read("in.tif"), make_test_image(1))
    with rasterio.open("out.tif") as output:
        assert "Réseau" in output.crs.to_wkt()


@NEEDS_BYTE_NAMES
@pytest.mark.parametrize("suffix", [".tif", ".vrt"])
@pytest.mark.parametrize("source_suffix", [".png", ".vrt"])
def test_latin1_names_work_for_source_sidecars_and_output(source_suffix, suffix):
    directory = Path(LATIN1_STEM)
    directory.mkdir()
    write_raster("in.png", make_test_image(1), driver="PNG")
    rasterio.shutil.copy("in.png", "in.vrt", driver="VRT")
    replace_bytes("in.vrt", b"in.png", os.fsencode(f"{LATIN1_STEM}.png"))
    for extension in (".png", ".png.aux.xml", ".vrt"):
        Path(f"in{extension}").rename(directory / f"{LATIN1_STEM}{extension}")
    rssr.upscale(directory / f"{LATIN1_STEM}{source_suffix}", directory / f"{LATIN1_STEM}_x2{suffix}")
    (directory / f"{LATIN1_STEM}_x2{suffix}").rename(directory / f"out{suffix}")
    directory.rename("renamed")
    with rasterio.open(f"renamed/out{suffix}") as output:
        assert output.crs == "EPSG:32633"
        assert_downsamples_to(output.read(), make_test_image(1))


@NEEDS_BYTE_NAMES
def test_latin1_name_works_inside_a_dataset_name_and_is_reported_if_missing():
    with zipfile.ZipFile(f"{LATIN1_STEM}.zip", "w") as archive:
        archive.write(write_raster("in.tif", make_test_image(1)))
    assert_downsamples_to(upscale_and_read(f"/vsizip/{LATIN1_STEM}.zip/in.tif"), make_test_image(1))
    with pytest.raises(rssr.RssrError, match="no local file has this name"):
        rssr.upscale(f"{LATIN1_STEM}.tif", "other.tif")


@NEEDS_BYTE_NAMES
def test_source_with_latin1_name_is_never_overwritten():
    path = Path(write_raster("in.tif", make_test_image(1))).rename(f"{LATIN1_STEM}.tif")
    with pytest.raises(rssr.RssrError, match="is an input"):
        rssr.upscale(path, path, overwrite=True)


@pytest.mark.skipif(os.name == "nt", reason="the whole path is limited to 260 characters")
def test_longest_file_name_works_and_a_longer_one_is_rejected():
    source, name = write_raster("b" * 251 + ".tif", make_test_image(1)), "a" * 251 + ".tif"
    for _ in range(2):
        assert_downsamples_to(upscale_and_read(source, name), make_test_image(1))
    with pytest.raises(rssr.RssrError, match="shorter name"):
        rssr.upscale(source, f"a{name}", on_progress=pytest.fail)
    assert list_file_names() == [name, source]


PANSHARPENED_VRT = """<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>
<PanchroBand><SourceFilename relativeToVRT="1">pan.tif</SourceFilename></PanchroBand>
<SpectralBand dstBand="1"><SourceFilename relativeToVRT="1">coarse.tif</SourceFilename></SpectralBand>
</PansharpeningOptions></VRTDataset>"""
PROCESSED_VRT = """<VRTDataset subClass="VRTProcessedDataset">
<Input><SourceFilename relativeToVRT="1">pan.tif</SourceFilename></Input><ProcessingSteps><Step>
<Algorithm>BandAffineCombination</Algorithm><Argument name="coefficients_1">0,1</Argument>
</Step></ProcessingSteps></VRTDataset>"""


@pytest.mark.parametrize("xml", [PANSHARPENED_VRT, PROCESSED_VRT], ids=["pansharpened", "processed"])
def test_vrt_with_relative_paths_is_upscaled_and_its_sources_protected(xml):
    Path("data").mkdir()
    pixels = make_test_image(1)
    write_raster("data/pan.tif", pixels)
    write_raster("data/coarse.tif", pixels[:, ::2, ::2], transform=Affine(20, 0, 500_000, 0, -20, 4_000_000))
    Path("data/in.vrt").write_text(xml)
    assert_pixels_close(upscale_and_read("data/in.vrt"), rssr.upscale_array(read_pixels("data/in.vrt")))
    with pytest.raises(rssr.RssrError, match="is an input"):
        rssr.upscale("data/in.vrt", "data/pan.tif", overwrite=True)


@pytest.mark.parametrize(
    ("west", "bounds", "expected_bounds"),
    [
        (0, (170, -10, -170, 10), (170, -10, 190, 10)),
        (-360, (170, -10, -170, 10), (-190, -10, -170, 10)),
        (0, (-30, -10, -10, 10), (330, -10, 350, 10)),
        (-180, (40, 10, 20, -10), (20, -10, 40, 10)),
    ],
)
def test_bounds_wrap_around_the_globe(west, bounds, expected_bounds):
    write_raster(
        "in.tif", make_test_image(1, 36, 72), crs="EPSG:4326", transform=Affine(5, 0, west, 0, -5, 90)
    )
    rssr.upscale("in.tif", "out.tif", bounds=bounds)
    with rasterio.open("out.tif") as output:
        assert output.bounds == expected_bounds


@pytest.mark.parametrize(("crs", "degree"), [("EPSG:4326", 1), ("EPSG:3857", 111_319.49)])
def test_bounds_that_select_both_edges_are_rejected(crs, degree):
    transform = Affine(5 * degree, 0, -180 * degree, 0, -5 * degree, 90 * degree)
    write_raster("in.tif", make_test_image(1, 36, 72), crs=crs, transform=transform)
    with pytest.raises(rssr.RssrError, match="cross the antimeridian"):
        rssr.upscale("in.tif", "out.tif", bounds=[degree * edge for edge in (170, -10, -170, 10)])
