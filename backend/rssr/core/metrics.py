"""Image quality metrics."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


def compute_spectral_angle_deg(prediction: np.ndarray, reference: np.ndarray) -> float | None:
    """Return the mean spectral angle between two (bands, ...) arrays.

    Args:
        prediction: The image to score.
        reference: The ground truth.

    Returns:
        The angle in degrees over all nonzero pixels, or None if there is no such pixel or only one band.
    """
    first, second = (image.reshape(len(image), -1).astype(np.float64) for image in (prediction, reference))
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    is_nonzero = norms > 0
    if len(reference) < 2 or not is_nonzero.any():
        return None
    cosines = (first * second).sum(axis=0)[is_nonzero] / norms[is_nonzero]
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())


def compute_gain_db(errors: Iterable[float], baseline_errors: Iterable[float]) -> float:
    """Return the mean PSNR gain over a baseline, such as bicubic. Each channel's gain is at most 60 dB.

    Args:
        errors: The squared error of each channel.
        baseline_errors: The baseline's, over the same pixels. Channels in which it is 0 are ignored.
    """
    pairs = zip(errors, baseline_errors)
    ratios = [baseline / max(error, baseline * 1e-6) for error, baseline in pairs if baseline]
    return float(np.mean(10 * np.log10(ratios))) if ratios else 0.0
