"""Nodata handling: detect invalid pixels, fill them before inference, and restore them afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from rssr.core.raster_info import BandRole, MaskedPixels, RasterInfo
from rssr.core.resampling import upsample_nearest

_FILL_STEPS_PX = (1, 1, 2, 4, 8)
FILL_RADIUS_PX = sum(_FILL_STEPS_PX)
# GDAL treats a float as nodata within this relative tolerance, even in double precision.
_NODATA_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
# Near the float32 limits, a nodata tag is often a rounded copy of the actual fill value.
_MAX_VALID_MAGNITUDE = 1.7e38


def is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    """Return where `values` equal `nodata`, with GDAL's tolerance for floats."""
    if values.dtype.kind != "f":
        return values == values.dtype.type(nodata)
    if not np.isfinite(nodata):
        return ~np.isfinite(values)
    if abs(nodata) > _MAX_VALID_MAGNITUDE:
        return values > _MAX_VALID_MAGNITUDE if nodata > 0 else values < -_MAX_VALID_MAGNITUDE
    tolerance = abs(nodata) * _NODATA_TOLERANCE
    return (values >= nodata - tolerance) & (values <= nodata + tolerance)


def combine_masks(pixels: MaskedPixels, raster_info: RasterInfo) -> np.ndarray | None:
    """Return where the mask and all alpha bands are nonzero, or None if the source has neither."""
    mask = pixels.mask
    for index in raster_info.get_band_indexes(BandRole.ALPHA):
        opaque = pixels.values[index : index + 1] > 0
        mask = opaque if mask is None else mask & opaque
    return mask


def compute_valid_mask(
    pixels: MaskedPixels, raster_info: RasterInfo, band_indexes: Sequence[int]
) -> np.ndarray | None:
    """Return where the bands at `band_indexes` are valid, or None if they are valid everywhere."""
    if not raster_info.may_have_nodata:
        return None
    valid = np.ones((len(band_indexes), *pixels.values.shape[1:]), bool)
    for band_valid, index in zip(valid, band_indexes):
        values, nodata = pixels.values[index], raster_info.bands[index].nodata
        if values.dtype.kind == "f":
            # This excludes NaN, infinity and untagged fills. A Python float would overflow float16.
            band_valid &= np.abs(values) <= np.float32(_MAX_VALID_MAGNITUDE)
        if nodata is not None:
            band_valid &= ~is_nodata(values, nodata)
    mask = combine_masks(pixels, raster_info)
    if mask is not None:
        valid &= mask if len(mask) == 1 else mask[list(band_indexes)]
    return None if valid.all() else valid


def sum_neighbors(array: np.ndarray, step_px: int = 1) -> np.ndarray:
    """Return the sum of each pixel and its eight neighbors at `step_px`; for booleans, their OR."""
    row_sums = array.copy()
    row_sums[..., step_px:] += array[..., :-step_px]
    row_sums[..., :-step_px] += array[..., step_px:]
    total = row_sums.copy()
    total[..., step_px:, :] += row_sums[..., :-step_px, :]
    total[..., :-step_px, :] += row_sums[..., step_px:, :]
    return total


def fill_nodata(
    values: np.ndarray, valid: np.ndarray, band_means: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Return `values` as floats, with the invalid pixels filled.

    Args:
        values: Pixels of shape (bands, rows, columns).
        valid: A mask of that shape. Valid pixels are extrapolated by up to FILL_RADIUS_PX.
        band_means: The value of each band beyond that radius.
    """
    filled = values.astype(np.result_type(values.dtype, np.float32))
    for band, band_valid, mean in zip(filled, valid, np.asarray(band_means, filled.dtype)):
        offsets = np.where(band_valid, band, mean) - mean
        is_filled = band_valid.copy()
        for step_px in _FILL_STEPS_PX:
            if is_filled.all():
                break
            counts = sum_neighbors(is_filled.view(np.uint8), step_px)
            has_neighbor = counts > 0
            np.divide(sum_neighbors(offsets, step_px), counts, out=offsets, where=has_neighbor & ~is_filled)
            is_filled = has_neighbor
        np.copyto(band, offsets + mean, where=~band_valid)
    return filled


def get_fill_value(raster_info: RasterInfo) -> np.generic:
    """Return the value of an invalid output pixel."""
    default = np.nan if raster_info.dtype.kind == "f" else 0
    return raster_info.dtype.type(default if raster_info.nodata is None else raster_info.nodata)


def get_values_adjacent_to_nodata(raster_info: RasterInfo) -> tuple[np.generic, np.generic]:
    """Return the nearest valid values below and above nodata; at a range limit, one value twice."""
    nodata, (low, high) = get_fill_value(raster_info).item(), raster_info.value_range
    step: float = 1
    if raster_info.dtype.kind == "f":
        precision = np.finfo(raster_info.dtype)
        step = max(abs(nodata) * max(2 * _NODATA_TOLERANCE, float(precision.eps)), float(precision.tiny))
    below = nodata - step if nodata - step >= low else nodata + step
    above = nodata + step if nodata + step <= high else below
    return raster_info.dtype.type(below), raster_info.dtype.type(above)


def avoid_nodata(result: np.ndarray, source: np.ndarray, raster_info: RasterInfo) -> None:
    """Move the pixels of `result` that equal nodata one step toward their `source` pixel, in place."""
    if raster_info.nodata is None or not abs(raster_info.nodata) < _MAX_VALID_MAGNITUDE:
        return
    collisions = is_nodata(result, raster_info.nodata)
    if collisions.any():
        below, above = get_values_adjacent_to_nodata(raster_info)
        replacements = np.where(source < raster_info.nodata, below, above)
        np.copyto(
            result, upsample_nearest(replacements, result.shape[-1] // source.shape[-1]), where=collisions
        )


def compute_valid_medians(values: Iterable[np.ndarray], valid: Iterable[np.ndarray]) -> list[float]:
    """Return the median of each band of `values` where `valid`, or 0 for a band with no valid pixel."""
    return [float(np.median(band[mask])) if mask.any() else 0.0 for band, mask in zip(values, valid)]
