"""The ways in which coarse bands reach the finest grid: by guided fusion, or by blind upscaling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from rssr.core.fusion import (
    BAND_HALO_PX,
    GUIDE_HALO_PX,
    FusionAnalysis,
    GridAnalysis,
    crop_margin,
    run_linear_stage,
    split_shift,
)
from rssr.core.fusion_kernels import SHIFT_HALO_PX, shift_subpixel
from rssr.core.grids import GridPixels, GridSource
from rssr.core.nodata import FILL_RADIUS_PX, fill_nodata
from rssr.core.windows import PixelBounds
from rssr.inference.bundle import DEFAULT_MODEL, load_bundle
from rssr.inference.fusion import SENTINEL2_BRANCH, FusionPredictor, load_fusion_bundle
from rssr.inference.loader import load_model
from rssr.inference.restorer import Restorer

_MAX_BANDS_PER_PASS = 6
_SHIFT_MARGIN_PX = 2  # Covers SHIFT_HALO_PX fine pixels at ratio 2.


class BandUpsampler(Protocol):
    """Computes some bands of a coarse grid on the finest grid, from any number of threads."""

    @property
    def halo_px(self) -> int:
        """The margin of coarse pixels that `upsample` needs."""

    def get_guide_bounds(self, bounds: PixelBounds) -> PixelBounds | None:
        """Return the window of the guides that the coarse window `bounds` depends on, if there is one."""

    def upsample(self, coarse: GridPixels, guides: GridPixels | None, bounds: PixelBounds) -> np.ndarray:
        """Return the coarse window `bounds` on the finest grid, as floats in source units."""


@dataclass(frozen=True)
class GuidedUpsampler:
    """The linear stage for the bands of `analysis`, and the network if there is a `predictor`."""

    grid: GridSource
    fine_extent: PixelBounds
    analysis: GridAnalysis
    predictor: FusionPredictor | None

    @property
    def halo_px(self) -> int:
        """The margin of coarse pixels that `upsample` needs."""
        return BAND_HALO_PX + (self.predictor.halo_px if self.predictor else 0)

    def get_guide_bounds(self, bounds: PixelBounds) -> PixelBounds:
        """Return the window of the guides that the coarse window `bounds` depends on."""
        shift, _ = split_shift(self.analysis.guide_shift)
        return self.grid.to_fine(bounds.buffer(self.halo_px - BAND_HALO_PX + GUIDE_HALO_PX)).translate(*shift)

    def upsample(self, coarse: GridPixels, guides: GridPixels | None, bounds: PixelBounds) -> np.ndarray:
        """Return the coarse window `bounds` on the finest grid, as floats in source units."""
        assert guides is not None
        grid, analysis = self.grid, self.analysis
        coarse = self._mask_mirrored_pixels(coarse, bounds.buffer(self.halo_px))
        stage = run_linear_stage(guides, coarse, analysis, grid.ratio, grid.offset)
        margin_px = (self.halo_px - BAND_HALO_PX) * grid.ratio
        result = crop_margin(stage.band_detail, margin_px)
        if self.predictor:
            result = result + self.predictor.predict(stage, analysis, grid.offset)
        if guides.valid is not None:
            result *= crop_margin(guides.valid, margin_px + GUIDE_HALO_PX * grid.ratio).all(axis=0)
        result += crop_margin(stage.interpolated, margin_px)
        float_type = np.result_type(coarse.values.dtype, np.float32)
        scales, means = np.array([(band.scale, band.mean) for band in analysis.bands], float_type).T
        result = result * scales[:, None, None]
        result += means[:, None, None]
        return result

    def _mask_mirrored_pixels(self, coarse: GridPixels, bounds: PixelBounds) -> GridPixels:
        """Mask pixels outside the extent, which match the mirrored guides only if both grids end there."""
        grid, inside = self.grid, bounds.intersection(self.grid.get_overlap(self.fine_extent))
        is_aligned = not any((*grid.offset, *self.analysis.guide_shift))
        if inside == bounds or (
            is_aligned and grid.to_fine(grid.source.raster_info.extent) == self.fine_extent
        ):
            return coarse
        is_inside = np.zeros(coarse.values.shape, bool)
        is_inside[inside.relative_to(bounds).slices] = True
        return GridPixels(coarse.values, is_inside if coarse.valid is None else is_inside & coarse.valid)


@dataclass(frozen=True)
class BlindUpsampler:
    """The default model, for one band that the guides do not explain. `zero` is its physical zero."""

    grid: GridSource
    restorer: Restorer
    zero: float

    @property
    def halo_px(self) -> int:
        """The margin of coarse pixels that `upsample` needs."""
        return self.restorer.halo_px + FILL_RADIUS_PX + _SHIFT_MARGIN_PX

    def get_guide_bounds(self, bounds: PixelBounds) -> None:
        """Return None, since no guide is read."""

    def upsample(self, coarse: GridPixels, guides: GridPixels | None, bounds: PixelBounds) -> np.ndarray:
        """Return the coarse window `bounds` on the finest grid, as floats in source units."""
        (values, valid), core = coarse, bounds.buffer(_SHIFT_MARGIN_PX)
        if valid is not None:
            values, valid = fill_nodata(values, valid, self.restorer.band_means), valid[0]
            valid = crop_margin(valid, FILL_RADIUS_PX)
        tile = crop_margin(values, FILL_RADIUS_PX)
        result = self.restorer.restore(tile, 0, (core.top, core.left), valid, [self.zero]).pixels
        result = crop_margin(result, _SHIFT_MARGIN_PX * self.grid.ratio - SHIFT_HALO_PX)
        return shift_subpixel(result, (-self.grid.offset[0], -self.grid.offset[1]))


def get_fusion_halo_px(analysis: FusionAnalysis) -> int:
    """Return an upper bound on the halo of every upsampler, in coarse pixels, without the guides' shift."""
    halo_px = load_fusion_bundle().manifest.halo_px + GUIDE_HALO_PX
    if any(band.blind_analysis for grid in analysis.grids if grid for band in grid.bands):
        return max(halo_px, load_bundle(DEFAULT_MODEL).manifest.halo_px + FILL_RADIUS_PX + _SHIFT_MARGIN_PX)
    return halo_px


