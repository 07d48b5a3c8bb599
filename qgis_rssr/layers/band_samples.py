"""Small samples of a raster's bands, for stretches and reports. No statistics file is written."""

from __future__ import annotations

import itertools
import math
from array import array

from osgeo import gdal

SAMPLE_SIDE_PX = 256


def read_band_names(path: str) -> list[str]:
    """Return the description of each band of the raster at `path`."""
    dataset = gdal.Open(path)
    return [dataset.GetRasterBand(index + 1).GetDescription() for index in range(dataset.RasterCount)]


def read_band_sample(path: str, bidx: int) -> list[float]:
    """Return the valid stored values of band `bidx`, on a regular grid, or [0] if there is none."""
    dataset = gdal.Open(path)
    band = dataset.GetRasterBand(bidx)
    size = {"buf_xsize": min(band.XSize, SAMPLE_SIDE_PX), "buf_ysize": min(band.YSize, SAMPLE_SIDE_PX)}
    values = array("d", band.ReadRaster(buf_type=gdal.GDT_Float64, **size) or b"")
    mask = band.GetMaskBand().ReadRaster(buf_type=gdal.GDT_Byte, **size) or b""
    return list(filter(math.isfinite, itertools.compress(values, mask))) or [0.0]


def get_standard_deviation(values: list[float]) -> float:
    """Return the population standard deviation of `values`, much faster than `statistics.pstdev`."""
    mean = sum(values) / len(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values))
