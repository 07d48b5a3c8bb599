"""Assemble a prediction's output pixels in source units, in strips that fit in a CPU core's cache.

A strip holds the subpixels of some source rows of one band, as (rows, scale * scale, columns). A value that
is given for each source pixel then broadcasts along contiguous rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rssr.core.resampling import CUBIC_HALO_PX, upsample_bicubic_subpixels
from rssr.inference.model import Prediction

_STRIP_VALUES = 2**16

Strips = Iterator[tuple[int, slice, NDArray[Any]]]  # (band index, source rows, subpixels)


class OutputBand(NamedTuple):
    """One band's mapping from network units to source units, and each source pixel's bounds in those."""

    mean: float
    scale: float
    lower: NDArray[Any]
    upper: NDArray[Any]


def assemble_strips(prediction: Prediction, bands: Iterable[OutputBand], scale: int) -> Strips:
    """Yield the output in source units, clipped to the bounds of `bands`, in the data type of those.

    Args:
        prediction: Its base has a halo of CUBIC_HALO_PX, and its other arrays have none.
        bands: One for each band of `prediction`.
        scale: The upscaling factor.
    """
    base, residual, gain = prediction
    rows, columns = residual.shape[2:]
    strip_rows = max(1, _STRIP_VALUES // (columns * scale * scale))
    for index, band in enumerate(bands):
        for top in range(0, rows, strip_rows):
            source_rows = slice(top, top + strip_rows)
            strip = residual[index, :, source_rows].swapaxes(0, 1).astype(np.float32, order="C")
            if gain is not None:
                strip *= gain[index, source_rows, None]
            strip += upsample_bicubic_subpixels(
                base[index, top : top + strip_rows + 2 * CUBIC_HALO_PX], scale
            )
            strip = strip.astype(band.lower.dtype, copy=False)
            strip *= band.scale
            strip += band.mean
            np.maximum(strip, band.lower[source_rows, None], out=strip)
            np.minimum(strip, band.upper[source_rows, None], out=strip)
            yield index, source_rows, strip


def shuffle_strips(strips: Strips, shape: tuple[int, ...], scale: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the upscaled pixels of `strips`, which cover the source's `shape`, rounded to `dtype`."""
    band_count, rows, columns = shape
    blocks = np.empty((band_count, rows, scale, columns, scale), dtype)
    for index, source_rows, strip in strips:
        if dtype.kind != "f":
            np.rint(strip, out=strip)
        subpixels = strip.astype(dtype, copy=False).reshape(-1, scale, scale, columns)
        for phase in range(scale):
            blocks[index, source_rows, :, :, phase] = subpixels[:, :, phase]
    return blocks.reshape(band_count, rows * scale, columns * scale)


def compute_mean_and_std(
    samples: Iterable[Iterable[tuple[int, slice, NDArray[Any]]]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the mean and standard deviation of two or more `samples`, by Welford's method.

    Args:
        samples: The strips of each sample.
        shape: The (bands, rows, ...) of one sample.
        dtype: The data type of the strips and of the results.
    """
    mean, squares, count = np.zeros(shape, dtype), np.zeros(shape, dtype), 0
    for count, strips in enumerate(samples, 1):
        for band, rows, strip in strips:
            delta = strip - mean[band, rows]
            mean[band, rows] += delta / count
            if count > 1:
                squares[band, rows] += delta * delta * (1 - 1 / count)
    return mean, np.sqrt(squares / (count - 1))
