"""The channels of an image that the metrics are computed on."""

import numpy as np

LUMA_WEIGHTS = np.array([65.738, 129.057, 25.064]) / 256


def crop_border(image: np.ndarray, border_px: int) -> np.ndarray:
    """Return `image`, of shape (bands, height, width), without `border_px` pixels on each side."""
    return image[:, border_px:-border_px, border_px:-border_px]


def to_rgb(image: np.ndarray, border_px: int) -> np.ndarray:
    """Return the first three bands, or the first band three times, cropped and clipped to 0-255."""
    return crop_border(image, border_px)[[0, 1, 2] if len(image) >= 3 else [0, 0, 0]].clip(0, 255)


def get_scored_channels(image: np.ndarray, border_px: int) -> np.ndarray:
    """Return the cropped luma of a three-band `image`, or all cropped bands of any other, as float64."""
    bands = crop_border(image, border_px).astype(np.float64)
    return np.tensordot(LUMA_WEIGHTS, bands, 1)[None] if len(bands) == 3 else bands
