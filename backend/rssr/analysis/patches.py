"""Select the patches for the scene analysis.

The selection depends only on the raster's size and pixels, not on its format. Patches come from sample
windows of 2 x 2 patches on a fixed grid, read from top to bottom, so that few blocks are decoded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rssr.core.filters import apply_gaussian_filter
from rssr.core.nodata import compute_valid_mask, compute_valid_medians, fill_nodata
from rssr.core.raster_info import BandRole, MaskedPixels, RasterInfo, Source
from rssr.core.sampling import (
    MAX_PATCHES,
    PATCH_PX,
    SAMPLE_WINDOW_PX,
    get_square_window,
    get_window_offsets,
    iterate_sample_rounds,
)
from rssr.core.windows import PixelBounds
from rssr.io.tile_reader import read_tiles

_WINDOW_COUNTS = (MAX_PATCHES // 2, 64, 256)  # Sample windows per round, until enough contain data.
_MIN_VALID_FRACTION = 0.95  # A patch with this fraction of valid pixels ranks as fully valid.
_MIN_PATCHES = 8
# The Gaussians that measure the nearby valid fraction and blur the fill, and the fraction that is all blur.
_TAPER_SIGMA_PX, _FILL_SIGMA_PX, _TAPER_START = 2.5, 4.0, 0.6
_MAX_PATCH_BYTES = 2**25
_MAX_SCAN_VALUES = 2**32
_SCAN_PX = 4 * SAMPLE_WINDOW_PX


@dataclass(frozen=True)
class _Candidate:
    values: np.ndarray
    valid: np.ndarray
    valid_fraction: float
    is_nonconstant: bool
    adds_band: bool
    parity: int

    @property
    def sort_key(self) -> tuple[bool, bool, float, int]:
        return (
            self.is_nonconstant,
            self.adds_band,
            min(self.valid_fraction, _MIN_VALID_FRACTION),
            -self.parity,
        )


def sample_patches(source: Source, area: PixelBounds | None = None) -> np.ndarray | None:
    """Select patches that represent `source`, with nodata filled.

    Args:
        source: The raster to sample.
        area: Where to scan if no sample window contains data and the raster is too large to scan in full.

    Returns:
        An array of shape (count, image bands, rows, columns), or None if there is no valid pixel.
    """
    raster_info, extent = source.raster_info, source.raster_info.extent
    if not raster_info.get_band_indexes(BandRole.IMAGE):
        return None
    pool = _PatchPool(raster_info)
    if (
        len(get_window_offsets(extent.height, PATCH_PX)) * len(get_window_offsets(extent.width, PATCH_PX))
        <= MAX_PATCHES
    ):
        pool.add(source.read(extent))
        return pool.select_patches()
    for windows in iterate_sample_rounds(extent, _WINDOW_COUNTS):
        for window in windows:
            pool.add(source.read(window))
        if pool.has_enough_patches():
            return pool.select_patches()
    if not any(candidate.is_nonconstant for candidate in pool.candidates):
        for window in scan_for_sample_windows(source, area, allow_constant=not pool.candidates):
            pool.add(source.read(window))
    return pool.select_patches()


def scan_for_sample_windows(
    source: Source, area: PixelBounds | None = None, allow_constant: bool = False
) -> list[PixelBounds]:
    """Find windows with data by a full scan: the fallback for very sparse rasters.

    Args:
        source: The raster to scan.
        area: The area to scan if the whole raster exceeds _MAX_SCAN_VALUES.
        allow_constant: Return one constant window if no window varies.
    """
    raster_info = source.raster_info
    is_scannable = raster_info.extent.pixel_count * len(raster_info.bands) <= _MAX_SCAN_VALUES
    return _scan_area(
        source, raster_info.extent if is_scannable else area or raster_info.extent, allow_constant
    )


def extract_image_bands(pixels: MaskedPixels, raster_info: RasterInfo) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the image bands of `pixels`, their valid mask, and whether any is nonconstant."""
    band_indexes = raster_info.get_band_indexes(BandRole.IMAGE)
    values, valid = pixels.values[band_indexes], compute_valid_mask(pixels, raster_info, band_indexes)
    valid_values: Iterable[np.ndarray] = (
        values if valid is None else (band[mask] for band, mask in zip(values, valid))
    )
    is_nonconstant = any(band.size and band.min() < band.max() for band in valid_values)
    return values, np.broadcast_to(True, values.shape) if valid is None else valid, is_nonconstant


