"""Random crops and photometric augmentation of high-resolution training targets."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rssr_training.data.dataset import TrainingImage
from rssr_training.data.degradation import apply_jpeg_compression


def sample_crop(
    source: TrainingImage,
    band_count: int,
    size_px: int,
    downscale_probability: float,
    rng: np.random.Generator,
) -> Tensor:
    """Sample a square crop of `source` with random flips and transposition.

    Args:
        source: The image to crop. It is padded symmetrically if it is too small.
        band_count: The number of bands to return. Missing bands are synthesized.
        size_px: The height and width of the result.
        downscale_probability: The probability of downscaling by up to 2, which gives sharper content.
        rng: The random generator.

    Returns:
        Shape (band_count, size_px, size_px), in the 8-bit range.
    """
    source_band_count, rows, columns = source.pixels.shape
    read_px = int(size_px * rng.uniform(1, 2)) if rng.random() < downscale_probability else size_px
    top, left = (int(rng.integers(max(size - read_px, 0) + 1)) for size in (rows, columns))
    band_indexes = _sample_band_indexes(source_band_count, min(band_count, source_band_count), rng)
    crop = source.read_8bit_range(band_indexes, slice(top, top + read_px), slice(left, left + read_px))
    if min(crop.shape[1:]) < read_px:
        crop = np.pad(crop, [(0, 0), *((0, read_px - size) for size in crop.shape[1:])], mode="symmetric")
    image = resize_square(torch.from_numpy(crop), size_px) if read_px > size_px else torch.from_numpy(crop)
    while len(image) < band_count:
        image = torch.cat([image, _synthesize_band(image, rng)])
    image = image.flip([axis for axis in (1, 2) if rng.random() < 0.5])
    return image.transpose(1, 2).contiguous() if rng.random() < 0.5 else image


def _sample_band_indexes(source_band_count: int, band_count: int, rng: np.random.Generator) -> list[int]:
    """Sample a band order: usually the file's order or BGR, and otherwise any permutation."""
    uniform = rng.random()
    if uniform < 0.25 or band_count < 3 or source_band_count > 4:
        return rng.permutation(source_band_count)[:band_count].tolist()
    return ([2, 1, 0, 3] if uniform < 0.4 else [0, 1, 2, 3])[:band_count]


def _synthesize_band(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Return a band that, like near infrared, has the edges of `image` but different contrast."""
    weights = torch.from_numpy(rng.normal(0, 1, len(image))).float()
    weights += rng.uniform(0.4, 1) / len(image) - weights.mean()
    band = torch.tensordot(weights, image, 1)
    return (band - band.mean() + 120).clamp(0, 255)[None]


def resize_square(image: Tensor, size_px: int, mode: str = "bicubic") -> Tensor:
    """Resize `image`, of shape (bands, height, width), to `size_px` with the interpolation `mode`."""
    return F.interpolate(image[None], (size_px, size_px), mode=mode, antialias=mode != "nearest")[0]


_JPEG_GRID_PX = 16


def apply_color_jitter(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random band mix, tone curve and gain to `image`, of shape (bands, height, width) in 0-255.

    This stops the encoder from predicting blur from the color statistics of an acquisition.
    """
    gray, mean = image.mean(0), image.mean()
    mixing = np.exp(rng.normal(0, 0.4)) * (np.eye(len(image)) + rng.normal(0, 0.3, (len(image),) * 2))
    colors = torch.tensordot(torch.from_numpy(mixing).float(), image - gray, 1)
    tone_mapped = gray + (gray - mean).square() * (rng.normal(0, 0.25) / ((gray - mean).abs().max() + 1))
    result = tone_mapped + colors
    low, high = result.min(), result.max()
    gain = min(rng.uniform(0.6, 1.3), 255 / (float(high - low) + 1))
    return (result - low) * gain + rng.random() * (255 - gain * (high - low))


def apply_random_jpeg(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Compress `image` as JPEG with a random quality and block offset.

    This teaches the encoder that chroma subsampling and ringing in a source are not blur.
    """
    top, left = rng.integers(_JPEG_GRID_PX, size=2).tolist()
    shifted = F.pad(image, (left, 0, top, 0), "reflect")
    return apply_jpeg_compression(shifted, int(rng.integers(60, 93)), 255)[:, top:, left:].contiguous()
