"""Recognize Sentinel-2's six 20 m bands, which the fusion network corrects together."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from rssr.core.fusion import GUIDE_COUNT, SENTINEL2_BANDS, BandRegression
from rssr.io.products.sentinel2 import SPECTRAL_BANDS

# Earth Engine writes B5 for B05, and STAC catalogs write rededge1.
_NAMES = {
    spelling.lower(): band.name
    for band in SPECTRAL_BANDS
    for spelling in (band.name, band.name.replace("B0", "B"), *band.aliases)
}


def find_sentinel2_bands(names: Sequence[str], bands: Sequence[BandRegression]) -> tuple[int, ...]:
    """Return the indexes of SENTINEL2_BANDS among the bands of a coarse grid, or () if one is missing.

    Six bands without known `names` count as those if their regressions on the guides fit that order.
    """
    known_names = [
        next((_NAMES[word] for word in re.findall("[a-z0-9]+", name.lower()) if word in _NAMES), None)
        for name in names
    ]
    if set(known_names) >= set(SENTINEL2_BANDS):
        return tuple(map(known_names.index, SENTINEL2_BANDS))
    is_match = len(names) == len(SENTINEL2_BANDS) and not any(known_names) and _has_spectral_order(bands)
    return tuple(range(len(names))) if is_match else ()


def _has_spectral_order(bands: Sequence[BandRegression]) -> bool:
    """Return whether B06, B07 and B8A resemble each other more than the other bands, as B11 and B12 do."""
    gains = np.array([band.weights[:GUIDE_COUNT] for band in bands])
    gains /= np.linalg.norm(gains, axis=1, keepdims=True) + 1e-12
    similarity = gains @ gains.T
    return bool(
        similarity[2, [1, 3]].min() > similarity[2, [0, 4, 5]].max()
        and similarity[5, 4] > similarity[5, 1:4].max()
    )
