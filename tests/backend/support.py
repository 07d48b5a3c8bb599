"""Georeference samples, runners for the API and the CLI, and pixel comparisons."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import rssr

from ..rasters import read_pixels

GCPS = [
    GroundControlPoint(row, column, 15 + column / 1000 + row / 9000, 45 - row / 1000, 0)
    for row, column in [(0, 0), (0.5, 55), (47, 1.5), (48, 56)]
]
_UNIT_POLYNOMIAL = [1.0] + [0.0] * 19
RPCS = RPC(
    height_off=0, height_scale=100, lat_off=45, lat_scale=0.02, long_off=15, long_scale=0.02,
    line_off=24, line_scale=24, line_num_coeff=[0, 0.1, -1] + [0] * 17, line_den_coeff=_UNIT_POLYNOMIAL,
    samp_off=28, samp_scale=28, samp_num_coeff=[0, 1, 0.1] + [0] * 17, samp_den_coeff=_UNIT_POLYNOMIAL,
)  # fmt: skip
COMMAND = [sys.executable, "-m", "rssr"]
TIMEOUT_SECONDS = 300


def upscale_and_read(source, destination="out.tif", **options):
    rssr.upscale(source, destination, overwrite=True, **options)
    return read_pixels(destination)


def upsample_nearest(array, scale=2):
    return array.repeat(scale, -1).repeat(scale, -2)


def downsample_average(array, scale=2):
    band_count, height, width = array.shape
    return array.reshape(band_count, height // scale, scale, width // scale, scale).mean((2, 4), dtype=float)


def assert_pixels_close(actual, expected, std=None):
    """Assert equality within 0.1% of the standard deviation `std`, or within 1 for integers if larger."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    std = np.nanstd(actual, dtype=float) if std is None else std
    tolerance = max(actual.dtype.kind != "f", 0.001 * std)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)


def assert_downsamples_to(output, source, scale=2):
    """Assert that each band of `output` downsamples to that of `source`, within 20% of its deviation."""
    mean_absolute_errors = np.abs(downsample_average(output, scale) - source).mean((1, 2))
    assert (mean_absolute_errors < 0.2 * source.std((1, 2), dtype=float)).all()


def run_cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS, **options)


def start_cli(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *map(str, arguments), "--json"], encoding="utf-8", **pipes)


def parse_events(stdout, event_type):
    return [event for event in map(json.loads, stdout.splitlines()) if event["event"] == event_type]


def list_file_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())
