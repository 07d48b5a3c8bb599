"""Read a pair of rasters as samples, with the high-resolution one on the other's grid and in its units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject, transform

from rssr.analysis import extract_image_bands, sample_chips
from rssr.core.raster_info import BandRole, MaskedPixels, RasterInfo
from rssr.core.resampling import downsample_average, upsample_bicubic
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.io import FileSource, open_source
from rssr_export.finetuning.samples import Sample
from rssr_training.data.rasters import MIN_SIZE_PX, find_valid_windows
from rssr_training.evaluation.registration import MAX_OFFSET_PX, estimate_offset, shift_image

_MAX_CHIP_COUNT, _LOW_RES_CHIP_PX, _HIGH_RES_CHIP_PX = 32, 256, 2048
_PLACEHOLDER_CRS = CRS.from_epsg(3857)
# In low-resolution pixels. A smaller offset is not corrected, since resampling blurs the target.
_MIN_OFFSET_PX = 0.05
# Radiometry is compared on means of blocks this large, which the sensors' blur does not affect.
_RADIOMETRY_BLOCK_PX = 8


@dataclass(frozen=True)
class _Grid:
    crs: CRS
    transform: Affine

    def get_window_transform(self, window: PixelBounds, scale: int = 1) -> Affine:
        """Return the transform of `window`, with pixels `scale` times smaller."""
        return self.transform @ Affine.translation(window.left, window.top) @ Affine.scale(1 / scale)

    def get_covering_window(self, window: PixelBounds, window_grid: _Grid) -> PixelBounds:
        """Return the bounds, on this grid, that cover `window` on `window_grid`."""
        xs, ys = (window.left, window.right), (window.top, window.bottom)
        corners = [window_grid.transform @ (x, y) for x in xs for y in ys]
        points = zip(*transform(window_grid.crs, self.crs, *zip(*corners, strict=True)), strict=True)
        columns, rows = np.round([~self.transform @ point for point in points], 6).T
        top, left = math.floor(min(rows)), math.floor(min(columns))
        return PixelBounds(top, left, math.ceil(max(rows)), math.ceil(max(columns)))


@dataclass(frozen=True)
class _CroppedSource:
    """The `bounds` of `source`, as a source."""

    source: FileSource
    bounds: PixelBounds
    name: str = ""
    block_shape: tuple[int, int] = (_LOW_RES_CHIP_PX, _LOW_RES_CHIP_PX)

    @property
    def raster_info(self) -> RasterInfo:
        return replace(self.source.raster_info, extent=self.bounds.relative_to(self.bounds))

    def to_source_window(self, window: PixelBounds) -> PixelBounds:
        return window.relative_to(self.source.raster_info.extent.relative_to(self.bounds))

    def read(self, window: PixelBounds) -> MaskedPixels:
        return self.source.read(self.to_source_window(window))


def read_pair_samples(
    low_res_path: Path, high_res_path: Path, scale: int, bands: Sequence[int] | None
) -> list[Sample]:
    """Sample the overlap of two rasters, which may differ in extent, CRS, resolution and units.

    Args:
        low_res_path: The raster from the sensor that the model is adapted to.
        high_res_path: The ground truth, with a resolution at least `scale` times higher.
        scale: The size ratio of the returned samples.
        bands: The bands to read from both, counted from 1; by default, all.

    Returns:
        Co-registered samples without nodata, in the low-resolution raster's units.

    Raises:
        RssrError: The rasters' band counts, extents, resolutions or contents do not match.
    """
    pair_name = f"{low_res_path} and {high_res_path}"
    with (
        open_source(str(low_res_path), bands, lambda _: None) as low_res,
        open_source(str(high_res_path), bands, lambda _: None) as high_res,
    ):
        counts = [len(source.raster_info.get_band_indexes(BandRole.IMAGE)) for source in (low_res, high_res)]
        if counts[0] != counts[1]:
            raise RssrError(
                f"The band counts differ: {pair_name} have {counts[0]} and {counts[1]} bands. "
                "Give the same bands in both."
            )
        low_res_grid, high_res_grid = _get_grids(low_res, high_res)
        overlap = low_res_grid.get_covering_window(high_res.raster_info.extent, high_res_grid)
        overlap = overlap.intersection(low_res.raster_info.extent)
        if min(overlap.height, overlap.width) < MIN_SIZE_PX:
            raise RssrError(
                f"The overlap of {pair_name} is less than {MIN_SIZE_PX} x {MIN_SIZE_PX} low-resolution "
                "pixels. Give rasters of the same area."
            )
        ratio = math.sqrt(
            high_res_grid.get_covering_window(overlap, low_res_grid).pixel_count / overlap.pixel_count
        )
        if ratio < 0.98 * scale:
            raise RssrError(
                f"The resolution ratio of {pair_name} is {ratio:.2g}, which is too low for x{scale}. "
                "Give the low-resolution raster first, and a --scale of at most that ratio."
            )
        cropped = _CroppedSource(low_res, overlap)
        chip_px = int(np.clip(_HIGH_RES_CHIP_PX / ratio, 2 * MIN_SIZE_PX, _LOW_RES_CHIP_PX))
        samples: list[Sample] = []
        for chip in sample_chips(cropped, chip_px, _MAX_CHIP_COUNT):
            window = cropped.to_source_window(chip.window)
            target = _reproject_window(high_res, high_res_grid, window, low_res_grid, scale)
            valid = (chip.valid & np.isfinite(downsample_average(target, scale))).all(axis=0)
            samples += map(Sample(target, chip.values).crop, find_valid_windows(valid))
    if not samples:
        raise RssrError(
            f"No {MIN_SIZE_PX} x {MIN_SIZE_PX} low-resolution pixels are valid in both {pair_name}. "
            "Give rasters with less nodata."
        )
    return [_match_radiometry(sample) for sample in _remove_offset(samples, pair_name)]


def _get_grids(low_res: FileSource, high_res: FileSource) -> tuple[_Grid, _Grid]:
    """Return both grids. Unless both rasters have a CRS, they are assumed to have the same corners."""
    datasets = low_res.dataset, high_res.dataset
    if all(dataset.crs for dataset in datasets):
        grids = [_Grid(dataset.crs, dataset.transform) for dataset in datasets]
    else:
        grids = [_Grid(_PLACEHOLDER_CRS, Affine.scale(1000 / x.width, -1000 / x.height)) for x in datasets]
    return grids[0], grids[1]


def _reproject_window(
    source: FileSource, source_grid: _Grid, window: PixelBounds, window_grid: _Grid, scale: int
) -> np.ndarray:
    """Resample `source` to `window` on `window_grid`, at `scale` times its size, with NaN for nodata."""
    band_count = len(source.raster_info.get_band_indexes(BandRole.IMAGE))
    target = np.full((band_count, window.height * scale, window.width * scale), np.nan)
    source_window = source_grid.get_covering_window(window.buffer(1), window_grid)
    source_window = source_window.intersection(source.raster_info.extent)
    if source_window.pixel_count:
        values, valid, _ = extract_image_bands(source.read(source_window), source.raster_info)
        # GDAL widens the cubic kernel when it downsamples, and any NaN under the kernel gives NaN.
        reproject(
            np.where(valid, values, np.float32("nan")),
            target,
            src_transform=source_grid.get_window_transform(source_window),
            src_crs=source_grid.crs,
            dst_transform=window_grid.get_window_transform(window, scale),
            dst_crs=window_grid.crs,
            resampling=Resampling.cubic,
            init_dest_nodata=False,
        )
    return target


def _remove_offset(samples: list[Sample], pair_name: str) -> list[Sample]:
    """Shift the targets onto the inputs. A model would otherwise learn to shift its output."""
    scale = samples[0].scale
    image_pairs = ((upsample_bicubic(x.sensor_pixels, scale), x.high_res) for x in samples)
    offset = estimate_offset(image_pairs, scale, pair_name)
    if np.abs(offset).max() < _MIN_OFFSET_PX * scale:
        return samples
    shifted = (Sample(shift_image(x.high_res, -offset, spline_order=5), x.low_res) for x in samples)
    return [sample.crop(sample.extent.buffer(-math.ceil(MAX_OFFSET_PX))) for sample in shifted]


def _match_radiometry(sample: Sample) -> Sample:
    """Give each high-resolution band the mean and standard deviation of its low-resolution band."""
    height, width = (size - size % _RADIOMETRY_BLOCK_PX for size in sample.sensor_pixels.shape[1:])
    crop = sample.crop(PixelBounds(0, 0, height, width))
    low_res = downsample_average(crop.sensor_pixels, _RADIOMETRY_BLOCK_PX)
    high_res = downsample_average(crop.high_res, _RADIOMETRY_BLOCK_PX * sample.scale)
    low_res_mean, high_res_mean = (image.mean((1, 2), keepdims=True) for image in (low_res, high_res))
    low_res_std, high_res_std = (image.std((1, 2), keepdims=True) for image in (low_res, high_res))
    gains = low_res_std / np.where(high_res_std > 0, high_res_std, 1)
    matched = (sample.high_res - high_res_mean) * gains + low_res_mean
    return Sample(matched.astype(np.result_type(sample.sensor_pixels.dtype, np.float32)), sample.low_res)
