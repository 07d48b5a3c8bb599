"""External overviews (OUTPUT.ovr), written along with the tiles so that the output is never read back.

The first level takes the middle pixel of each block of `OVERVIEW_FACTOR` squared, which keeps nodata, masks
and classes exact. A level of factor 2 would hold three quarters of all overview pixels, and is omitted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import Resampling
from rasterio.io import DatasetWriter

from rssr.core.raster_info import Band, BandRole
from rssr.core.tile_result import TileResult
from rssr.core.windows import PixelBounds
from rssr.io.atomic import OutputFile
from rssr.io.datasets import create_geotiff
from rssr.io.gdal_errors import detect_write_errors

OVERVIEW_FACTOR = 4
MAX_TOP_LEVEL_PX = 512
_MIN_BLOCK_PX = 16


@contextmanager
def create_overview_dataset(
    dataset: DatasetWriter, profile: dict[str, Any], path: Path, file: OutputFile, bands: Sequence[Band]
) -> Iterator[DatasetWriter]:
    """Yield the empty first overview of `dataset`, and derive the further levels from it on exit.

    Args:
        dataset: The full-resolution output.
        profile: Its creation profile.
        path: Its staged path.
        file: Its destination.
        bands: Its bands. With a class band, the further levels are sampled instead of averaged.
    """
    sizes = {key: math.ceil(profile[key] / OVERVIEW_FACTOR) for key in ("width", "height")}
    for key in ("blockxsize", "blockysize"):
        sizes[key] = max(profile[key] // OVERVIEW_FACTOR // _MIN_BLOCK_PX, 1) * _MIN_BLOCK_PX
    overview_path = Path(f"{path}.ovr")
    with detect_write_errors(overview_path, file):
        overview = create_geotiff(overview_path, {**profile, **sizes}, None)
    with overview:
        if any(band.role is BandRole.ALPHA for band in bands):  # GDAL then averages only opaque pixels.
            overview.colorinterp = dataset.colorinterp
        yield overview
        has_classes = any(band.role is BandRole.CLASS for band in bands)
        level_count = math.ceil(math.log2(max(overview.shape) / MAX_TOP_LEVEL_PX))
        with detect_write_errors(overview_path, file):
            factors = [2**level for level in range(1, level_count + 1)]
            overview.build_overviews(factors, Resampling.nearest if has_classes else Resampling.average)
            overview.close()


def decimate_result(result: TileResult, bounds: PixelBounds) -> tuple[TileResult, PixelBounds]:
    """Return `result` and its output `bounds` on the grid of the first overview."""
    rows, columns = (
        np.minimum(np.arange(0, side, OVERVIEW_FACTOR) + OVERVIEW_FACTOR // 2, side - 1)
        for side in (bounds.height, bounds.width)
    )
    values, deviation, mask = (
        None if array is None else array.take(rows, axis=-2).take(columns, axis=-1)
        for array in (result.values, result.deviation, result.mask)
    )
    decimated_bounds = PixelBounds(*(math.ceil(edge / OVERVIEW_FACTOR) for edge in bounds))
    return replace(result, values=values, deviation=deviation, mask=mask), decimated_bounds
