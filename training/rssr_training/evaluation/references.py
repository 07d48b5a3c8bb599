"""Reference (ground truth) images, and their synthetic low-resolution versions."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from rssr.core.resampling import cast_to_dtype
from rssr_training.data.degradation import degrade
from rssr_training.data.presets import DegradationPreset

_REFLECTANCE_PEAK = 10_000


@dataclass(frozen=True)
class ReferenceImage:
    """An image whose values `minimum` and `minimum + peak` map to 0 and 255, for noise levels and metrics."""

    name: str
    pixels: np.ndarray
    minimum: float
    peak: float

    @classmethod
    def from_pixels(cls, name: str, pixels: np.ndarray, peak: float | None = None) -> Self:
        """Create a reference image, with the value range of its data type.

        Args:
            name: The image's name in tables. It also seeds the noise.
            pixels: An array of shape (bands, height, width).
            peak: The value of white, for any type but uint8. The default is 10,000 for uint16, and the
                range of `pixels` for other types.
        """
        if pixels.dtype == np.uint8:
            return cls(name, pixels, 0, 255)
        if peak or pixels.dtype == np.uint16:
            return cls(name, pixels, 0, peak or _REFLECTANCE_PEAK)
        minimum, maximum = float(pixels.min()), float(pixels.max())
        return cls(name, pixels, minimum, maximum - minimum or 1)

    def crop_to_multiple(self, scale: int) -> Self:
        """Return the image cropped so that its height and width are multiples of `scale`."""
        height, width = (size // scale * scale for size in self.pixels.shape[1:])
        return replace(self, pixels=self.pixels[:, :height, :width])

    def to_8bit_range(self, pixels: np.ndarray) -> np.ndarray:
        """Map `pixels` from this image's units to 0-255, as float64 and without clipping."""
        return (pixels.astype(np.float64) - self.minimum) * (255 / self.peak)

    def create_low_res(self, preset: DegradationPreset) -> np.ndarray:
        """Apply `preset`, keeping the data type and units. The noise depends only on the image's name."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        high_res = torch.from_numpy(self.to_8bit_range(self.pixels).astype(np.float32))
        degradation = replace(preset.degradation, quantization_step=0)
        low_res = degrade(high_res, degradation, preset.scale, rng, peak=None).double().numpy()
        return cast_to_dtype(low_res * (self.peak / 255) + self.minimum, self.pixels.dtype)
