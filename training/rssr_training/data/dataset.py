"""Training images in memory, and their mapping to the 8-bit range 0-255."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from rssr_training.data.rasters import read_chips

CHIP_PX = 704  # Rasters of up to 1,024 pixels are read whole.
_TARGET_MEAN, _TARGET_STD = 110.0, 40.0


@dataclass(frozen=True)
class TrainingImage:
    """Pixels in their stored data type, with each band's linear mapping to the 8-bit range."""

    pixels: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray

    @property
    def peak(self) -> float | None:
        """The value at which the source saturates: 255 for uint8, and otherwise None."""
        return 255 if self.pixels.dtype == np.uint8 else None

    def read_8bit_range(self, bands: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        """Return a float32 crop of the band indexes `bands`, mapped to the 8-bit range."""
        crop = self.pixels[:, rows, columns][list(bands)].astype(np.float32)
        if self.peak is None:
            crop = crop * self.gains[list(bands), None, None] + self.offsets[list(bands), None, None]
        return crop


def create_training_image(pixels: np.ndarray) -> TrainingImage:
    """Wrap `pixels`, mapping each band to a mean and standard deviation typical of 8-bit imagery."""
    band_stds = pixels.std(axis=(1, 2), dtype=np.float64)
    gains = _TARGET_STD / np.where(band_stds > 0, band_stds, 1)
    offsets = _TARGET_MEAN - gains * pixels.mean(axis=(1, 2), dtype=np.float64)
    return TrainingImage(pixels, gains.astype(np.float32), offsets.astype(np.float32))


def read_training_images(path: Path) -> list[TrainingImage]:
    """Read the raster or the directory of rasters at `path`."""
    groups = (group for chip in read_chips(path, CHIP_PX) for group in split_replicated_bands(chip.pixels))
    return [create_training_image(group) for group in groups]


def split_replicated_bands(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the bands of `pixels` in groups, each at its native resolution.

    A Sentinel-2 stack repeats each 20 m pixel 2 x 2 times, and those blocks must not become a target.
    """
    for row, column in product(range(2), repeat=2):
        height, width = (
            (size - offset) // 2 for size, offset in zip(pixels.shape[1:], (row, column), strict=True)
        )
        blocks = pixels[:, row : row + 2 * height, column : column + 2 * width].reshape(
            -1, height, 2, width, 2
        )
        is_replicated = (blocks == blocks[:, :, :1, :, :1]).all(axis=(1, 2, 3, 4))
        if is_replicated.any() and np.ptp(pixels[is_replicated], axis=(1, 2)).all():
            return [
                group for group in (pixels[~is_replicated], blocks[is_replicated, :, 0, :, 0]) if len(group)
            ]
    return [pixels]


class WeightedImageDataset:
    """Sets of images, given as (images, sampling weight) pairs."""

    def __init__(self, image_sets: Sequence[tuple[Sequence[TrainingImage], float]]) -> None:
        self.images = [image for images, _ in image_sets for image in images]
        areas = [np.array([image.pixels[0].size for image in images]) ** 0.7 for images, _ in image_sets]
        self._weights = np.concatenate(
            [area / area.sum() * weight for area, (_, weight) in zip(areas, image_sets, strict=True)]
        )
        self._band_counts = np.array([len(image.pixels) for image in self.images])
        self._sizes_px = np.array([min(image.pixels.shape[1:]) for image in self.images])

    def sample(self, band_count: int, size_px: int, rng: np.random.Generator) -> TrainingImage:
        """Sample an image, preferring those with at least `band_count` bands and `size_px` pixels a side."""
        weights = (
            self._weights
            * np.where(self._band_counts < band_count, 0.2, 1)
            * np.where(self._sizes_px < size_px, 0.3, 1)
        )
        return self.images[rng.choice(len(weights), p=weights / weights.sum())]