def create_upsamplers(
    grid: GridSource,
    analysis: GridAnalysis,
    band_indexes: Sequence[int],
    fine_extent: PixelBounds,
    device: str,
    precision: str | None,
) -> Iterator[tuple[list[int], BandUpsampler]]:
    """Split `band_indexes` into passes, and yield the indexes and the upsampler of each.

    Args:
        grid: The coarse grid.
        analysis: Its analysis.
        band_indexes: Distinct image bands of `grid`.
        fine_extent: The extent of the finest grid.
        device: The device that runs the networks.
        precision: The networks' precision, or None for the linear stage alone.
    """
    regressions, raster_info = dict(zip(grid.image_band_indexes, analysis.bands)), grid.source.raster_info

    def create_pass(indexes: list[int], predictor: FusionPredictor | None) -> tuple[list[int], BandUpsampler]:
        selection = replace(analysis, bands=tuple(regressions[index] for index in indexes))
        return indexes, GuidedUpsampler(grid, fine_extent, selection, predictor)

    guided_indexes, predictor = [], None
    for index in band_indexes:
        if precision and (blind_analysis := regressions[index].blind_analysis):
            dtype, model = np.result_type(raster_info.dtype, np.float32), load_model(DEFAULT_MODEL)
            restorer = Restorer(model, blind_analysis, grid.ratio, dtype, device=device, precision=precision)
            yield [index], BlindUpsampler(grid, restorer, raster_info.bands[index].zero)
        else:
            guided_indexes.append(index)
    joint_indexes = [grid.image_band_indexes[index] for index in analysis.sentinel2_indexes]
    if precision and joint_indexes and set(joint_indexes) <= set(guided_indexes):
        yield create_pass(joint_indexes, FusionPredictor(SENTINEL2_BRANCH, device, precision))
        guided_indexes = [index for index in guided_indexes if index not in joint_indexes]
    if precision and guided_indexes and grid.ratio in load_fusion_bundle().manifest.scales:
        predictor = FusionPredictor(f"x{grid.ratio}", device, precision)
    for start in range(0, len(guided_indexes), _MAX_BANDS_PER_PASS):
        yield create_pass(guided_indexes[start : start + _MAX_BANDS_PER_PASS], predictor)
