"""The eight flips and rotations of an image in subpixel-channel layout."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rssr.core.resampling import Image


class DihedralTransform(NamedTuple):
    """A transform of (bands, scale * scale, rows, columns) arrays, including the subpixel order."""

    flip_columns: bool
    flip_rows: bool
    transpose: bool

    @classmethod
    def from_index(cls, index: int) -> DihedralTransform:
        """Return transform `index` modulo 8. Index 0 is the identity."""
        return cls(bool(index & 1), bool(index & 2), bool(index & 4))

    @property
    def inverse(self) -> DihedralTransform:
        """The transform that undoes this one."""
        return DihedralTransform(self.flip_rows, self.flip_columns, True) if self.transpose else self

    def apply(self, channels: Image) -> Image:
        """Return the transformed `channels`."""
        scale = math.isqrt(channels.shape[1])
        subpixels = channels.reshape(len(channels), scale, scale, *channels.shape[2:])
        subpixels = np.flip(subpixels, (2, 4) * self.flip_columns + (1, 3) * self.flip_rows)
        subpixels = subpixels.transpose(0, 2, 1, 4, 3) if self.transpose else subpixels
        return subpixels.reshape(len(channels), -1, *subpixels.shape[3:])
