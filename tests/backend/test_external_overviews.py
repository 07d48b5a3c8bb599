"""--external-overviews: an .ovr file that is written along with the tiles."""

import numpy as np
import pytest
import rasterio

import rssr
from rssr.io import external_overviews, writer

from ..rasters import make_test_image, read_pixels, write_raster
from .support import downsample_average, list_file_names

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")


@pytest.fixture(autouse=True)
def reduce_top_level_size(monkeypatch):
    for module in (external_overviews, writer):
        monkeypatch.setattr(module, "MAX_TOP_LEVEL_PX", 16)


def read_overview(name, level=0):
    with rasterio.open(name, overview_level=level) as dataset:
        return dataset.read(masked=True)


def test_levels_match_the_output_and_are_removed_with_it():
    write_raster("in.tif", make_test_image(2))
    rssr.upscale("in.tif", "out.tif", tile=16, external_overviews=True)
    assert list_file_names() == ["in.tif", "out.tif", "out.tif.ovr"]
    pixels = read_pixels("out.tif")
    np.testing.assert_array_equal(read_overview("out.tif"), pixels[:, 2::4, 2::4])
    np.testing.assert_allclose(
        read_overview("out.tif", 1), downsample_average(pixels[:, 2::4, 2::4]), atol=0.5
    )

    rssr.upscale("in.tif", "out.tif", tile=16, overwrite=True)
    assert list_file_names() == ["in.tif", "out.tif"]
    np.testing.assert_array_equal(read_pixels("out.tif"), pixels)


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", None), ("uint16", 9), ("float32", None)])
def test_pixels_outside_a_cutline_are_invalid_in_the_overviews(dtype, nodata):
    write_raster("in.tif", make_test_image(1, 47, 55, dtype=dtype), nodata=nodata)
    with rasterio.open("in.tif") as dataset:
        ring = [dataset.xy(*pixel, offset="ul") for pixel in ((0, 0), (0, 55), (47, 0), (0, 0))]
        crs = {"type": "name", "properties": {"name": dataset.crs.to_string()}}
    cutline = {"type": "Polygon", "coordinates": [ring], "crs": crs}
    rssr.upscale("in.tif", "out.tif", scale=3, tile=16, cutline=cutline, external_overviews=True)
    with rasterio.open("out.tif") as dataset:
        expected = dataset.read(masked=True)[:, 2::4, 2::4]
    overview = read_overview("out.tif")
    assert overview.shape == (1, 36, 42)
    assert 0.4 < expected.mask.mean() < 0.6
    np.testing.assert_array_equal(overview[:, :-1, :-1].filled(0), expected.filled(0))
    np.testing.assert_array_equal(overview.mask[:, :-1, :-1], expected.mask)
    assert 0.3 < read_overview("out.tif", 1).mask.mean() < 0.6


def test_uncertainty_raster_has_its_own_overviews():
    write_raster("in.tif", make_test_image(1, 16, 16))
    options = {"model": "diffusion", "steps": 1, "samples": 2, "uncertainty": "std.tif"}
    rssr.upscale("in.tif", "out.tif", external_overviews=True, **options)
    np.testing.assert_array_equal(read_overview("std.tif"), read_pixels("std.tif")[:, 2::4, 2::4])


@pytest.mark.parametrize(("destination", "cog"), [("out.vrt", False), ("out.tif", True)])
def test_cog_and_partitioned_outputs_are_rejected(destination, cog):
    with pytest.raises(rssr.RssrError, match="Use only --cog"):
        rssr.upscale("in.tif", destination, cog=cog, external_overviews=True)
