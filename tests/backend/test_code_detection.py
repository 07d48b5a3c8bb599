"""Bands whose values or names show that they are codes, and similar bands that are quantities."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import rssr
from rssr.core.raster_info import BandRole
from rssr.io import open_source

from ..rasters import make_test_image, make_urban_image, read_pixels, write_raster, write_vrt
from .support import upsample_nearest, upscale_and_read

LAND_COVER_CODES = [11, 21, 22, 41, 42, 71, 81, 82, 90]
PHOTO = make_urban_image(side_px=96)


def make_smooth_fields(count, seed=0):
    cells = np.random.default_rng(seed).normal(size=(count, 8, 8)).astype("float32")
    return np.stack([Image.fromarray(band).resize((96, 96), Image.BICUBIC) for band in cells])


def make_class_map(codes, dtype="uint8"):
    return np.array(codes, dtype)[make_smooth_fields(len(codes)).argmax(axis=0)][None]


def make_nested_classes(codes):
    field = make_smooth_fields(1)
    return np.array(codes, "uint8")[np.digitize(field, np.linspace(-1, 1, len(codes) - 1))]


def list_class_bands(path):
    with open_source(str(path), None, lambda _: None) as source:
        return source.raster_info.get_band_indexes(BandRole.CLASS)


@pytest.mark.parametrize(
    "pixels",
    [
        make_class_map(LAND_COVER_CODES),
        make_class_map(LAND_COVER_CODES, "float32"),
        make_nested_classes(LAND_COVER_CODES),
        make_class_map(range(1, 8)),
        make_nested_classes(range(10, 101, 10)),
        make_nested_classes([3, 4, 5, 6, 7, 9]),
        make_class_map([0, 255]),
        make_class_map([21824, 21888, 21952, 22280, 23888], "uint16"),
        np.random.default_rng(0).choice([0, 2, 64, 65, 129], (1, 96, 96)).astype("uint8"),
    ],
    ids=[
        "sparse",
        "float",
        "nested",
        "consecutive",
        "tens",
        "unused code",
        "mask",
        "flags",
        "speckled flags",
    ],
)
def test_codes_without_a_legend_are_replicated(pixels):
    np.testing.assert_array_equal(upscale_and_read(write_raster("in.tif", pixels)), upsample_nearest(pixels))


@pytest.mark.parametrize(
    "pixels",
    [
        PHOTO // 32,
        PHOTO[:1] // 16 * 16,
        upsample_nearest(PHOTO[:1]),
        np.where(np.arange(96) < 70, 0, PHOTO[:1] // 8 + 40).astype("uint8"),
        np.rint(3 * make_smooth_fields(1)).astype("int16"),
        np.rint(3 * make_smooth_fields(1)).astype("int16") * 10,
        np.random.default_rng(0).normal(30, 1, (1, 96, 96)).astype("uint8"),
        np.full((1, 96, 96), 7, "uint8"),
    ],
    ids=["low contrast", "posterized", "replicated", "collar", "DEM", "DEM in steps", "noise", "constant"],
)
def test_quantities_with_few_values_are_not_codes(pixels):
    assert list_class_bands(write_raster("in.tif", pixels)) == []


@pytest.mark.parametrize(
    ("file_name", "description", "tags"),
    [
        ("T33UUP_SCL_20m.tif", "", {}),
        ("landcover.tif", "", {}),
        ("in.tif", "QC_Day", {}),
        ("in.tif", "cloud mask", {}),
        ("in.tif", "", {"flag_meanings": "clear cloudy"}),
    ],
)
def test_name_marks_codes_that_values_alone_do_not(file_name, description, tags):
    def set_metadata(dataset):
        dataset.set_band_description(1, description)
        dataset.update_tags(1, **tags)

    pixels = make_nested_classes(range(6))
    assert list_class_bands(write_raster("unnamed.tif", pixels)) == []
    assert list_class_bands(write_raster(file_name, pixels, on_open=set_metadata)) == [0]


def test_file_name_does_not_mark_imagery():
    assert list_class_bands(write_raster("qa_landcover.tif", make_test_image(1))) == []


@pytest.mark.parametrize(("name", "cog"), [("out.tif", False), ("out.tif", True), ("out.vrt", False)])
@pytest.mark.parametrize("legend", ["", "<CategoryNames><Category>water</Category></CategoryNames>"])
def test_class_palette_keeps_classes_colors_and_legend(name, cog, legend):
    classes = make_class_map(range(4))
    colors = [(0, 0, 200, 0), (200, 0, 0, 255), (0, 150, 0, 255), (240, 240, 0, 128)]
    entries = "".join('<Entry c1="{}" c2="{}" c3="{}" c4="{}"/>'.format(*color) for color in colors)
    band_xml = f"<ColorInterp>Palette</ColorInterp><ColorTable>{entries}</ColorTable>{legend}"
    write_vrt("in.vrt", 96, 96, ("Byte", write_raster("classes.tif", classes), band_xml))
    np.testing.assert_array_equal(upscale_and_read("in.vrt", name, cog=cog), upsample_nearest(classes))
    with rasterio.open(name) as output:
        assert output.colorinterp[0].name == "palette"
        assert [output.colormap(1)[index] for index in range(4)] == colors
    assert ("water" in Path("out.tif.aux.xml" if name == "out.tif" else name).read_text()) == bool(legend)
    if name == "out.tif":  # Programs that ignore the sidecar see the colors too.
        with Image.open(name) as image:
            assert image.getpalette()[3:6] == [200, 0, 0]


@pytest.mark.parametrize("relief_m", [2, 50, 1000])
@pytest.mark.parametrize(
    ("offset_m", "steps_per_m"), [(10_000, 10), (32_768, 256)], ids=["Terrain-RGB", "Terrarium"]
)
def test_packed_elevation_is_replicated(offset_m, steps_per_m, relief_m):
    code = np.rint((make_smooth_fields(1)[0] * relief_m + 512 + offset_m) * steps_per_m).astype(int)
    pixels = np.stack([code >> 16, code >> 8, code]).astype("uint8")
    messages = []
    result = upscale_and_read(write_raster("in.tif", pixels), on_message=messages.append)
    np.testing.assert_array_equal(result, upsample_nearest(pixels))
    assert "elevation" in messages[0]


def test_job_of_older_version_that_interpolated_codes_is_not_resumed(monkeypatch):
    write_raster("in.tif", np.concatenate([PHOTO[:1], make_class_map(LAND_COVER_CODES)]))
    with monkeypatch.context() as patch:
        patch.setattr("rssr.io.class_bands.holds_codes", lambda *_: False)
        rssr.upscale("in.tif", "out.vrt")
        rssr.upscale("in.tif", "out.tif", survey="cache.npz")
    record_path = next(Path("out.parts").glob("*.json"))
    for path in list(Path("out.parts").glob(f"{record_path.stem}*")):  # That version derived another key.
        path.rename(path.with_name(path.name.replace(record_path.stem, "0" * 12)))
    expected = upsample_nearest(make_class_map(LAND_COVER_CODES))
    np.testing.assert_array_equal(upscale_and_read("in.tif", "out.vrt")[1:], expected)
    np.testing.assert_array_equal(upscale_and_read("in.tif", survey="cache.npz")[1:], expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rasters/lc.tif", "products/sentinel2_bands/SCL.tif"])
def test_real_classes_are_detected_without_name_or_legend(shared_data, name):
    pixels = read_pixels(shared_data / name)
    assert list_class_bands(write_raster("in.tif", pixels)) == [0]


@pytest.mark.slow
def test_real_imagery_is_not_detected_at_any_contrast(shared_data):
    paths = sorted((shared_data / "data" / "val" / "ucmerced").glob("*.png"))
    assert paths
    for path in paths:
        band = read_pixels(path)[1]
        assert (
            list_class_bands(write_raster("in.tif", np.stack([band, band // 8, band // 32, band // 64])))
            == []
        )
