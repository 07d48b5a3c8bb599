"""Patch sampling for scene analysis, and the patch cache."""

from pathlib import Path

import numpy as np
import pytest

import rssr
from rssr.analysis.patches import sample_patches
from rssr.core.sampling import MAX_PATCHES, PATCH_PX
from rssr.inference import load_bundle
from rssr.io.reader import ArraySource, FileSource, open_source, wrap_array

from ..rasters import make_test_image, write_raster
from .support import upscale_and_read


def make_index_image(height, width):
    """Return an image whose pixels hold their row-major index, from 1."""
    return np.arange(1, height * width + 1, dtype="uint32").reshape(1, height, width)


def sample_array_patches(pixels, nodata=None):
    return sample_patches(wrap_array(pixels, None, nodata))


@pytest.fixture
def pixels_read(monkeypatch):
    counts = []
    for source_class in (ArraySource, FileSource):

        def read_and_count(source, window, original=source_class.read):
            counts.append(window.pixel_count)
            return original(source, window)

        monkeypatch.setattr(source_class, "read", read_and_count)
    return counts


@pytest.mark.parametrize("shape", [(1, 2), (30, 200), (256, 256), (300, 321)])
def test_patches_cover_a_small_raster(shape):
    pixels = make_index_image(*shape)
    np.testing.assert_array_equal(np.unique(sample_array_patches(pixels)), pixels.ravel())


@pytest.mark.parametrize("shape", [(3000, 2000), (600, 9000), (1, 100_000)])
def test_patches_span_a_large_raster_with_bounded_reads(shape, pixels_read):
    patches = sample_array_patches(make_index_image(*shape))
    assert patches.shape == (MAX_PATCHES, 1, min(shape[0], PATCH_PX), PATCH_PX)
    rows, columns = np.divmod(patches[:, 0, 0, 0] - 1, shape[1])
    assert set(columns * 4 // shape[1]) == {0, 1, 2, 3}
    assert shape[0] == 1 or set(rows * 4 // shape[0]) == {0, 1, 2, 3}
    assert sum(pixels_read) <= 2 * MAX_PATCHES * PATCH_PX**2


@pytest.mark.parametrize("nodata", [0, None])
@pytest.mark.parametrize("side_px", [300, 700])
def test_fully_valid_patches_are_found_in_mostly_empty_raster(nodata, side_px):
    pixels = np.zeros((1, 4000, 4000), "uint8")
    pixels[:, 2560 : 2560 + side_px, 768 : 768 + side_px] = make_test_image(1, side_px, side_px)
    patches = sample_array_patches(pixels, nodata)
    assert len(patches) >= 4
    assert (patches.std((1, 2, 3)) > 0).all()
    assert nodata is None or patches.min() >= 30


def test_single_valid_pixel_is_found():
    pixels = np.zeros((1, 5000, 5000), "uint8")
    pixels[0, 4999, 1234] = 77
    assert np.unique(sample_array_patches(pixels, 0)).tolist() == [77]


def test_patches_cover_bands_with_disjoint_footprints():
    pixels = make_test_image(2, 1000, 1000)
    pixels[0, :, 800:] = pixels[1, :, :850] = 0
    assert (sample_array_patches(pixels, 0).std((0, 2, 3)) > 2).all()


@pytest.mark.parametrize("profile", [{}, {"tiled": True}, {"driver": "PNG"}])
def test_patches_are_independent_of_block_layout(profile):
    pixels = make_test_image(1, 700, 900)
    pixels[:, :300] = 0
    with open_source(write_raster("in", pixels, nodata=0, **profile), None, print) as source:
        np.testing.assert_array_equal(sample_patches(source), sample_array_patches(pixels, 0))


def test_patch_cache_is_used_until_source_changes(pixels_read):
    write_raster("in.tif", make_test_image(1, 700, 700))
    preview = {"window": (300, 300, 20, 20), "scale": 3, "sharpness": 0.5}
    expected = upscale_and_read("in.tif", **preview)
    rssr.upscale("in.tif", "first.tif", window=(0, 0, 5, 5), survey="patch_cache")
    pixels_read.clear()
    np.testing.assert_array_equal(upscale_and_read("in.tif", survey="patch_cache", **preview), expected)
    assert sum(pixels_read) < (2 * load_bundle("fast").manifest.halo_px + 92) ** 2

    write_raster("in.tif", make_test_image(1, 700, 700, low=100, high=120, seed=1))
    np.testing.assert_array_equal(
        upscale_and_read("in.tif", survey="patch_cache", **preview), upscale_and_read("in.tif", **preview)
    )


def test_patch_cache_never_replaces_another_file():
    Path("notes.txt").write_text("user text")
    with pytest.raises(rssr.RssrError, match="not a patch cache"):
        rssr.upscale(write_raster("in.tif", make_test_image()), "out.tif", survey="notes.txt")
    assert Path("notes.txt").read_text() == "user text"
