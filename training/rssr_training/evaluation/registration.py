"""Subpixel registration of a high-resolution image with an upsampled low-resolution one."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage, signal

from rssr.errors import RssrError

# In low-resolution pixels. Images with a larger offset do not count as co-registered.
MAX_OFFSET_PX = 1.5
_SEARCH_RADIUS_PX = 4
_MIN_CORRELATION = 0.2
_TAPER_FRACTION = 0.25


def estimate_offset(
    image_pairs: Iterable[tuple[np.ndarray, np.ndarray]], scale: int, pair_name: str
) -> np.ndarray:
    """Estimate one translation for all `image_pairs`, by cross-correlating their edges.

    Args:
        image_pairs: Tuples (upsampled, high_res) of equal shape (bands, height, width), in any units.
        scale: The factor by which the first image of each pair was upsampled.
        pair_name: The rasters' names, for the error message.

    Returns:
        The (row, column) shift, in high-resolution pixels, that moves `upsampled` onto `high_res`.

    Raises:
        RssrError: The images do not correlate at an offset of up to MAX_OFFSET_PX.
    """
    radius_px, correlations, pixel_counts = _SEARCH_RADIUS_PX * scale, [], []
    for upsampled, high_res in image_pairs:
        padded = np.pad(_extract_edges(high_res, scale), [(0, 0), *[(radius_px, radius_px)] * 2])
        correlations.append(signal.correlate(padded, _extract_edges(upsampled, scale), "valid", "fft")[0])
        pixel_counts.append(high_res[0].size)
    correlation = np.average(correlations, axis=0, weights=pixel_counts)
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    offset = np.array([row, column], float) - radius_px
    if not correlation.max() >= _MIN_CORRELATION or np.abs(offset).max() > MAX_OFFSET_PX * scale:
        raise RssrError(
            f"No matching features within {MAX_OFFSET_PX} low-resolution pixels: {pair_name}. "
            "Co-register the rasters first, and give their bands in the same order."
        )
    # The vertex of the parabola through the peak and its two neighbors, along each axis.
    profiles = correlation[row - 1 : row + 2, column], correlation[row, column - 1 : column + 2]
    return offset + [(before - after) / (2 * (before - 2 * peak + after)) for before, peak, after in profiles]


def shift_image(image: np.ndarray, offset: np.ndarray, spline_order: int) -> np.ndarray:
    """Translate each band of `image` by the (row, column) `offset`, and return float64."""
    return np.array([ndimage.shift(band, offset, np.float64, spline_order, "mirror") for band in image])


def _extract_edges(image: np.ndarray, scale: int) -> np.ndarray:
    """Return the Laplacian of Gaussian (sigma `scale`) of each band, with an L2 norm of 1 over all bands."""
    edges = np.array([ndimage.gaussian_laplace(band - band.mean(), scale) for band in image.astype(float)])
    # Both images have boundary artifacts in the same place, which would bias the offset toward 0.
    edges *= np.outer(*(signal.windows.tukey(size, _TAPER_FRACTION) for size in image.shape[1:]))
    norms = np.linalg.norm(edges, axis=(1, 2), keepdims=True) * math.sqrt(len(edges))
    return edges / np.where(norms > 0, norms, 1)
