"""Detect imagery that was interpolated from a coarser grid, at any angle, along one axis or both.

The encoder can mistake that for blur. But interpolation with any kernel mirrors the spectrum about half the
coarser grid's sampling frequency, so the phases on both sides are coherent. Blur leaves them independent.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rssr.core.filters import apply_gaussian_filter
from rssr.core.resampling import Image

_Spectra = NDArray[np.complex64]

_MIN_PATCH_PX, _BLOCK_PX = 32, 8
_MAX_PATCHES = 6
# A patch is informative if its median block curvature exceeds this fraction of the maximum.
_MIN_CURVATURE_RATIO = 0.08
_CONTRAST_SIGMA_PX = 4  # Of the Gaussian window that measures local contrast.
_FFT_SIZE_PX, _SPECTRUM_SHAPE = 128, (64, 64)
# A rate is the sampling frequency of the coarser grid, in cycles per raster pixel.
_COLUMN_RATES = np.arange(_FFT_SIZE_PX) / _FFT_SIZE_PX
_ROW_RATES = np.fft.fftfreq(_FFT_SIZE_PX)[:, None]
_RATES = np.hypot(_COLUMN_RATES, _ROW_RATES)
_IS_TESTED = (_RATES > 0.1) & (_RATES < 0.78) & (np.abs(_ROW_RATES) <= 1.1 * _COLUMN_RATES)
# A sharp kernel mirrors only a narrow band about half the rate. So each range of rates is tested on the
# frequencies between these fractions of its edges.
_RATE_EDGES, _PASSBAND = (0.07, 0.18, 0.29, 0.4, 0.55, 0.72, 0.92), (0.36, 0.64)
# JPEG blocks are coherent at the rates 4/8 to 6/8, but then also at 7/8.
_IS_JPEG_RATE = (_COLUMN_RATES > 0.45) & (np.abs((8 * _COLUMN_RATES + 0.5) % 1 - 0.5) < 0.2)
_JPEG_HARMONIC_INDEX, _JPEG_SCORE_RATIO = (0, 7 * _FFT_SIZE_PX // 8), 4
# A straight edge raises the coherence along a line, so a peak must exceed its neighbors in every direction.
_BASELINE_DIRECTIONS, _BASELINE_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1)), (-10, -8, -6, -4, 4, 6, 8, 10)
# The score threshold for one patch, and for four or more, whose mean has less variance.
_MIN_SCORES = (15, 7)
# Once a rate is significant in the first band, the other axis and bands need a lower score at that rate.
_RATE_TOLERANCE, _SAME_RATE_FACTOR = 0.012, 2.5
# Crop rows that vary in contrast are mirrored about their own frequency, but they have a spectral peak there.
# A peak has this many times the power of these fractions of its frequency.
_PEAK_RATIO, _PEAK_BASELINE_FRACTIONS = 2.5, (0.5, 0.6, 0.7, 0.8)
# Below this rate, regular objects such as houses and cars are coherent too. But they have detail beyond the
# coarser grid's Nyquist frequency, where an interpolated image has at most this log ratio of gradient power.
_MAX_OBJECT_RATE, _STOPBAND, _MAX_STOPBAND_POWER = 0.3, (1.5, 2.0), -1.5
# Two bands of frequencies, relative to the coarser grid's Nyquist frequency.
_HIGH_BAND, _LOW_BAND = (0.5, 0.8), (0.1, 0.35)


def detect_source_rates(patches: Image) -> tuple[float, float]:
    """Return the rate of the coarser grid along the rows and along the columns; 1 where there is none.

    Args:
        patches: Shape (count, bands, rows, columns). Every band must be upsampled, by 1.3 to 9.
    """
    bands = [band for band in patches.swapaxes(0, 1) if band.any()]
    if not bands or min(patches.shape[2:]) < _MIN_PATCH_PX:
        return 1.0, 1.0
    rates, factors = np.zeros(2), None
    for band in bands:
        informative = _select_informative_patches(band)
        if not len(informative):
            return 1.0, 1.0
        # The first band rules out a periodic pattern. In one patch, that test also has false positives.
        views = informative, informative.swapaxes(1, 2)
        significances = np.stack([_compute_significance(view, factors is None) for view in views])
        factors = _compute_same_rate_factors(significances) if factors is None else factors
        significances *= factors
        band_rates = [_RATES.flat[values.argmax()] if values.max() > 1 else 1 for values in significances]
        band_rates = [rate if _is_band_limited(view, rate) else 1 for view, rate in zip(views, band_rates)]
        rates = np.maximum(rates, band_rates)
        if rates.min() == 1:
            break
    return float(rates[0]), float(rates[1])


def measure_source_sharpness(patches: Image, rate: float) -> float:
    """Return the log ratio of high- to low-frequency gradient power along the rows, on the grid of `rate`.

    It is about 0 for sharp imagery, and falls with blur.
    """
    return _measure_log_power_ratio(patches, rate, _HIGH_BAND)


def _is_band_limited(patches: Image, rate: float) -> bool:
    """Return whether the rows of `patches` can have been replicated or interpolated from `rate`."""
    if rate > _MAX_OBJECT_RATE or np.mean(np.diff(patches) == 0) > 0.5:
        return True
    return _measure_log_power_ratio(patches[None], rate, _STOPBAND) < _MAX_STOPBAND_POWER


def _measure_log_power_ratio(patches: Image, rate: float, high_band: tuple[float, float]) -> float:
    gradients = np.diff(patches) * np.hanning(patches.shape[-1] - 1)
    power = np.square(np.abs(np.fft.rfft(gradients, _FFT_SIZE_PX))).mean(axis=(0, 1, 2))
    frequencies = np.fft.rfftfreq(_FFT_SIZE_PX) / (rate / 2)
    high, low = (np.interp(np.linspace(*band), frequencies, power).mean() for band in (high_band, _LOW_BAND))
    return float(np.log(high / low))


def _select_informative_patches(patches: Image) -> Image:
    """Keep patches with detail throughout, since one uniform square resembles an upsampled pixel."""
    rows, columns = (side // _BLOCK_PX - 1 for side in patches.shape[1:])
    curvature = np.abs(np.diff(patches, 2))[:, : rows * _BLOCK_PX, : columns * _BLOCK_PX]
    blocks = curvature.reshape(-1, rows, _BLOCK_PX, columns, _BLOCK_PX).mean(axis=(2, 4))
    medians = np.median(blocks, axis=(1, 2))
    order = np.argsort(-medians, kind="stable")
    is_informative = medians > _MIN_CURVATURE_RATIO * blocks.max(axis=(1, 2))
    indexes = order[is_informative[order]]
    return patches[indexes[:_MAX_PATCHES]]


def _compute_same_rate_factors(significances: Image) -> Image:
    """Return factors for both axes' `significances`, which favor the most significant rate, if any."""
    factors = np.ones_like(significances)
    if significances.max() > 1:
        axis, row, column = np.unravel_index(significances.argmax(), significances.shape)
        # On the transposed patches, the perpendicular rate has the opposite row component.
        for index, sign in ((axis, 1), (1 - axis, -1)):
            distances = np.hypot(_ROW_RATES - sign * _ROW_RATES[row], _COLUMN_RATES - _COLUMN_RATES[column])
            factors[index, distances < _RATE_TOLERANCE] = _SAME_RATE_FACTOR
    return factors


