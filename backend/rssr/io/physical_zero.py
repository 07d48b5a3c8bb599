"""Find the stored value that stands for physical zero in each band."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from rasterio.io import DatasetReader

from rssr.core.raster_info import RasterInfo

_OFFSET_TAGS = ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")  # From GDAL's SENTINEL2 driver, in stored units.


def compute_zero(scale: float, offset: float) -> float:
    """Return the value for which `value * scale + offset` is 0; 0 if `scale` is not positive."""
    zero = -offset / scale if scale > 0 else 0
    return float(f"{zero:.12g}") if zero and math.isfinite(zero) else 0


def assign_zeros(raster_info: RasterInfo, dataset: DatasetReader) -> RasterInfo:
    """Return `raster_info` with each band's `zero`, from the scale and offset or the tags of `dataset`."""
    zeros = list(map(compute_zero, dataset.scales, dataset.offsets))

    def read_zero(bidx: int) -> float:
        tags = dataset.tags(bidx)
        offset = next((tags[key] for key in _OFFSET_TAGS if key in tags), 0)
        with suppress(ValueError):
            return zeros[bidx - 1] or compute_zero(1, float(offset))
        return 0

    bands = (
        band if band.colormap else replace(band, zero=read_zero(band.bidx)) for band in raster_info.bands
    )
    return replace(raster_info, bands=tuple(bands))
