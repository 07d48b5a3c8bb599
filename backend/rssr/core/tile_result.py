"""The unit of output that the executor passes to a writer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rssr.core.statistics import BandAccumulator
from rssr.core.windows import PixelBounds


@dataclass(frozen=True)
class TileResult:
    """Some bands of one output tile, or its mask."""

    tile: PixelBounds  # In source pixels.
    band_indexes: Sequence[int]
    values: np.ndarray | None  # None if every pixel is invalid.
    deviation: np.ndarray | None = None
    statistics: Sequence[BandAccumulator] = ()  # One per band index, if measured.
    mask: np.ndarray | None = None  # The per-dataset mask.


class Writer(Protocol):
    """A destination for tiles. It is called from one thread."""

    def write(self, result: TileResult) -> None:
        """Store `result` at its position in the output."""
