"""The description of a raster source: size, data type, and the role of each band."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from rssr.core.windows import PixelBounds


class BandRole(Enum):
    """How a band is upscaled."""

    IMAGE = "image"  # Analyzed, and upscaled by the model.
    CLASS = "class"  # Upsampled by nearest neighbor.
    ALPHA = "alpha"  # As CLASS. Where it is zero, every band is invalid.


@dataclass(frozen=True)
class Band:
    """One band of the output."""

    bidx: int  # The band number in the source, from 1.
    role: BandRole = BandRole.IMAGE
    nodata: float | None = None
    color_interpretation: str = "undefined"
    description: str = ""
    unit: str = ""
    colormap: tuple[int, ...] | None = None  # One channel of a palette.
    zero: float = 0  # The stored value of physical zero, such as 1000 in Sentinel-2 since baseline 04.00.


@dataclass(frozen=True)
class RasterInfo:
    """The properties of a source that the pipeline depends on."""

    extent: PixelBounds
    dtype: np.dtype
    bands: tuple[Band, ...]
    nodata: float | None = None  # The output's single nodata value for all bands.
    shared_mask: bool = False  # A per-dataset mask, which is copied to the output.
    band_masks: bool = False  # Per-band masks, which become nodata in the output.
    bits: int | None = None  # The bit depth (NBITS), if it is less than that of `dtype`.

    def get_band_indexes(self, *roles: BandRole) -> list[int]:
        """Return the zero-based indexes of the bands that have one of `roles`."""
        return [index for index, band in enumerate(self.bands) if band.role in roles]

    def add_alpha_indexes(self, band_indexes: Sequence[int]) -> list[int]:
        """Return `band_indexes`, followed by those of any other alpha bands."""
        return [*band_indexes, *(i for i in self.get_band_indexes(BandRole.ALPHA) if i not in band_indexes)]

    def select_bands(self, band_indexes: Sequence[int]) -> RasterInfo:
        """Return these properties with only the bands at `band_indexes`."""
        return replace(self, bands=tuple(self.bands[index] for index in band_indexes))

    @property
    def bytes_per_pixel(self) -> int:
        """The uncompressed size of one pixel in all bands."""
        return len(self.bands) * self.dtype.itemsize

    @property
    def may_have_nodata(self) -> bool:
        """Whether a mask, an alpha band, a nodata value or NaN can mark pixels as invalid."""
        has_mask = self.shared_mask or self.band_masks or bool(self.get_band_indexes(BandRole.ALPHA))
        return has_mask or self.nodata is not None or self.dtype.kind == "f"

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum value that a pixel can store."""
        minimum, maximum = get_dtype_range(self.dtype)
        return minimum, 2**self.bits - 1 if self.bits else maximum


class MaskedPixels(NamedTuple):
    """The values of all bands in a window, and the source's mask if any (True where valid)."""

    values: np.ndarray
    mask: np.ndarray | None = None  # Shape (1 or bands, rows, columns).

    def crop(self, window: PixelBounds) -> MaskedPixels:
        """Return a view of `window`, which is relative to these pixels."""
        return MaskedPixels(
            self.values[window.slices], None if self.mask is None else self.mask[window.slices]
        )

    @staticmethod
    def stack(chunks: Sequence[MaskedPixels]) -> MaskedPixels:
        """Return `chunks` concatenated along the row axis."""
        masks = [chunk.mask for chunk in chunks if chunk.mask is not None]
        values = np.concatenate([chunk.values for chunk in chunks], axis=1)
        return MaskedPixels(values, np.concatenate(masks, axis=1) if masks else None)


class Source(Protocol):
    """A raster that can be read by windows."""

    @property
    def name(self) -> str:
        """The name to use in messages."""

    @property
    def raster_info(self) -> RasterInfo:
        """The size, data type and bands."""

    @property
    def block_shape(self) -> tuple[int, int]:
        """The (rows, columns) of the blocks that are decoded together."""

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return all bands of `window`, which lies inside `raster_info.extent`."""


@dataclass(frozen=True)
class CroppedSource:
    """The `window` of `source`, as a source whose origin is the window's top left corner."""

    source: Source
    window: PixelBounds

    @property
    def name(self) -> str:
        """The name of `source`."""
        return self.source.name

    @property
    def raster_info(self) -> RasterInfo:
        """The properties of `source`, with the size of `window`."""
        return replace(self.source.raster_info, extent=self.window.relative_to(self.window))

    @property
    def block_shape(self) -> tuple[int, int]:
        """The block shape of `source`."""
        return self.source.block_shape

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return all bands of `window`, which is relative to the crop."""
        return self.source.read(window.translate(self.window.top, self.window.left))


class BandSubsetSource:
    """The bands of `source` at `band_indexes`, followed by any other alpha bands."""

    def __init__(self, source: Source, band_indexes: Sequence[int]) -> None:
        self._source, self._band_indexes = source, source.raster_info.add_alpha_indexes(band_indexes)
        self.name, self.block_shape = source.name, source.block_shape
        self.raster_info = source.raster_info.select_bands(self._band_indexes)

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return the selected bands of `window`."""
        values, mask = self._source.read(window)
        return MaskedPixels(
            values[self._band_indexes], mask if mask is None or len(mask) == 1 else mask[self._band_indexes]
        )


def get_dtype_range(dtype: np.dtype) -> tuple[float, float]:
    """Return the minimum and maximum finite value of `dtype`; for an integer type, as exact integers."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max
