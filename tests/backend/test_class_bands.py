"""Categorical bands and palettes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rssr

from ..rasters import make_test_image, make_urban_image, read_pixels, write_raster, write_vrt
from .support import assert_pixels_close, upsample_nearest, upscale_and_read

CLASSES = np.random.default_rng(1).choice([0, 4, 9], (1, 48, 56)).astype("uint8")
TABLE = """<GDALRasterAttributeTable>
<FieldDefn index="0"><Name>Histogram</Name><Type>1</Type><Usage>1</Usage></FieldDefn>{}
<Row index="0"><F>7</F>{}</Row></GDALRasterAttributeTable>"""
NAME_COLUMN = '<FieldDefn index="1"><Name>Class</Name><Type>2</Type><Usage>2</Usage></FieldDefn>'


@pytest.mark.parametrize(
    "band_xml",
    [
        "<Description>SCL, Scene Classification</Description>",
        "<Description>QA_PIXEL</Description>",
        "<Description>QA60</Description>",
        "<Description>MSK_CLDPRB</Description>",
        '<Metadata><MDI key="BANDNAME">SNW</MDI></Metadata>',
        "<CategoryNames><Category>water</Category></CategoryNames>",
        TABLE.format(NAME_COLUMN, "<F>water</F>"),
    ],
)
def test_class_band_is_upsampled_nearest_and_excluded_from_analysis(band_xml):
    write_raster("image.tif", make_test_image(1))
    write_raster("classes.tif", CLASSES)
    write_vrt("in.vrt", 56, 48, ("Byte", "classes.tif", band_xml), ("Byte", "image.tif", ""))
    report = rssr.upscale("in.vrt", "out.tif", scale=3)
    result = read_pixels("out.tif")
    np.testing.assert_array_equal(result[:1], upsample_nearest(CLASSES, 3))
    np.testing.assert_array_equal(result[1:], rssr.upscale_array(make_test_image(1), scale=3))
    assert [band.band for band in report.measurements] == [2]
    if "water" in band_xml:
        pam_xml = Path("out.tif.aux.xml").read_text()
        assert "water" in pam_xml
        assert "Histogram" not in pam_xml


@pytest.mark.parametrize("band_xml", [TABLE.format("", ""), "<Description>Aqua over Qatar</Description>"])
def test_histogram_or_similar_name_does_not_mark_a_class_band(band_xml):
    write_raster("image.tif", make_test_image(1))
    write_vrt("in.vrt", 56, 48, ("Byte", "image.tif", band_xml))
    np.testing.assert_array_equal(upscale_and_read("in.vrt"), rssr.upscale_array(make_test_image(1)))


def test_raster_with_only_class_bands_is_upsampled_nearest():
    write_raster("in.tif", CLASSES, on_open=lambda dataset: dataset.set_band_description(1, "SCL"))
    np.testing.assert_array_equal(upscale_and_read("in.tif"), upsample_nearest(CLASSES))


@pytest.mark.parametrize("nodata", [None, 9])
def test_quantized_photo_is_expanded_to_rgb(nodata):
    image = Image.fromarray(make_urban_image(side_px=64).transpose(1, 2, 0)).quantize(64)
    indexes, colors = np.asarray(image)[None], np.reshape(image.getpalette(), (-1, 3)).astype("uint8")
    colormap = dict(enumerate(map(tuple, colors)))
    write_raster(
        "in.tif", indexes, nodata=nodata, on_open=lambda dataset: dataset.write_colormap(1, colormap)
    )
    messages = []
    result = upscale_and_read("in.tif", on_message=messages.append)
    rgb = colors[indexes[0]].transpose(2, 0, 1)
    invalid = np.broadcast_to(nodata == indexes, rgb.shape)
    assert_pixels_close(result[:3], rssr.upscale_array(np.ma.masked_array(rgb, invalid)).filled(0))
    np.testing.assert_array_equal(result[3:], upsample_nearest(~invalid[: 1 if nodata else 0]) * 255)
    assert "palette" in messages[0]
