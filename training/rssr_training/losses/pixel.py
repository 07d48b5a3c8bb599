"""Pixel losses, and the encoder's regression loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rssr.core.resampling import CUBIC_HALO_PX
from rssr_training.data.batches import Batch
from rssr_training.image_ops import crop, upsample_bicubic

# Pixels this close to a patch's edge depend on padding, which tiled inference never uses.
BORDER_PX = 3
# Errors below this many gray levels have little weight, so that flat patches do not dominate.
_ERROR_FLOOR = 0.5
_PARAM_WEIGHTS = (1.0, 1.0, 1.0, 0.1, 0.1)
_SMOOTH_WEIGHT = 1.0


def compute_subpixel_error(base: Tensor, residual: Tensor, target: Tensor) -> Tensor:
    """Return the error of a restored batch, without a border of BORDER_PX low-resolution pixels.

    Args:
        base: The low-resolution image whose bicubic upsampling is the first term of the result.
        residual: The second term, as subpixel channels.
        target: The high-resolution ground truth.

    Returns:
        Shape (batch, bands, scale, scale, height, width), in normalized units.
    """
    scale = target.shape[-1] // base.shape[-1]
    upsampled = upsample_bicubic(crop(base, BORDER_PX - CUBIC_HALO_PX), scale)
    base_error = (
        upsampled.sub_(crop(target, BORDER_PX * scale)).unflatten(3, (-1, scale)).unflatten(2, (-1, scale))
    )
    return crop(residual, BORDER_PX).unflatten(1, (-1, scale, scale)) + base_error.permute(0, 1, 3, 5, 2, 4)


def compute_log_rmse(error: Tensor, band_scales: Tensor) -> Tensor:
    """Return the log RMSE of each patch in gray levels, which is linear in its PSNR."""
    squares = torch.linalg.vector_norm(error.flatten(2), dim=2).square() / error[0, 0].numel()
    return 0.5 * ((squares * band_scales.flatten(1).square()).mean(1) + _ERROR_FLOOR**2).log()


def compute_pixel_losses(
    base: Tensor, residual: Tensor, batch: Batch, harm_weight: float
) -> dict[str, Tensor]:
    """Return the mean log RMSE of a restored `batch` and, times `harm_weight`, its excess over bicubic's.

    The second loss makes a network cautious where the degradation is ambiguous.
    """
    log_rmse = compute_log_rmse(compute_subpixel_error(base, residual, batch.high_res), batch.band_scales)
    losses = {"pixels": log_rmse.mean()}
    if harm_weight:
        bicubic_error = upsample_bicubic(crop(batch.low_res, BORDER_PX - CUBIC_HALO_PX), batch.scale) - crop(
            batch.high_res, BORDER_PX * batch.scale
        )
        losses["harm"] = (
            harm_weight * F.relu(log_rmse - compute_log_rmse(bicubic_error, batch.band_scales)).mean()
        )
    return losses


def l1_loss(error: Tensor, band_scales: Tensor) -> Tensor:
    """Return the mean absolute `error`, converted to gray levels by `band_scales`."""
    return (error.abs().flatten(2).mean(2) * band_scales.flatten(1)).mean()


def degradation_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the loss of `predicted` degradation parameters. The last one, `smooth`, is a logit."""
    errors = F.smooth_l1_loss(predicted[:, :-1].float(), target[:, :-1], reduction="none", beta=0.05)
    smooth_loss = F.binary_cross_entropy_with_logits(predicted[:, -1].float(), target[:, -1])
    return (errors * errors.new_tensor(_PARAM_WEIGHTS)).sum(1).mean() + _SMOOTH_WEIGHT * smooth_loss
