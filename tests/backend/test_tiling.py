"""Tile reading, bounded memory, and independence of the output from tile size and area."""

import tracemalloc

import numpy as np
import pytest
import rasterio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rssr
from rssr.core import nodata
from rssr.core.windows import PixelBounds
from rssr.inference import FeedForwardPredictor
from rssr.io import tile_reader
from rssr.io.reader import FileSource, open_source, wrap_array
from rssr.io.tile_reader import read_tiles

from ..rasters import make_test_image, read_pixels, read_valid_mask, write_raster, write_vrt
from .support import assert_pixels_close, list_file_names, upsample_nearest, upscale_and_read

deterministic_settings = settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def generate_bounds(draw, height, width):
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return PixelBounds(top, left, draw(st.integers(top + 1, height)), draw(st.integers(left + 1, width)))


@st.composite
def generate_raster(draw):
    """Generate pixels, their valid mask, and the options of `write_raster` that store the mask."""
    shape = draw(st.integers(1, 6)), draw(st.integers(1, 90)), draw(st.integers(1, 90))
    pixels = make_test_image(
        *shape, draw(st.sampled_from(["uint8", "uint16", "int16", "int32", "float32", "float64"]))
    )
    valid, mask_options = np.ones(shape, bool), draw(st.sampled_from(["none", "nodata", "mask"]))
    if mask_options == "none":
        return pixels, valid, {}
    for invalid_window in draw(st.lists(generate_bounds(*shape[1:]), min_size=1, max_size=3)):
        valid[invalid_window.slices][: draw(st.integers(1, 6)) if mask_options == "nodata" else None] = False
    return pixels * valid, valid, {"nodata": 0} if mask_options == "nodata" else {"mask": valid[0]}


def test_output_is_independent_of_source_type_and_thread_count():
    pixels = make_test_image(2, 300, 520, "uint16", 100, 9000)
    write_raster("in.tif", pixels, tiled=True)
    assert_pixels_close(
        upscale_and_read("in.tif", threads=5), rssr.upscale_array(read_pixels("in.tif"), threads=1, tile=128)
    )


def test_striped_file_is_read_once_in_row_order(monkeypatch):
    windows, original = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda *call: windows.append(call[1]) or original(*call))
    with open_source(write_raster("in.tif", np.zeros((1, 600, 20_000), "uint8")), None, print) as source:
        assert len(list(read_tiles(source, source.raster_info.extent, 256, 34))) == 3 * 79
    assert sum(window.pixel_count for window in windows) == 600 * 20_000
    assert windows == sorted(windows)


@pytest.mark.slow
def test_peak_memory_is_independent_of_raster_height():
    def measure_peak_bytes(height):
        write_vrt("in.vrt", 2000, height, ("Byte", "small.tif", "<NoDataValue>0</NoDataValue>"))
        tracemalloc.start()
        rssr.upscale("in.vrt", "out.tif", overwrite=True, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    write_raster("small.tif", make_test_image(1, 200, 200))
    assert measure_peak_bytes(30_000) < 1.5 * measure_peak_bytes(3000)
    assert list_file_names() == ["in.vrt", "out.tif", "small.tif"]


@deterministic_settings
@given(generate_raster(), st.integers(2, 4), st.integers(1, 80), st.data())
def test_any_bounds_and_tile_size_equal_the_crop_of_full_output(raster, scale, tile, data):
    pixels, valid, mask_options = raster
    full_output = upscale_and_read(write_raster("in.tif", pixels, **mask_options), "whole.tif", scale=scale)
    np.testing.assert_array_equal(read_valid_mask("whole.tif"), upsample_nearest(valid, scale))

    area = data.draw(generate_bounds(*pixels.shape[1:]))
    with rasterio.open("in.tif") as source:
        bounds = source.window_bounds(area.ranges)
    crop = area.scale(scale).slices
    assert_pixels_close(
        upscale_and_read("in.tif", scale=scale, tile=tile, bounds=bounds), full_output[crop], pixels.std()
    )
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(valid, scale)[crop])
    with rasterio.open("out.tif") as output:
        np.testing.assert_allclose(output.bounds, bounds, rtol=0, atol=1e-6)


@deterministic_settings
@given(generate_bounds(150, 200), st.integers(5, 70), st.integers(0, 90), st.sampled_from([1, 8]))
def test_tiles_cover_area_once_and_include_halo(monkeypatch, area, tile_px, halo_px, step_px):
    monkeypatch.setattr(tile_reader, "_MAX_BUFFER_BYTES", 20_000)
    pixels, covered = make_test_image(2, 150, 200), np.zeros((1, 150, 200), int)
    source = wrap_array(pixels, None, None)
    for tile, read_bounds, tile_pixels in tile_reader.read_tiles(source, area, tile_px, halo_px, step_px):
        covered[tile.slices] += 1
        assert read_bounds == tile.align(step_px).buffer(halo_px).intersection(source.raster_info.extent)
        np.testing.assert_array_equal(tile_pixels.values, pixels[read_bounds.slices])
    assert (covered[area.slices] == 1).all()
    assert covered.sum() == area.pixel_count


@deterministic_settings
@given(st.lists(generate_bounds(90, 90), min_size=1, max_size=4), generate_bounds(90, 90))
def test_fill_nodata_depends_only_on_pixels_within_radius(invalid_windows, area):
    pixels, valid = make_test_image(1, 90, 90), np.ones((1, 90, 90), bool)
    for invalid_window in invalid_windows:
        valid[invalid_window.slices] = False
    neighborhood = area.buffer(nodata.FILL_RADIUS_PX).intersection(PixelBounds(0, 0, 90, 90))
    full_output = nodata.fill_nodata(pixels, valid, [100])
    local = nodata.fill_nodata(pixels[neighborhood.slices], valid[neighborhood.slices], [100])
    np.testing.assert_array_equal(local[area.relative_to(neighborhood).slices], full_output[area.slices])
    np.testing.assert_array_equal(full_output[valid], pixels[valid])
    assert 30 <= full_output.min() <= full_output.max() <= 220


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_constant_tiles_skip_the_model_and_equal_its_output(monkeypatch, scale):
    pixels = make_test_image(3, 64, 128)
    pixels[..., 40:] = [[[255]], [[0]], [[90]]]
    expected = rssr.upscale_array(pixels, scale=scale, tile=128, precision="int8")
    origins, original = [], FeedForwardPredictor.predict
    monkeypatch.setattr(
        FeedForwardPredictor, "predict", lambda *call: origins.append(call[3]) or original(*call)
    )
    assert_pixels_close(rssr.upscale_array(pixels, scale=scale, tile=64, precision="int8"), expected)
    assert origins == [(0, 0)]
