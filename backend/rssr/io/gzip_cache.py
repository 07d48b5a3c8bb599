"""GDAL keeps the last gzip file that it read open, and does not notice when that file is replaced."""

from __future__ import annotations

import gzip
from contextlib import suppress

import rasterio
from rasterio.errors import RasterioIOError
from rasterio.io import MemoryFile


def clear_gzip_cache() -> None:
    """Make GDAL close its cached gzip file, by reading another one."""
    with MemoryFile(gzip.compress(b"0"), ext=".gz") as file, suppress(RasterioIOError):
        rasterio.open(f"/vsigzip/{file.name}")
