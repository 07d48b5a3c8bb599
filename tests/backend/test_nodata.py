"""Nodata values, masks and alpha bands."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

import rssr

from ..rasters import make_test_image, read_pixels, read_valid_mask, write_raster, write_vrt
from .support import (
    assert_pixels_close,
    downsample_average,
    list_file_names,
    upsample_nearest,
    upscale_and_read,
)

ROWS, COLUMNS = np.indices((48, 56))
INVALID_MASK = (ROWS + COLUMNS < 30) | ((ROWS == 40) & (COLUMNS == 9))
RGBA = {"photometric": "rgb", "alpha": "yes"}


def assert_no_edge_artifacts(result, complete, invalid):
    """Assert that next to `invalid` pixels, `result` is close to the upscaled `complete` image."""
    edge_mask = upsample_nearest(~invalid & (ROWS + COLUMNS < 33))
    difference = result[edge_mask].astype(float) - rssr.upscale_array(complete)[edge_mask]
    assert abs(difference.mean()) < 0.03 * complete.std()
    assert np.abs(difference).mean() < 0.15 * complete.std()


@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"),
    [
        ("uint8", 0, 0),
        ("uint8", 255, 255),
        ("int16", -9999, -9999),
        ("float32", -9999, -9999),
        ("float32", -3.4e38, -3.4e38),
        ("float32", np.finfo("float32").min, -3.4e38),
        ("float64", np.finfo("float64").min, np.finfo("float64").min),
        ("float32", np.nan, np.nan),
        ("float32", np.nan, -9999),
        ("float32", np.nan, None),
        ("float64", np.inf, None),
        ("float32", -3.4e38, None),
    ],
)
def test_invalid_pixels_are_upsampled_nearest_per_band(dtype, fill, nodata):
    complete = make_test_image(2, dtype=dtype)
    invalid = np.stack([INVALID_MASK, INVALID_MASK | (COLUMNS == 50)])
    result = upscale_and_read(
        write_raster("in.tif", np.where(invalid, np.array(fill, dtype), complete), nodata=nodata)
    )
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(~invalid))
    assert_no_edge_artifacts(result, complete, invalid)


@pytest.mark.parametrize("cog", [False, True])
@pytest.mark.parametrize("internal", [True, False])
def test_mask_is_stored_inside_the_output(internal, cog):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write_raster("in.tif", np.where(INVALID_MASK, 255, make_test_image()), mask=~INVALID_MASK)
    original_names, invalid = list_file_names(), np.stack([INVALID_MASK] * 3)
    assert_no_edge_artifacts(upscale_and_read("in.tif", tile=16, cog=cog), make_test_image(), invalid)
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(~invalid))
    assert list_file_names() == [*original_names, "out.tif"]


@pytest.mark.parametrize("bands", [None, (3, 1)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_alpha_band_is_upsampled_nearest(bands, dtype):
    alpha = np.where(INVALID_MASK, 0, np.where(COLUMNS > 50, 100, np.iinfo(dtype).max)).astype(dtype)[None]
    write_raster("in.tif", np.concatenate([make_test_image(dtype=dtype) * ~INVALID_MASK, alpha]), **RGBA)
    result = upscale_and_read("in.tif", bands=bands)
    np.testing.assert_array_equal(result[-1:], upsample_nearest(alpha))
    np.testing.assert_array_equal(read_valid_mask("out.tif")[0], upsample_nearest(~INVALID_MASK))
    complete = make_test_image(dtype=dtype)[[2, 0] if bands else [0, 1, 2]]
    assert_no_edge_artifacts(result[:-1], complete, np.broadcast_to(INVALID_MASK, complete.shape))
    with rasterio.open("out.tif") as output:
        assert output.colorinterp[-1] == ColorInterp.alpha


@pytest.mark.parametrize("collar_px", [0, 40])
def test_near_infrared_tagged_as_alpha_is_upscaled_and_masks_nothing(collar_px):
    pixels = make_test_image(4)
    pixels[3, 20:24, 44:48] = 0
    pixels[:, :, :collar_px] = 0
    messages = []
    result = upscale_and_read(write_raster("in.tif", pixels, **RGBA), on_message=messages.append)
    np.testing.assert_array_equal(result, rssr.upscale_array(pixels))
    assert read_valid_mask("out.tif").all()
    assert "alpha" in messages[0]


@pytest.mark.parametrize(
    ("dtype", "nodata", "levels"),
    [
        ("uint8", 20, (21, 250)),
        ("uint8", 255, (5, 254)),
        ("int16", 100, (101, 350)),
        ("float32", 1e6, (1e6 + 1, 1e6 + 50)),
    ],
)
def test_valid_pixel_never_equals_nodata(dtype, nodata, levels):
    pixels = np.interp(make_test_image(1), (110, 140), levels[::-1])
    # Noise keeps the two levels from being recognized as classes.
    pixels = (pixels + np.random.default_rng(0).normal(0, 3, pixels.shape)).clip(*levels).astype(dtype)
    output_without_nodata = rssr.upscale_array(pixels)
    assert (output_without_nodata == nodata).any()
    result = upscale_and_read(write_raster("in.tif", pixels, nodata=nodata))
    assert read_valid_mask("out.tif").all()
    np.testing.assert_allclose(
        result.astype(float), output_without_nodata, rtol=0, atol=2 if dtype == "float32" else 1
    )


def test_sentinel2_fill_value_is_nodata():
    complete = make_test_image(2, dtype="uint16", low=1000, high=4000)
    write_raster(
        "in.tif",
        complete * ~INVALID_MASK,
        on_open=lambda dataset: dataset.update_tags(SPECIAL_VALUE_NODATA=0),
    )
    invalid = np.stack([INVALID_MASK] * 2)
    assert_no_edge_artifacts(upscale_and_read("in.tif"), complete, invalid)
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(~invalid))


def test_bands_with_different_nodata_keep_their_masks():
    write_raster("a.tif", np.where(INVALID_MASK, 0, make_test_image(1)))
    write_raster("b.tif", np.where(INVALID_MASK[::-1], 255, make_test_image(1) - 30))
    nodata_elements = [f"<NoDataValue>{value}</NoDataValue>" for value in (0, 255)]
    write_vrt(
        "in.vrt",
        56,
        48,
        ("Byte", "a.tif", nodata_elements[0]),
        ("Byte", "b.tif", nodata_elements[1]),
        ("Byte", "a.tif", ""),
    )
    rssr.upscale("in.vrt", "out.tif")
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(read_valid_mask("in.vrt")))


def test_per_band_mask_becomes_nodata_in_that_band():
    write_raster("a.tif", make_test_image(1))
    write_raster("mask.tif", ~INVALID_MASK[None] * np.uint8(255))
    source = '<SimpleSource><SourceFilename relativeToVRT="1">mask.tif</SourceFilename></SimpleSource>'
    mask = f'<MaskBand><VRTRasterBand dataType="Byte">{source}</VRTRasterBand></MaskBand>'
    write_vrt("in.vrt", 56, 48, ("Byte", "a.tif", ""), ("Byte", "a.tif", mask))
    rssr.upscale("in.vrt", "out.tif")
    np.testing.assert_array_equal(
        read_valid_mask("out.tif"), upsample_nearest(np.stack([INVALID_MASK | True, ~INVALID_MASK]))
    )


def test_nodata_values_tag_masks_only_pixels_matching_in_every_band():
    pixels = make_test_image() * ~INVALID_MASK
    pixels[0, 44] = 0
    write_raster("in.tif", pixels, on_open=lambda dataset: dataset.update_tags(NODATA_VALUES="0 0 0"))
    rssr.upscale("in.tif", "out.tif")
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(np.stack([~INVALID_MASK] * 3)))


@pytest.mark.parametrize(("fill", "nodata"), [(-9999, -9999), (np.nan, None)])
def test_all_nodata_source_gives_all_nodata_output(fill, nodata):
    report = rssr.upscale(
        write_raster("in.tif", np.full((2, 700, 900), fill, "float32"), nodata=nodata), "out.tif"
    )
    assert read_pixels("out.tif").shape == (2, 1400, 1800)
    assert not read_valid_mask("out.tif").any()
    assert (report.blur_px, report.measurements[0].mean_shift) == (None, None)


@pytest.mark.parametrize("nodata", [np.nan, None])
def test_small_valid_region_in_empty_raster_is_upscaled(nodata):
    pixels = np.full((1, 3000, 3500), np.nan, "float32")
    valid_region = pixels[:, 1290:1330, 2190:2230] = make_test_image(1, 40, 40, "float32")
    result = upscale_and_read(
        write_raster("in.tif", pixels, nodata=nodata), window=(2000, 1200, 400, 400), tile=64
    )
    assert np.isfinite(result).sum() == 80 * 80
    assert (
        np.abs(downsample_average(result[:, 180:260, 380:460]) - valid_region).mean()
        < 0.2 * valid_region.std()
    )
    assert Path("out.tif").stat().st_size < 100_000


def test_masked_array_equals_array_with_nodata():
    invalid = np.stack([INVALID_MASK, INVALID_MASK[::-1]])
    masked = rssr.upscale_array(np.ma.masked_array(make_test_image(2), invalid))
    np.testing.assert_array_equal(masked.mask, upsample_nearest(invalid))
    assert_pixels_close(masked.filled(0), rssr.upscale_array(make_test_image(2) * ~invalid, nodata=0))


def test_external_mask_is_kept_when_directory_listing_is_disabled():
    mask = np.ones((48, 48), bool)
    mask[:20] = False
    path = write_raster("in.tif", make_test_image(3, 48, 48))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(mask)
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        rssr.upscale(path, "out.tif")
    np.testing.assert_array_equal(read_valid_mask("out.tif")[0], mask.repeat(2, 0).repeat(2, 1))
