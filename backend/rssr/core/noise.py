"""Gaussian noise as a pure function of a key and pixel coordinates, so that it is independent of tiling.

It uses a hash, because the streams of NumPy's generators may change between versions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rssr.core.resampling import Image

Words = NDArray[np.uint64]

_UNIFORM_BITS = 24


def _mix_bits(words: Words) -> Words:
    """Apply the SplitMix64 step, in which each input bit affects every output bit."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def _hash_key(key: Sequence[int]) -> Words:
    word = np.zeros(1, np.uint64)
    for element in key:
        word = _mix_bits(word ^ np.uint64(element))
    return word


def _to_uniform(bits: Words) -> Image:
    """Map the low _UNIFORM_BITS of `bits` to the interval (0, 1]."""
    counts = (bits & np.uint64(2**_UNIFORM_BITS - 1)).astype(np.int32) + 1
    return counts.astype(np.float32) * np.float32(2.0**-_UNIFORM_BITS)


def generate_gaussian_noise(key: Sequence[int], channel_count: int, rows: range, columns: range) -> Image:
    """Return independent standard normal values of shape (channel_count, rows, columns).

    Args:
        key: Non-negative integers that select the random stream.
        channel_count: The number of values per pixel.
        rows: Raster row coordinates, which may be negative.
        columns: Raster column coordinates, which may be negative.
    """
    hashes = _mix_bits(
        ((np.array(rows, np.int64)[:, None] << 32) + np.array(columns, np.int64)).view(np.uint64)
    )
    noise = np.empty((channel_count + channel_count % 2, *hashes.shape), np.float32)
    for channel in range(0, channel_count, 2):
        # The Box-Muller transform gives two channels per word.
        words = _mix_bits(hashes ^ _hash_key([*key, channel]))
        radius = np.sqrt(-2 * np.log(_to_uniform(words)))
        angle = np.float32(2 * np.pi) * _to_uniform(words >> np.uint64(32))
        noise[channel], noise[channel + 1] = radius * np.cos(angle), radius * np.sin(angle)
    return noise[:channel_count]