def _compute_significance(patches: Image, exclude_periodic: bool) -> Image:
    """Return the score of each of _RATES as a multiple of the threshold; 0 if it has another explanation."""
    spectra = _compute_gradient_spectra(patches)
    scores = _compute_scores(spectra)
    is_jpeg = _IS_JPEG_RATE & (scores < _JPEG_SCORE_RATIO * scores[_JPEG_HARMONIC_INDEX])
    scores *= _IS_TESTED & ~is_jpeg
    if exclude_periodic:
        scores *= ~_find_periodic_rates(spectra)
    scores /= np.interp(len(patches), (1, 4), _MIN_SCORES)
    return scores


def _compute_gradient_spectra(patches: Image) -> _Spectra:
    """Return the spectra of the gradients along the rows, for the nonnegative column frequencies."""
    gradients = np.diff(patches)
    # Normalize the local contrast, so that the strongest edge does not determine all phases.
    gradients = gradients / np.sqrt(apply_gaussian_filter(np.square(gradients), _CONTRAST_SIGMA_PX) + 1e-12)
    window = np.outer(*(np.hanning(side + 2)[1:-1] ** 0.5 for side in gradients.shape[1:]))
    return np.fft.rfft2(gradients * window, _SPECTRUM_SHAPE).astype(np.complex64)


def _find_periodic_rates(spectra: _Spectra) -> NDArray[np.bool_]:
    """Return which of _RATES are twice the frequency of a spectral peak."""
    power = np.square(np.abs(spectra)).mean(axis=0)

    def sample_power(fraction: float) -> Image:
        rows, columns = (
            np.rint(rates * fraction / 2 * _SPECTRUM_SHAPE[0]).astype(int)
            for rates in (_ROW_RATES, _COLUMN_RATES)
        )
        sampled: Image = power[rows, columns]
        return sampled

    baseline = np.mean([sample_power(fraction) for fraction in _PEAK_BASELINE_FRACTIONS], axis=0)
    return np.greater(sample_power(1), _PEAK_RATIO * baseline)


def _compute_scores(spectra: _Spectra) -> Image:
    """Return the phase coherence at each of _RATES, relative to that at the surrounding rates.

    The coherence at the rate k is the sum of P(f) P(k - f) over a band of frequencies f about k / 2, where P
    is the phase spectrum. That is a convolution, and so the spectrum of a square.
    """
    phases = spectra / (np.abs(spectra) + 1e-12)
    row_frequencies, column_frequencies = (
        np.fft.fftfreq(_SPECTRUM_SHAPE[0])[:, None],
        np.fft.rfftfreq(_SPECTRUM_SHAPE[1]),
    )
    scores = np.zeros(_RATES.shape, np.float32)
    for low, high in zip(_RATE_EDGES, _RATE_EDGES[1:]):
        is_passed = (column_frequencies > _PASSBAND[0] * low) & (column_frequencies < _PASSBAND[1] * high)
        analytic = np.fft.ifft2(phases * (is_passed & (np.abs(row_frequencies) < high / 2)), _SPECTRUM_SHAPE)
        coherence = np.square(np.abs(np.fft.fft2(np.square(analytic), _RATES.shape))).mean(axis=0)
        columns = slice(int(low * _FFT_SIZE_PX), int(high * _FFT_SIZE_PX))
        scores[:, columns] = coherence[:, columns] / (_compute_baseline(coherence, columns) + 1e-20)
    return scores


def _compute_baseline(coherence: Image, columns: slice) -> Image:
    """Return the highest mean of `coherence` along any of _BASELINE_DIRECTIONS, in `columns`."""
    radius, offsets = max(_BASELINE_OFFSETS), np.array(_BASELINE_OFFSETS)
    shifted = sliding_window_view(np.pad(coherence, radius, mode="wrap"), coherence.shape)[..., columns]
    means = [
        shifted[radius + row * offsets, radius + column * offsets].mean(axis=0)
        for row, column in _BASELINE_DIRECTIONS
    ]
    baseline: Image = np.max(means, axis=0)
    return baseline
