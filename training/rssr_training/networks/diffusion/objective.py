"""The losses: L1, perceptual, and static regularization guidance (Eqs. 28-31). Sums are taken as means."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rssr_training.image_ops import crop
from rssr_training.losses.lpips import perceptual_loss
from rssr_training.networks.diffusion.config import DiffusionConfig

# High-resolution pixels this close to the edge depend on padding, which tiled inference never uses.
_BORDER_PX = 4
# In gray levels, so that flat patches do not dominate.
_ERROR_FLOOR, _SPREAD_FLOOR = 1.0, 0.1
# The total weight of the intermediate steps, relative to the last step.
_INTERMEDIATE_STEP_WEIGHT = 0.5
_ENSEMBLE_SIZE = 8


class Samples(NamedTuple):
    """Two samples and their targets, in normalized units. `band_scales` is in gray levels per unit."""

    residuals: Tensor  # each step's addition to y, as (2, steps, batch, bands, height, width)
    target_residual: Tensor  # the target minus y
    high_res: Tensor
    band_scales: Tensor


def energy_score(errors: Tensor, diversity: float) -> Tensor:
    """Return the L1 error of two samples, stacked in `errors`, minus a reward for their difference.

    L1 alone trains a network to ignore its noise. The energy score is minimal when each pixel's samples
    follow the central `diversity` of the true distribution, so their spread measures the uncertainty.
    """
    first, second = errors
    return errors.abs().mean() - diversity / 2 * (first - second).abs().mean()


def estimate_error_of_mean(errors: Tensor, sample_count: int) -> Tensor:
    """Estimate the squared error of the mean of `sample_count` samples from the two in `errors`.

    It penalizes bias in full and variance only slightly, so synthesized detail comes to depend on the noise.
    """
    first, second = errors
    return first * second + (first - second).square() / (2 * sample_count)


def spread_error_correlation(errors: Tensor) -> Tensor:
    """Return the mean correlation, within a patch, between two samples' difference and their mean's error.

    The perceptual loss alone puts variance in smooth regions, although errors are largest at edges. Square
    roots stop a few strong edges from dominating. Only the difference gets a gradient.
    """
    first, second = errors
    spread = F.avg_pool2d((first - second).abs().mean(1), 3, 1)
    mean_error = crop(((first + second) / 2).detach().abs().mean(1), 1)
    roots = ((values.flatten(1) + _SPREAD_FLOOR).sqrt() for values in (spread, mean_error))
    spread, mean_error = (root - root.mean(1, keepdim=True) for root in roots)
    return F.cosine_similarity(spread, mean_error, eps=1.0).mean()


def get_cosine_weight(step: int, step_count: int) -> float:
    """Return ω_t of Eq. 29, which is 1 at `step` 0, the noisiest."""
    return math.cos(math.pi * step / (2 * step_count))


def total_variation_loss(image: Tensor) -> Tensor:
    """Return Eq. 30 for `image`."""
    return image.diff(dim=-1).abs().mean() + image.diff(dim=-2).abs().mean()


def gradient_consistency_loss(error: Tensor) -> Tensor:
    """Return Eq. 31 from `error`, since the Sobel operator is linear. A unit slope gives 1."""
    gradient_x, gradient_y = error[..., 2:] - error[..., :-2], error[..., 2:, :] - error[..., :-2, :]
    sobel_x = torch.add(gradient_x[..., 2:, :] + gradient_x[..., :-2, :], gradient_x[..., 1:-1, :], alpha=2)
    sobel_y = torch.add(gradient_y[..., 2:] + gradient_y[..., :-2], gradient_y[..., 1:-1], alpha=2)
    return (sobel_x.abs().mean() + sobel_y.abs().mean()) / 8


def checkerboard_loss(residuals: Tensor, scale: int) -> Tensor:
    """Return the magnitude of the component of `residuals` with a period of `scale` pixels.

    The perceptual loss rewards any fine contrast, and a checkerboard is the easiest to produce.
    """
    height, width = (size // scale * scale for size in residuals.shape[-2:])
    return F.pixel_unshuffle(residuals[..., :height, :width], scale).mean((-2, -1)).abs().mean()


def compute_image_losses(
    samples: Samples, scale: int, config: DiffusionConfig, generator: torch.Generator
) -> dict[str, Tensor]:
    """Return the weighted terms of Eq. 28 by name.

    Pixel terms are relative to the base model's error, so that all degradations have equal weight.
    """
    residuals, target_residual, high_res = (crop(image, _BORDER_PX) for image in samples[:3])
    errors, step_count = residuals - target_residual, residuals.shape[1]
    weight = samples.band_scales / (
        (target_residual.abs() * samples.band_scales).mean((1, 2, 3), keepdim=True) + _ERROR_FLOOR
    )

    def weight_by_step(values: list[float]) -> Tensor:
        return weight * weight.new_tensor(values).reshape(step_count, 1, 1, 1, 1)

    weighted_errors = errors * weight_by_step(
        [step_count * _INTERMEDIATE_STEP_WEIGHT / max(step_count - 1, 1)] * (step_count - 1) + [step_count]
    )
    # The block term penalizes samples that disagree on low frequencies, which the input determines.
    blocks = F.avg_pool2d(weighted_errors.flatten(1, 3), scale)
    losses = {"l1": energy_score(weighted_errors, config.diversity) + energy_score(blocks, config.diversity)}
    final_errors = errors[:, -1] * samples.band_scales
    sample_mse, base_mse = (
        squares.mean((1, 2, 3)).clamp(min=0) + _ERROR_FLOOR**2
        for squares in (
            estimate_error_of_mean(final_errors, _ENSEMBLE_SIZE),
            (target_residual * samples.band_scales).square(),
        )
    )
    losses["mean"] = config.mean_weight * (sample_mse / base_mse).log().mean()
    losses["spread"] = config.spread_error_weight * (1 - spread_error_correlation(final_errors))
    losses["lattice"] = config.checkerboard_weight * checkerboard_loss(
        residuals[:, -1].mean(0) * weight, scale
    )
    if config.srg:
        omega = weight_by_step([get_cosine_weight(step, step_count) for step in range(step_count)])
        losses["tv"] = config.tv_weight * total_variation_loss((errors[0] + high_res) * omega)
        losses["gradient"] = config.gradient_weight * gradient_consistency_loss(errors.mean(0) * omega)
    if config.perceptual_weight:
        target = high_res * samples.band_scales
        result, target = _crop_randomly(torch.stack([target + final_errors[0], target]), generator)
        losses["perceptual"] = config.perceptual_weight * perceptual_loss(result, target)
    return losses


def _crop_randomly(images: Tensor, generator: torch.Generator) -> Tensor:
    """Crop `images` at a random offset, so that no pattern can align with the VGG's pooling grid."""
    for axis in (-2, -1):
        first = torch.randint(2 * _BORDER_PX + 1, (), generator=generator, device=images.device)
        offsets = torch.arange(images.shape[axis] - 2 * _BORDER_PX, device=images.device)
        images = images.index_select(axis, first + offsets)
    return images
