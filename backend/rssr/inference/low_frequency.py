"""Low-frequency correction, which makes a prediction's lowest frequencies match the input's.

A prediction's base preserves local means, so only the local mean of its residual is subtracted.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rssr.core.resampling import CUBIC_HALO_PX, Image

_RADIUS_PX = 5
LOW_FREQUENCY_HALO_PX = _RADIUS_PX + CUBIC_HALO_PX


def _compute_low_pass_taps() -> Image:
    """Return a cosine window that is wide enough to leave the added detail intact."""
    offsets_px = np.arange(-_RADIUS_PX, _RADIUS_PX + 1)
    taps = np.cos(0.5 * np.pi * offsets_px / (_RADIUS_PX + 1))
    return (taps / taps.sum()).astype(np.float32)


_LOW_PASS = _compute_low_pass_taps()


def _filter_columns(image: Image) -> Image:
    return _LOW_PASS @ sliding_window_view(np.ascontiguousarray(image), len(_LOW_PASS), axis=0).swapaxes(1, 2)


def compute_low_frequency_error(residual_mean: Image) -> Image:
    """Return what to subtract from a base, given its residual's block means. Each side loses _RADIUS_PX."""
    return np.stack([_filter_columns(_filter_columns(band).T).T for band in residual_mean])
