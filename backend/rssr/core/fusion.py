"""The linear stage of guided fusion: a coarse band is interpolated, and takes detail from the guides.

Lengths are in coarse pixels. Guides are whitened, and bands are scaled to a high-pass of unit variance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rssr.core.fusion_kernels import (
    DOWNSAMPLING_HALO_PX,
    SHIFT_HALO_PX,
    UPSAMPLING_HALO_PX,
    Offset,
    downsample,
    shift_subpixel,
    upsample,
)
from rssr.core.fusion_noise import DENOISING_HALO_PX, remove_noise
from rssr.core.grids import GridPixels
from rssr.core.nodata import fill_nodata, sum_neighbors
from rssr.core.resampling import Image, downsample_average, upsample_nearest
from rssr.core.scene import SceneAnalysis

GUIDE_COUNT = 4
SENTINEL2_BANDS = ("B05", "B06", "B07", "B8A", "B11", "B12")  # The 20 m bands, in spectral order.
# Each guide gives four predictors: itself, its change under smoothing, and its two gradients.
PREDICTOR_COUNT = 4 * GUIDE_COUNT
# The penalty leaves differences of blur and registration little weight at large ratios, where the
# coarse grid cannot measure them.
GUIDE_RIDGE, DERIVATIVE_RIDGE = 1e-3, 1e-2
_FILL_STEPS_PX = (1, 1, 2)
_FILL_RADIUS_PX = sum(_FILL_STEPS_PX)
_FILTER_HALO_PX = 2  # Covers the subpixel shift and the predictors, at ratio 2.
BAND_HALO_PX = UPSAMPLING_HALO_PX + DENOISING_HALO_PX + _FILL_RADIUS_PX
GUIDE_HALO_PX = BAND_HALO_PX + DOWNSAMPLING_HALO_PX + _FILTER_HALO_PX + _FILL_RADIUS_PX


@dataclass(frozen=True)
class BandRegression:
    """One coarse band's statistics in source units, and its weights on the predictors.

    `scale` is the deviation of its high-pass, of which the guides explain `explained_variance`.
    `noise` is a standard deviation, in units of `scale`. A band with a `blind_analysis` is upscaled by
    the default model instead.
    """

    mean: float
    deviation: float
    scale: float
    weights: tuple[float, ...]
    explained_variance: float
    noise: float
    blind_analysis: SceneAnalysis | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {**vars(self), "blind_analysis": self.blind_analysis and self.blind_analysis.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> BandRegression:
        """Rebuild the regression from the result of `to_json`."""
        blind_analysis = stored["blind_analysis"] and SceneAnalysis.from_json(stored["blind_analysis"])
        return cls(**{**stored, "weights": tuple(stored["weights"]), "blind_analysis": blind_analysis})


@dataclass(frozen=True)
class GridAnalysis:
    """The scene-wide estimates for one coarse grid.

    `guide_shift` is the misregistration in fine pixels: the guides are read that many rows and
    columns further on. `whitening` maps the guides to GUIDE_COUNT planes. `sentinel2_indexes` locates
    SENTINEL2_BANDS in `bands`, or is empty.
    """

    blur: float
    guide_shift: Offset
    guide_means: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    bands: tuple[BandRegression, ...]
    sentinel2_indexes: tuple[int, ...] = ()


@dataclass(frozen=True)
class FusionAnalysis:
    """One entry per grid; None for a grid that has no band to fuse."""

    grids: tuple[GridAnalysis | None, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        grids = (grid and {**vars(grid), "bands": [x.to_json() for x in grid.bands]} for grid in self.grids)
        return {"grids": list(grids)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> FusionAnalysis:
        """Rebuild the analysis from the result of `to_json`."""

        def parse_grid(grid: dict[str, Any]) -> GridAnalysis:
            bands = tuple(map(BandRegression.from_json, grid["bands"]))
            whitening = tuple(map(tuple, grid["whitening"]))
            shift, means = tuple(grid["guide_shift"]), tuple(grid["guide_means"])
            return GridAnalysis(
                grid["blur"], shift, means, whitening, bands, tuple(grid["sentinel2_indexes"])
            )

        return cls(tuple(parse_grid(grid) if grid else None for grid in stored["grids"]))


class LinearStage(NamedTuple):
    """The linear result is `interpolated + band_detail`. The other planes are for the network."""

    interpolated: Image
    band_detail: Image
    band_coarse: Image
    band_residual: Image
    guides: Image
    guide_coarse: Image  # With a margin of UPSAMPLING_HALO_PX.


def split_shift(shift: Offset) -> tuple[tuple[int, int], Offset]:
    """Return the whole-pixel part of `shift`, and the remainder."""
    rows, columns = map(round, shift)
    return (rows, columns), (shift[0] - rows, shift[1] - columns)


def crop_margin(planes: np.ndarray, margin_px: int) -> np.ndarray:
    """Return a view of `planes` without `margin_px` pixels on each side."""
    return planes[..., margin_px : planes.shape[-2] - margin_px, margin_px : planes.shape[-1] - margin_px]


def subtract_means(pixels: GridPixels, means: Sequence[float]) -> Image:
    """Return the pixels less each band's mean, and 0 where they are invalid."""
    centers = np.array(means, np.result_type(pixels.values.dtype, np.float32))[:, None, None]
    values = pixels.values if pixels.valid is None else np.where(pixels.valid, pixels.values, centers)
    return (values - centers).astype(np.float32, copy=False)


