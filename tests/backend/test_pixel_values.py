"""Data types, value ranges and per-band statistics."""

import numpy as np
import pytest
import rasterio

import rssr
from rssr.core.nodata import sum_neighbors

from ..rasters import make_test_image, read_pixels, write_raster, write_vrt
from .support import assert_downsamples_to, downsample_average, upsample_nearest, upscale_and_read


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint8", 20, 230),
        ("int8", -100, 100),
        ("uint16", 60_000, 60_300),
        ("int16", -9000, 9000),
        ("uint32", 4_000_000_000, 4_000_000_300),
        ("int32", -(10**9), 10**9),
        ("int64", 10**12, 10**12 + 5000),
        ("float32", 1e-9, 2e-9),
        ("float64", 1e9, 1e9 + 1),
    ],
)
def test_dtype_units_and_precision_are_preserved(dtype, low, high):
    pixels = make_test_image(2, dtype=dtype, low=low, high=high)
    result = upscale_and_read(write_raster("in.tif", pixels))
    assert result.dtype == dtype
    assert_downsamples_to(result, pixels)
    assert np.abs(
        downsample_average(result).mean((1, 2)) - pixels.mean((1, 2), dtype=float)
    ).max() < 0.001 * (high - low)


@pytest.mark.parametrize(
    ("dtype", "max_value", "profile"), [("uint8", 255, {}), ("uint16", 4095, {"nbits": 12})]
)
def test_overshoot_is_clipped_without_wraparound(dtype, max_value, profile):
    pixels = np.zeros((1, 40, 40), dtype)
    pixels[:, :, 20:] = max_value
    pixels[:, 30:, :10] = make_test_image(1, 10, 10, low=1, high=40)  # Two values alone would be a mask.
    result = upscale_and_read(write_raster("in.tif", pixels, **profile), scale=4)
    assert result.max() == max_value
    assert result[:, :, :78].max() < max_value / 4
    assert result[:, :, 82:].min() > max_value * 3 / 4
    with rasterio.open("out.tif") as output:
        assert output.tags(1, ns="IMAGE_STRUCTURE").get("NBITS") == ("12" if profile else None)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_output_is_negative_only_next_to_negative_input(dtype):
    pixels = np.where(make_test_image(1) > 125, 5000, 0).astype(dtype)
    pixels[:, :6, :6] = -800
    pixels[:, 30:34, 30:34] = -9999
    result = upscale_and_read(write_raster("in.tif", pixels, nodata=-9999))
    allowed = upsample_nearest(sum_neighbors(pixels == -800) | (pixels == -9999))
    assert result[~allowed].min() == 0
    assert result[0, :10, :10].max() < 0


def test_band_order_is_preserved_for_200_bands():
    pixels = (
        make_test_image(200, 12, 14, "uint16", 0, 40) + np.arange(200, dtype="uint16")[:, None, None] * 300
    )
    result = upscale_and_read(write_raster("in.tif", pixels))
    np.testing.assert_allclose(result.mean((1, 2)), pixels.mean((1, 2)), atol=1)


def test_mixed_band_dtypes_are_promoted():
    write_raster("a.tif", make_test_image(1))
    write_raster("b.tif", make_test_image(1, dtype="int16", low=-900, high=900))
    write_vrt("in.vrt", 56, 48, ("Byte", "a.tif", ""), ("Int16", "b.tif", ""))
    assert_downsamples_to(
        upscale_and_read("in.vrt"), np.concatenate([read_pixels("a.tif"), read_pixels("b.tif")])
    )


@pytest.mark.parametrize("shape", [(60, 70), (400, 400)])
def test_band_statistics_match_written_pixels(shape):
    pixels = make_test_image(2, *shape, low=-40, high=300, dtype="int16").clip(0, 255).astype("uint8")
    report = rssr.upscale(write_raster("in.tif", pixels), "out.tif")
    is_exact = shape == (60, 70)
    for statistics, source_band, output_band in zip(report.measurements, pixels, read_pixels("out.tif")):
        difference = downsample_average(output_band[None])[0] - source_band
        assert statistics.mean_shift == pytest.approx(difference.mean(), abs=1e-9)
        assert statistics.shrink_rmse == pytest.approx(
            (difference**2).mean() ** 0.5, rel=1e-9 if is_exact else 0.15
        )
        clipped_fraction = np.isin(output_band, (0, 255)).mean()
        assert statistics.clamped_share == pytest.approx(clipped_fraction, rel=1e-9 if is_exact else 0.3)
        assert clipped_fraction > 0


def test_array_may_be_2d_strided_and_big_endian():
    pixels = make_test_image(1, dtype="uint16")
    expected = rssr.upscale_array(pixels)
    np.testing.assert_array_equal(rssr.upscale_array(np.asfortranarray(pixels[0].astype(">u2"))), expected[0])


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((3, 0, 4)), np.zeros((1, 4, 4), complex)])
def test_array_with_invalid_shape_or_dtype_is_rejected(array):
    with pytest.raises(rssr.RssrError, match="array"):
        rssr.upscale_array(array)
