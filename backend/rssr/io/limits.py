"""Size limits, beyond which a job is rejected before it can exhaust memory or disk space."""

from __future__ import annotations

import shutil
from pathlib import Path

from rssr.core.raster_info import RasterInfo
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError

MAX_SIDE_PX = 4_000_000
MAX_BANDS = 1_000
MAX_AREA_VALUES = 50_000_000_000
MAX_BLOCK_BYTES = 2**30
# Imagery compresses about 3:1. An output is rejected only if it would not fit even at these ratios.
_MAX_COMPRESSION_RATIO = 10
_MAX_COMPRESSION_RATIO_WITH_NODATA = 100


def validate_raster_size(name: str, height: int, width: int, band_count: int, block_bytes: int = 0) -> None:
    """Raise RssrError if the raster `name` exceeds MAX_SIDE_PX, MAX_BANDS or MAX_BLOCK_BYTES."""
    if max(height, width) > MAX_SIDE_PX:
        raise RssrError(
            f"The input is {width:,} x {height:,} pixels, above the limit of {MAX_SIDE_PX:,} per side: "
            f"{name}. Clip it to the area of interest first."
        )
    if band_count > MAX_BANDS:
        raise RssrError(
            f"The input has {band_count:,} bands, above the limit of {MAX_BANDS:,}: {name}. Choose some with "
            "--bands."
        )
    if block_bytes > MAX_BLOCK_BYTES:
        raise RssrError(
            f"The input is stored in blocks of {_format_size(block_bytes)}, above the limit of "
            f"{_format_size(MAX_BLOCK_BYTES)}: {name}. Make a tiled copy with gdal_translate -co TILED=YES."
        )


def validate_area_size(name: str, raster_info: RasterInfo, area: PixelBounds) -> None:
    """Raise RssrError if `area` of the raster `name` has more than MAX_AREA_VALUES values."""
    if area.pixel_count * len(raster_info.bands) > MAX_AREA_VALUES:
        raise RssrError(
            f"The area has {area.width:,} x {area.height:,} pixels in {len(raster_info.bands)} band(s), "
            f"above the limit of {MAX_AREA_VALUES:,} values per job: {name}. Select fewer with --bounds or "
            "--bands."
        )


def validate_free_space(destination: Path, raster_info: RasterInfo, result_pixel_count: int) -> None:
    """Raise RssrError if `result_pixel_count` pixels cannot fit on the disk of `destination`."""
    raw_bytes = result_pixel_count * raster_info.bytes_per_pixel
    free_bytes = shutil.disk_usage(
        next(directory for directory in destination.parents if directory.exists())
    ).free
    if raw_bytes > free_bytes * (
        _MAX_COMPRESSION_RATIO_WITH_NODATA if raster_info.may_have_nodata else _MAX_COMPRESSION_RATIO
    ):
        raise RssrError(
            f"The output is {_format_size(raw_bytes)} before compression, and the disk has "
            f"{_format_size(free_bytes)} of free space: {destination}. Choose another disk, or reduce the "
            "output with --bounds or --bands."
        )


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"