def mix_planes(weights: Any, planes: Image) -> Image:
    """Return the planes that the rows of the matrix `weights` mix from `planes`."""
    return np.tensordot(np.asarray(weights, np.float32), planes, 1)


def compute_predictors(guides: Image) -> Image:
    """Return the predictors of whitened guides, less one fine pixel on each side."""
    center = crop_margin(guides, 1)
    predictors = np.empty((4, *center.shape), np.float32)
    pairs = guides[:, 1:] + guides[:, :-1]
    rows = pairs[:, 1:] + pairs[:, :-1]
    pairs = rows[:, :, 1:] + rows[:, :, :-1]
    predictors[0] = center
    np.add(pairs[:, :, 1:], pairs[:, :, :-1], out=predictors[1])
    np.subtract(guides[:, 2:, 1:-1], guides[:, :-2, 1:-1], out=predictors[2])
    np.subtract(guides[:, 1:-1, 2:], guides[:, 1:-1, :-2], out=predictors[3])
    predictors[1] /= 16
    predictors[1] -= center
    predictors[2:] /= 2
    return predictors.reshape(-1, *center.shape[1:])


def _fill_nearby(planes: Image, valid: np.ndarray) -> Image:
    """Extend valid pixels by _FILL_RADIUS_PX, and put 0 beyond."""
    is_near = valid
    for step_px in _FILL_STEPS_PX:
        is_near = sum_neighbors(is_near, step_px)
    return np.where(is_near, fill_nodata(planes, valid, np.zeros(len(planes))), np.float32(0))


def _fill_guides(guides: Image, valid: np.ndarray, ratio: int) -> Image:
    """Fill on the coarse grid, so that the fill extends as far as the resampling kernels."""
    coverage = downsample_average(valid, ratio)
    means = (downsample_average(guides, ratio) / np.maximum(coverage, 1e-9)).astype(np.float32)
    return np.where(valid, guides, upsample_nearest(_fill_nearby(means, coverage > 0), ratio))


def run_linear_stage(
    guides: GridPixels, coarse: GridPixels, analysis: GridAnalysis, ratio: int, offset: Offset
) -> LinearStage:
    """Run the linear stage on a window.

    Args:
        guides: The guide bands of the window, with a margin of GUIDE_HALO_PX coarse pixels,
            moved by the whole-pixel part of `analysis.guide_shift`.
        coarse: The bands of `analysis` in the window, with a margin of BAND_HALO_PX.
        analysis: The scene-wide estimates.
        ratio: The coarse pixel size in fine pixels.
        offset: The subpixel offset of the coarse grid.
    """
    geometry, bands = (ratio, analysis.blur, offset), analysis.bands
    planes = subtract_means(guides, analysis.guide_means)
    if guides.valid is not None:
        planes = _fill_guides(planes, guides.valid, ratio)
    planes = crop_margin(planes, (_FILL_RADIUS_PX + _FILTER_HALO_PX) * ratio - 1 - SHIFT_HALO_PX)
    planes = shift_subpixel(mix_planes(analysis.whitening, planes), split_shift(analysis.guide_shift)[1])
    prediction = mix_planes([band.weights for band in bands], compute_predictors(planes))
    coarse_prediction = downsample(prediction, *geometry)
    scales = np.array([band.scale for band in bands], np.float32)[:, None, None]
    residual = subtract_means(coarse, [band.mean for band in bands]) / scales - coarse_prediction
    if coarse.valid is not None:
        # The guides still predict a band where it is missing, so only the residual needs filling.
        residual = _fill_nearby(residual, coarse.valid)
    residual = remove_noise(crop_margin(residual, _FILL_RADIUS_PX), [band.noise for band in bands])
    coarse_prediction = crop_margin(coarse_prediction, _FILL_RADIUS_PX + DENOISING_HALO_PX)
    band_coarse = residual + coarse_prediction
    margin_px = (BAND_HALO_PX + DOWNSAMPLING_HALO_PX) * ratio
    return LinearStage(
        interpolated=upsample(band_coarse, *geometry),
        band_detail=crop_margin(prediction, margin_px) - upsample(coarse_prediction, *geometry),
        band_coarse=crop_margin(band_coarse, UPSAMPLING_HALO_PX),
        band_residual=crop_margin(residual, UPSAMPLING_HALO_PX),
        guides=crop_margin(planes, margin_px + 1),
        guide_coarse=downsample(
            crop_margin(planes, (BAND_HALO_PX - UPSAMPLING_HALO_PX) * ratio + 1), *geometry
        ),
    )
