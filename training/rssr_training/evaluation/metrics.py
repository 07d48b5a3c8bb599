"""Image quality metrics.

Each takes `result` and `reference`, of shape (bands, height, width) in 0-255, and the `border_px` to exclude.
The libraries of the `evaluate` extra are imported on first use, so that PSNR needs none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from rssr.core.metrics import compute_spectral_angle_deg
from rssr_training.evaluation.channels import crop_border, get_scored_channels, to_rgb
from rssr_training.evaluation.no_reference import compute_brisque, compute_niqe
from rssr_training.losses import lpips

_MIN_RMSE = 1e-5
_MIN_VIF_SIZE_PX = 41


@dataclass(frozen=True)
class Metric:
    """A metric and its table format. `compute` returns None for an image on which it is undefined."""

    compute: Callable[[np.ndarray, np.ndarray, int], float | None]
    decimals: int
    is_full_reference: bool = True


def compute_rmse(result: np.ndarray, reference: np.ndarray, border_px: int) -> float:
    """Return the root mean square error of the scored channels."""
    error = get_scored_channels(result, border_px) - get_scored_channels(reference, border_px)
    return float(np.sqrt(np.mean(np.square(error))))


def compute_psnr(result: np.ndarray, reference: np.ndarray, border_px: int) -> float:
    """Return the peak signal-to-noise ratio of the scored channels, in dB."""
    return float(20 * np.log10(255 / max(compute_rmse(result, reference, border_px), _MIN_RMSE)))


def compute_sam(result: np.ndarray, reference: np.ndarray, border_px: int) -> float | None:
    """Return the mean spectral angle in degrees, or None for a single band."""
    return compute_spectral_angle_deg(crop_border(result, border_px), crop_border(reference, border_px))


def compute_fine_detail(result: np.ndarray, _reference: np.ndarray, border_px: int) -> float:
    """Return the mean absolute second difference of `result`, along rows and columns."""
    channels = get_scored_channels(result, border_px)
    return float(np.mean([np.abs(np.diff(channels, 2, axis)).mean() for axis in (1, 2)]))


def compute_ssim(result: np.ndarray, reference: np.ndarray, border_px: int) -> float:
    """Return the structural similarity, with the 11x11 Gaussian window of Wang et al."""
    from skimage.metrics import structural_similarity

    images = (get_scored_channels(image, border_px) for image in (result, reference))
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(structural_similarity(*images, data_range=255, channel_axis=0, **window))


def compute_vif(result: np.ndarray, reference: np.ndarray, border_px: int) -> float | None:
    """Return the visual information fidelity in the pixel domain, or None if the image is too small."""
    from torchmetrics.functional.image import visual_information_fidelity

    actual, target = (torch.from_numpy(get_scored_channels(x, border_px))[None] for x in (result, reference))
    if min(target.shape[2:]) < _MIN_VIF_SIZE_PX:
        return None
    return float(visual_information_fidelity(actual, target))


@torch.no_grad()
def compute_lpips(result: np.ndarray, reference: np.ndarray, border_px: int) -> float:
    """Return LPIPS (Zhang et al., 2018), version 0.1 on VGG-16."""
    actual, target = (torch.from_numpy(to_rgb(x, border_px))[None].float() for x in (result, reference))
    return float(lpips.compute_lpips(lpips.load_pretrained_vgg(), actual, target))


METRICS = {
    "psnr": Metric(compute_psnr, 2),
    "rmse": Metric(compute_rmse, 2),
    "ssim": Metric(compute_ssim, 4),
    "vif": Metric(compute_vif, 4),
    "lpips": Metric(compute_lpips, 4),
    "sam": Metric(compute_sam, 3),
    "detail": Metric(compute_fine_detail, 2, is_full_reference=False),
    "brisque": Metric(compute_brisque, 2, is_full_reference=False),
    "niqe": Metric(compute_niqe, 2, is_full_reference=False),
}
