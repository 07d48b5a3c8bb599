"""Each real raster in RSSR_TEST_DATA, with default options."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio

import rssr

from ..rasters import read_pixels, read_valid_mask
from .support import downsample_average, list_file_names, upsample_nearest

pytestmark = pytest.mark.slow
INDEX = Path(os.environ.get("RSSR_TEST_DATA", ""), "rasters", "index.tsv")
FILES = (
    [row["file"] for row in csv.DictReader(INDEX.read_text().splitlines(), delimiter="\t")]
    if INDEX.exists()
    else []
)
EXPECTED_ERRORS = {
    "sar_hh.tif": "amplitude",
    "reduced.nc": "subdatasets",
    "small_world_and_byte.gpkg": "subdatasets",
}


@pytest.mark.parametrize("name", [name for name in FILES if name not in EXPECTED_ERRORS])
def test_sample_raster_preserves_georeference_mask_and_means(shared_data, name):
    path = shared_data / "rasters" / name
    rssr.upscale(path, "out.tif")
    with rasterio.open(path) as source, rasterio.open("out.tif") as output:
        assert output.crs == source.crs
        assert source.transform.is_identity or output.bounds == pytest.approx(source.bounds)
        assert (len(output.gcps[0]), output.rpcs is None) == (len(source.gcps[0]), source.rpcs is None)
        np.testing.assert_equal(output.nodata, source.nodata)
        pixels, valid = source.read(), read_valid_mask(path) | (name == "nir_tagged_as_alpha.tif")
    result = read_pixels("out.tif")
    assert result.dtype == pixels.dtype
    np.testing.assert_array_equal(read_valid_mask("out.tif"), upsample_nearest(valid))
    for source_band, output_band, band_valid in zip(pixels, downsample_average(result), valid):
        if band_valid.any():
            is_clipped = pixels.dtype == "uint8" and (
                source_band[band_valid].min() < 5 or source_band[band_valid].max() > 250
            )
            tolerance = np.ptp(source_band[band_valid].astype(float)) * (0.01 if is_clipped else 0.001)
            assert abs((output_band - source_band)[band_valid].mean()) <= tolerance


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_unsupported_sample_error_names_cause_and_usable_subdatasets(shared_data, name):
    with pytest.raises(rssr.RssrError, match=EXPECTED_ERRORS[name]) as error_info:
        rssr.upscale(shared_data / "rasters" / name, "out.tif")
    assert list_file_names() == []
    for subdataset in str(error_info.value).partition("as the input: ")[2].split():
        report = rssr.upscale(subdataset, "out.tif", overwrite=True)
        with rasterio.open(subdataset) as source:
            assert (report.height, report.width) == (2 * source.height, 2 * source.width)
            assert (read_valid_mask("out.tif") == upsample_nearest(read_valid_mask(subdataset))).all()
