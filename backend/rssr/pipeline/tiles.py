"""The processing of one tile: pure functions of the pixels around it, which can run on any thread."""

from __future__ import annotations

import numpy as np

from rssr.core.nodata import (
    FILL_RADIUS_PX,
    avoid_nodata,
    combine_masks,
    compute_valid_mask,
    fill_nodata,
    get_fill_value,
    is_nodata,
)
from rssr.core.raster_info import BandRole, MaskedPixels, RasterInfo
from rssr.core.resampling import pad_symmetric, upsample_nearest
from rssr.core.statistics import accumulate_statistics, get_sampled_rows
from rssr.core.tile_result import TileResult
from rssr.core.windows import PixelBounds
from rssr.inference.restorer import RestoredTile, Restorer
from rssr.pipeline.job import Job


def get_read_halo_px(raster_info: RasterInfo, restorer: Restorer) -> int:
    """Return how many source pixels must be read around a tile."""
    return max(restorer.halo_px, 1) + (FILL_RADIUS_PX if raster_info.may_have_nodata else 0)


def upscale_bands(
    restorer: Restorer,
    raster_info: RasterInfo,
    group: int,
    tile: PixelBounds,
    read_window: PixelBounds,
    values: np.ndarray,
    valid: np.ndarray | None,
) -> RestoredTile:
    """Fill nodata, run the model and apply the value constraints. `upscale` and `check` both call this.

    Args:
        restorer: The prepared model.
        raster_info: Supplies the data type and the nodata value.
        group: The index into `restorer.groups`.
        tile: The source pixels to upscale.
        read_window: `tile` and its halo, as far as that lies inside the raster.
        values: The group's bands in `read_window`.
        valid: Their valid mask, or None if all are valid.

    Returns:
        The upscaled `tile`. Its invalid pixels hold arbitrary values.
    """
    scale, inner = restorer.scale, tile.relative_to(read_window).slices
    filled = (
        values if valid is None else fill_nodata(values, valid, restorer.band_means[restorer.groups[group]])
    )
    core = tile.align(restorer.alignment_px)
    window = core.buffer(restorer.halo_px)
    image_bands = [raster_info.bands[index] for index in raster_info.get_band_indexes(BandRole.IMAGE)]
    restored = restorer.restore(
        pad_symmetric(filled, read_window, window),
        group,
        (core.top, core.left),
        _get_observed_mask(valid, read_window, window),
        [image_bands[index].zero for index in restorer.groups[group]],
    )
    crop = tile.relative_to(core).scale(scale).slices
    result = np.ascontiguousarray(restored.pixels[crop])
    avoid_nodata(result, values[inner], raster_info)
    return RestoredTile(result, None if restored.deviation is None else restored.deviation[crop])


def _get_observed_mask(
    valid: np.ndarray | None, read_window: PixelBounds, window: PixelBounds
) -> np.ndarray | None:
    """Return the pixels of `window` that are inside the raster and valid in all bands; None if all are."""
    overlap = window.intersection(read_window)
    if valid is None and overlap == window:
        return None
    mask = np.zeros((1, window.height, window.width), bool)
    mask[overlap.relative_to(window).slices] = (
        True if valid is None else valid[overlap.relative_to(read_window).slices].all(axis=0)
    )
    return mask[0]


def upscale_tile(
    job: Job, group: int, tile: PixelBounds, read_window: PixelBounds, pixels: MaskedPixels
) -> TileResult:
    """Upscale band group `group` of `tile`, measure it, and restore nodata. `pixels` cover `read_window`."""
    raster_info, restorer = job.raster_info, job.restorer
    assert restorer is not None
    image_indexes = raster_info.get_band_indexes(BandRole.IMAGE)
    band_indexes = [image_indexes[index] for index in restorer.groups[group]]
    inner = tile.relative_to(read_window).slices
    valid = compute_valid_mask(pixels, raster_info, band_indexes)
    if valid is not None and not valid[inner].any():
        return TileResult(tile, band_indexes, None)

    values = pixels.values[band_indexes]
    restored = upscale_bands(restorer, raster_info, group, tile, read_window, values, valid)
    valid = None if valid is None or valid[inner].all() else valid[inner]
    rows = get_sampled_rows(tile, job.area)
    statistics = accumulate_statistics(values[inner], valid, restored.pixels, rows, raster_info)
    if valid is not None:
        invalid = upsample_nearest(~valid, job.options.scale)
        np.copyto(restored.pixels, get_fill_value(raster_info), where=invalid)
        if restored.deviation is not None:
            np.copyto(restored.deviation, np.nan, where=invalid)
    return TileResult(tile, band_indexes, restored.pixels, restored.deviation, statistics)


def copy_band(
    job: Job, band_index: int, tile: PixelBounds, read_window: PixelBounds, pixels: MaskedPixels
) -> TileResult:
    """Upsample a class or alpha band by nearest neighbor, mapping its nodata value to the output's."""
    raster_info, band = job.raster_info, job.raster_info.bands[band_index]
    pixels = pixels.crop(tile.relative_to(read_window))
    values = pixels.values[[band_index]]
    if band.nodata is not None:
        values[is_nodata(values, band.nodata)] = get_fill_value(raster_info)
    if raster_info.band_masks and pixels.mask is not None:
        values[~pixels.mask[[band_index]]] = get_fill_value(raster_info)
    return TileResult(tile, [band_index], upsample_nearest(values, job.options.scale))


def copy_mask(job: Job, tile: PixelBounds, read_window: PixelBounds, pixels: MaskedPixels) -> TileResult:
    """Upsample the per-dataset mask by nearest neighbor."""
    mask = combine_masks(pixels.crop(tile.relative_to(read_window)), job.raster_info)
    assert mask is not None
    return TileResult(tile, [], None, mask=upsample_nearest(mask[0] * np.uint8(255), job.options.scale))
