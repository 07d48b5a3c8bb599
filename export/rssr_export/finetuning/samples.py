"""Fine-tuning samples, and their split into training and validation sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rssr.core.sampling import subsample_evenly
from rssr.core.scene import split_bands_evenly
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr_training.data.rasters import MIN_SIZE_PX

_VALIDATION_FRACTION = 1 / 4
_MIN_COUNT_TO_SPLIT_BY_SAMPLE = 8


@dataclass(frozen=True)
class Sample:
    """A high-resolution image and, for a pair, the low-resolution image of the same area.

    Both have the shape (bands, height, width).
    """

    high_res: np.ndarray
    low_res: np.ndarray | None = None

    @property
    def sensor_pixels(self) -> np.ndarray:
        """The image from the sensor that the model is adapted to: `low_res` of a pair, or else `high_res`."""
        return self.high_res if self.low_res is None else self.low_res

    @property
    def scale(self) -> int:
        """The size ratio of a pair, or else 1."""
        return self.high_res.shape[1] // self.sensor_pixels.shape[1]

    @property
    def extent(self) -> PixelBounds:
        """The bounds of `sensor_pixels`."""
        return PixelBounds(0, 0, *self.sensor_pixels.shape[1:])

    def crop(self, bounds: PixelBounds) -> Sample:
        """Crop both images to `bounds`, which are in the coordinates of `sensor_pixels`."""
        low_res = None if self.low_res is None else self.low_res[bounds.slices]
        return Sample(self.high_res[bounds.scale(self.scale).slices], low_res)

    def split_bands(self, bands_per_pass: int) -> list[Sample]:
        """Return one sample for each group of bands that the backend restores together."""
        groups = (slice(x.start, x.stop) for x in split_bands_evenly(len(self.high_res), bands_per_pass))
        return [Sample(self.high_res[x], None if self.low_res is None else self.low_res[x]) for x in groups]


def split_train_validation(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Hold out a quarter of `samples`: whole samples if there are many, or else a strip of each.

    Returns:
        The training samples and the validation samples.

    Raises:
        RssrError: Every sample is too small to split.
    """
    if len(samples) >= _MIN_COUNT_TO_SPLIT_BY_SAMPLE:
        indexes = subsample_evenly(list(range(1, len(samples))), int(len(samples) * _VALIDATION_FRACTION))
        return [x for index, x in enumerate(samples) if index not in indexes], [samples[i] for i in indexes]
    train_samples, validation_samples = [], []
    for sample in samples:
        extent = sample.extent
        length_px = max(extent.height, extent.width)
        split_px = length_px - max(int(length_px * _VALIDATION_FRACTION), MIN_SIZE_PX)
        if split_px < MIN_SIZE_PX:
            train_samples.append(sample)
        elif extent.height >= extent.width:
            train_samples.append(sample.crop(extent._replace(bottom=split_px)))
            validation_samples.append(sample.crop(extent._replace(top=split_px)))
        else:
            train_samples.append(sample.crop(extent._replace(right=split_px)))
            validation_samples.append(sample.crop(extent._replace(left=split_px)))
    if not validation_samples:
        raise RssrError(
            f"There is too little imagery for a validation set. Give a raster of {2 * MIN_SIZE_PX} pixels or "
            f"more without nodata, or {_MIN_COUNT_TO_SPLIT_BY_SAMPLE} smaller ones."
        )
    return train_samples, validation_samples
