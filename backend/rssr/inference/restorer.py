"""Upscale one tile with any model, from source units to source units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rssr.core.normalization import normalize_bands
from rssr.core.raster_info import get_dtype_range
from rssr.core.resampling import Image, center_crop, upsample_nearest
from rssr.core.scene import SceneAnalysis
from rssr.inference.assembly import OutputBand, Strips, assemble_strips, compute_mean_and_std, shuffle_strips
from rssr.inference.blending import SHARPNESS_BLUR_PX, Blender
from rssr.inference.constraints import compute_value_bounds
from rssr.inference.model import Model
from rssr.inference.onnx_runtime import DeviceMemoryError
from rssr.options import SamplingOptions

_MIN_TILE_PX = 16

_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class RestoredTile:
    """An upscaled tile core and, with several samples, their standard deviation."""

    pixels: NDArray[Any]
    deviation: Image | None = None


class Restorer:
    """Normalizes tiles of one analyzed raster, runs a model, and constrains its output. It is thread-safe.

    Args:
        model: The model to run.
        analysis: The raster's analysis for `model`.
        scale: The upscaling factor.
        dtype: The output data type.
        value_range: The range to clip to, if it is narrower than that of `dtype`.
        device: A result of `choose_device`.
        sampling: The options of a stochastic model.
        precision: One of `model.info.precisions`.
    """

    def __init__(
        self,
        model: Model,
        analysis: SceneAnalysis,
        scale: int,
        dtype: DTypeLike,
        value_range: tuple[float, float] | None = None,
        device: str = "cpu",
        sampling: SamplingOptions = SamplingOptions(),
        precision: str = "float32",
    ) -> None:
        predictor = model.create_predictor(analysis, scale, device, precision, sampling)
        self._blender = Blender(predictor, analysis, scale, sampling.samples)
        self._sample_count = sampling.samples
        self.halo_px, self.alignment_px = self._blender.halo_px, predictor.alignment_px
        self.tile_px = 256 if device in ("cpu", "webgpu") else 512
        self.device, self.precision = device, precision
        self.groups = predictor.groups
        self.scale, self._dtype = scale, np.dtype(dtype)
        self._failed_pixel_count = np.inf  # The smallest tile area that exhausted the device's memory.
        self._clip_range = value_range or _get_clip_range(self._dtype)
        self.band_means, band_scales = np.array(analysis.band_means), np.array(analysis.band_scales)
        self._band_scales = np.where(band_scales == 0, 1.0, band_scales)
        blurs_px = analysis.band_blurs_px or (analysis.blur_px,) * len(band_scales)
        self._blurs_px = np.hypot(blurs_px, SHARPNESS_BLUR_PX * max(analysis.sharpness, 0) ** 0.5).tolist()

    def restore(
        self,
        tile: NDArray[Any],
        group: int,
        origin: tuple[int, int],
        valid: _Mask | None = None,
        zeros: Sequence[float] | None = None,
    ) -> RestoredTile:
        """Upscale the core of a tile. A tile that exceeds the device's memory is split.

        Args:
            tile: The finite pixels of one band group, with `halo_px` around the core.
            group: The index into `groups`.
            origin: The core's (row, column) in the raster. It and the core's size are multiples of
                `alignment_px`.
            valid: The (rows, columns) of `tile` that were neither filled nor reflected. Default: all.
            zeros: The value of a physical zero in each band of `tile`. Default: 0.

        Raises:
            DeviceMemoryError: Even the smallest tile does not fit.
        """
        if tile[0].size < self._failed_pixel_count:
            try:
                return self._restore_tile(tile, group, origin, valid, zeros or [0.0] * len(tile))
            except DeviceMemoryError:
                if max(tile.shape[1:]) - 2 * self.halo_px < 2 * max(self.alignment_px, _MIN_TILE_PX):
                    raise
                self._failed_pixel_count = tile[0].size
        axis = 1 if tile.shape[1] > tile.shape[2] else 2
        half_px = (tile.shape[axis] // 2 - self.halo_px) // self.alignment_px * self.alignment_px
        second_origin = (origin[0] + half_px, origin[1]) if axis == 1 else (origin[0], origin[1] + half_px)
        halves = []
        for part, part_origin in (
            (slice(half_px + 2 * self.halo_px), origin),
            (slice(half_px, None), second_origin),
        ):
            rows, columns = (part, slice(None)) if axis == 1 else (slice(None), part)
            part_valid = None if valid is None else valid[rows, columns]
            halves.append(self.restore(tile[:, rows, columns], group, part_origin, part_valid, zeros))
        first, second = halves
        pixels = np.concatenate([first.pixels, second.pixels], axis)
        if first.deviation is None or second.deviation is None:
            return RestoredTile(pixels)
        return RestoredTile(pixels, np.concatenate([first.deviation, second.deviation], axis))

    def _restore_tile(
        self,
        tile: NDArray[Any],
        group: int,
        origin: tuple[int, int],
        valid: _Mask | None,
        zeros: Sequence[float],
    ) -> RestoredTile:
        bands, scale = self.groups[group], self.scale
        rows, columns = (side - 2 * self.halo_px for side in tile.shape[1:])
        sources = center_crop(tile, rows, columns, 1)
        output_bands = list(map(self._prepare_band, sources, bands, zeros))
        # In a constant region, such as saturated cloud or an untagged collar, the bounds fix the output.
        if self._sample_count == 1 and all(np.array_equal(band.lower, band.upper) for band in output_bands):
            values = np.stack([band.upper for band in output_bands]).astype(self._dtype)
            return RestoredTile(upsample_nearest(values, scale))
        image = normalize_bands(tile, self.band_means[bands], self._band_scales[bands])
        samples = (
            assemble_strips(prediction, output_bands, scale)
            for prediction in self._blender.generate_samples(image, group, origin, valid)
        )
        shape = len(bands), rows, columns
        if self._sample_count == 1:
            return RestoredTile(shuffle_strips(next(samples), shape, scale, self._dtype))
        mean, deviation = compute_mean_and_std(
            samples, (len(bands), rows, scale**2, columns), output_bands[0].lower.dtype
        )
        for values, band in zip(mean, map(self._round_bounds, output_bands)):
            values.clip(band.lower[:, None], band.upper[:, None], out=values)
        return RestoredTile(
            shuffle_strips(_split_bands(mean), shape, scale, self._dtype),
            shuffle_strips(_split_bands(deviation), shape, scale, np.dtype(np.float32)),
        )

    def _prepare_band(self, source: NDArray[Any], band: int, zero: float) -> OutputBand:
        """Return the units and the bounds for `source`, one band with a halo of 1."""
        mean, scale = float(self.band_means[band]), float(self._band_scales[band])
        values = source.astype(np.float32 if self._dtype.itemsize <= 2 else np.float64)
        is_positive, is_8bit = mean - zero > scale, self._dtype == np.uint8
        lower, upper = compute_value_bounds(values, self._blurs_px[band], zero, is_positive, is_8bit)
        for bound in (lower, upper):
            bound.clip(*self._clip_range, out=bound)
        output_band = OutputBand(mean, scale, lower, upper)
        # The deviation of several samples is not rounded, so only their mean gets the rounded bounds.
        return self._round_bounds(output_band) if self._sample_count == 1 else output_band

    def _round_bounds(self, band: OutputBand) -> OutputBand:
        """Return `band` with bounds that rounding to the output's data type cannot exceed."""
        if self._dtype.kind == "f":
            return band
        return band._replace(lower=np.ceil(band.lower), upper=np.floor(band.upper))


def _split_bands(subpixels: NDArray[Any]) -> Strips:
    return ((index, slice(None), band) for index, band in enumerate(subpixels))


def _get_clip_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the range of `dtype` as floats that can be cast back without overflow."""
    low, high = get_dtype_range(dtype)
    return float(low), float(high) if float(high) == high else float(np.nextafter(float(high), 0))
