"""Fixtures shared by the backend, training and export tests."""

import os
from pathlib import Path

import pytest
from rasterio.transform import Affine

from .rasters import make_urban_image, write_raster

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PROJ_NETWORK"] = "OFF"


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real imagery and sample rasters. Tests that need it are skipped without it."""
    directory = os.environ.get("RSSR_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("RSSR_TEST_DATA is not a directory")
    return Path(directory)


@pytest.fixture(scope="session")
def format1_directory():
    """The read-only fixtures of stored format 1; its write_fixtures.py lists them."""
    return Path(__file__).parent / "fixtures" / "format1"


@pytest.fixture(scope="session")
def sample_raster_directory(tmp_path_factory):
    """A directory with three 192 px RGB rasters: 0.tif, 1.tif and 2.tif."""
    directory = tmp_path_factory.mktemp("sample_rasters")
    for seed in range(3):
        write_raster(directory / f"{seed}.tif", make_urban_image(seed), transform=Affine.scale(2, -2))
    return directory