def _scan_area(source: Source, area: PixelBounds, allow_constant: bool) -> list[PixelBounds]:
    """Read every pixel of `area`, and return an even subsample of the windows that contain data."""
    raster_info, nonconstant_windows = source.raster_info, []
    constant_windows: list[PixelBounds] = []
    area = area.align(SAMPLE_WINDOW_PX).intersection(raster_info.extent)
    for tile, _, pixels in read_tiles(
        source, area, _SCAN_PX if raster_info.bytes_per_pixel < 128 else SAMPLE_WINDOW_PX
    ):
        _, valid, is_nonconstant = extract_image_bands(pixels, raster_info)
        if not is_nonconstant and not (allow_constant and not constant_windows and valid.any()):
            continue
        for window in tile.split(SAMPLE_WINDOW_PX, SAMPLE_WINDOW_PX):
            _, valid, is_nonconstant = extract_image_bands(pixels.crop(window.relative_to(tile)), raster_info)
            if is_nonconstant:
                nonconstant_windows.append(window)
            elif not constant_windows and valid.any():
                constant_windows.append(window)
    nonconstant_windows.sort()
    windows = nonconstant_windows[:: len(nonconstant_windows) // _WINDOW_COUNTS[1] + 1] or constant_windows
    return [
        get_square_window(window.top, window.left, SAMPLE_WINDOW_PX, raster_info.extent) for window in windows
    ]


class _PatchPool:
    """The highest-ranked patches so far, in bounded memory."""

    def __init__(self, raster_info: RasterInfo) -> None:
        self._layout = raster_info
        self._bands_seen = np.zeros(len(raster_info.get_band_indexes(BandRole.IMAGE)), bool)
        patch_bytes = len(self._bands_seen) * PATCH_PX**2 * max(raster_info.dtype.itemsize, 4)
        self._capacity = min(MAX_PATCHES, _MAX_PATCH_BYTES // patch_bytes)
        self.candidates: list[_Candidate] = []

    def add(self, pixels: MaskedPixels) -> None:
        for parity, window in self._iterate_patch_windows(PixelBounds(0, 0, *pixels.values.shape[1:])):
            values, valid, is_nonconstant = extract_image_bands(pixels.crop(window), self._layout)
            has_data = valid.any(axis=(1, 2))
            if has_data.any():
                adds_band = bool(is_nonconstant and (has_data & ~self._bands_seen).any())
                self._bands_seen |= has_data & is_nonconstant
                self.candidates.append(
                    _Candidate(values, valid, float(valid.mean()), is_nonconstant, adds_band, parity)
                )
        self.candidates.sort(key=lambda candidate: candidate.sort_key, reverse=True)
        del self.candidates[self._capacity :]

    @staticmethod
    def _iterate_patch_windows(extent: PixelBounds) -> Iterator[tuple[int, PixelBounds]]:
        """Yield each patch with its checkerboard parity, a rank that lets every window contribute."""
        for row, top in enumerate(get_window_offsets(extent.height, PATCH_PX)):
            for column, left in enumerate(get_window_offsets(extent.width, PATCH_PX)):
                yield (row + column) % 2, get_square_window(top, left, PATCH_PX, extent)

    def has_enough_patches(self) -> bool:
        valid_count = sum(
            candidate.is_nonconstant and candidate.valid_fraction >= _MIN_VALID_FRACTION
            for candidate in self.candidates
        )
        return 2 * valid_count >= self._capacity

    def select_patches(self) -> np.ndarray | None:
        """Return the selected patches with nodata filled, or None if there is no candidate."""
        ranked = [candidate for candidate in self.candidates if candidate.is_nonconstant] or self.candidates
        if not ranked:
            return None
        ranked.sort(key=lambda candidate: -candidate.valid_fraction)
        count = max(
            _MIN_PATCHES,
            sum(other.valid_fraction >= _MIN_VALID_FRACTION * ranked[0].valid_fraction for other in ranked),
        )
        selected = ranked[:count]
        covered = np.any([candidate.valid.any(axis=(1, 2)) for candidate in selected], axis=0)
        selected += [candidate for candidate in ranked[count:] if candidate.valid[~covered].any()]
        if all(candidate.valid_fraction == 1 for candidate in selected):
            return np.stack([candidate.values for candidate in selected])
        values = np.stack([candidate.values for candidate in selected], axis=1)
        medians = compute_valid_medians(values, np.stack([candidate.valid for candidate in selected], axis=1))
        return np.stack([_fill_smoothly(other.values, other.valid, medians) for other in selected])


def _fill_smoothly(values: np.ndarray, valid: np.ndarray, medians: list[float]) -> np.ndarray:
    """Fill nodata, and taper all detail off toward it: the encoder takes any crease for sharpness."""
    filled = fill_nodata(values, valid, medians)
    for band, band_valid, median in zip(filled, valid, medians):
        if band_valid.any() and not band_valid.all():
            fraction = apply_gaussian_filter(band_valid.astype(np.float32), _TAPER_SIGMA_PX)
            ramp = np.interp(fraction / fraction.max(), (_TAPER_START, 1), (1, 0))
            offsets = band - median
            band -= ramp**2 * (3 - 2 * ramp) * (offsets - apply_gaussian_filter(offsets, _FILL_SIGMA_PX))
    return filled
