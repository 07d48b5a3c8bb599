"""The linear stage of `rssr.core.fusion` and its regression, batched for the training device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rssr.core.fusion import DERIVATIVE_RIDGE, GUIDE_COUNT, GUIDE_RIDGE, PREDICTOR_COUNT
from rssr.core.fusion_kernels import (
    DOWNSAMPLING_HALO_PX,
    MAX_BLUR,
    UPSAMPLING_HALO_PX,
    get_downsampling_kernel,
    get_upsampling_kernel,
)
from rssr_training.fusion.network import FusionInputs, apply_high_pass, solve_positive_definite

BLUR_STEP = 0.005
OFFSETS = (0.0, -0.5, -0.25, 0.25, 0.5)


class Resampler:
    """The backend's kernels as one pair of matrices per sample, for square images of `size_px`."""

    def __init__(self, ratio: int, size_px: int, device: torch.device) -> None:
        blurs = np.arange(round(MAX_BLUR / BLUR_STEP) + 1) * BLUR_STEP
        self._downsampling, self._upsampling = (
            torch.tensor(
                np.array([[get_kernel(ratio, blur, offset).ravel() for offset in OFFSETS] for blur in blurs]),
                dtype=torch.float32,
                device=device,
            )
            for get_kernel in (get_downsampling_kernel, get_upsampling_kernel)
        )
        coarse, fine = torch.arange(size_px // ratio), torch.arange(size_px)
        taps = torch.arange(-DOWNSAMPLING_HALO_PX * ratio, (DOWNSAMPLING_HALO_PX + 1) * ratio)
        sources = (coarse * ratio + taps[:, None]).clamp(0, size_px - 1)
        self._downsampling_basis = functional.one_hot(sources, size_px).float().to(device)
        taps = torch.arange(-UPSAMPLING_HALO_PX, UPSAMPLING_HALO_PX + 1)
        sources = (fine // ratio + taps[:, None]).clamp(0, len(coarse) - 1)
        phases = functional.one_hot(fine % ratio).T[:, None, :, None]
        self._upsampling_basis = (phases * functional.one_hot(sources)).flatten(0, 1).float().to(device)

    def get_matrices(self, blur: Tensor, offset_index: Tensor) -> tuple[Tensor, Tensor]:
        """Return the downsampling and upsampling matrices, of shape (batch, axis, output, input)."""
        blur_index = (blur.clamp(0, MAX_BLUR) / BLUR_STEP).round().long()[:, None]
        return (
            torch.tensordot(self._downsampling[blur_index, offset_index], self._downsampling_basis, 1),
            torch.tensordot(self._upsampling[blur_index, offset_index], self._upsampling_basis, 1),
        )


def resample(planes: Tensor, matrices: Tensor) -> Tensor:
    """Apply each sample's row and column matrices from `Resampler.get_matrices`."""
    return matrices[:, :1] @ planes @ matrices[:, 1:].mT


def mix_planes(weights: Tensor, planes: Tensor) -> Tensor:
    """Mix each sample's planes by its matrix in `weights`."""
    return (weights @ planes.flatten(2)).unflatten(2, planes.shape[2:])


def apply_binomial_filter(planes: Tensor) -> Tensor:
    """Smooth with the separable kernel (1, 2, 1) / 4."""
    padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)


def compute_gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences along rows and along columns."""
    padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate") / 2
    return padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]


def _get_samples(planes: Tensor) -> Tensor:
    return apply_high_pass(planes)[..., 3:-3, 3:-3].flatten(2)


def compute_deviation(planes: Tensor) -> Tensor:
    """Return the standard deviation of each plane's high-pass, with the axes of `planes`."""
    return (_get_samples(planes).square().mean(2) + 1e-10).sqrt()[..., None, None]


def _compute_whitening(covariance: Tensor) -> Tensor:
    """Return the inverse Cholesky factor, without the synchronization that torch.linalg may need."""
    transform, rows = torch.eye(GUIDE_COUNT, device=covariance.device).expand_as(covariance), []
    covariance = covariance + GUIDE_RIDGE * transform
    for index in range(GUIDE_COUNT):
        pivot = covariance[:, index, index, None, None]
        rows.append(transform[:, index, None] / pivot.sqrt())
        column = covariance[:, :, index, None] / pivot
        transform = transform - column * transform[:, index, None]
        covariance = covariance - column * covariance[:, index, None]
    return torch.cat(rows, 1)


class FusionBatch(NamedTuple):
    """The network's inputs and its expected output."""

    inputs: FusionInputs
    correction: Tensor  # The reference less the linear stage's result, shaped as `inputs.band_detail`
    deviation: Tensor  # (batch, band, 1, 1, 1): the unit of `correction`


def run_linear_stage(
    guides: Tensor,
    coarse: Tensor,
    reference: Tensor,
    matrices: tuple[Tensor, Tensor],
    geometry: Tensor,
    weight_noise: Tensor | float = 0.0,
) -> FusionBatch:
    """Run the backend's linear stage on a batch, with each crop as a scene.

    `geometry` holds the blur and both offsets. `weight_noise` perturbs the regression weights, in
    units of the residual, as a scene's weights differ from those of a crop.
    """
    downsampling, upsampling = matrices
    ratio = guides.shape[-1] // coarse.shape[-1]
    mean, deviation = coarse.mean((2, 3), keepdim=True), compute_deviation(coarse)
    coarse, reference = (coarse - mean) / deviation, (reference - mean) / deviation
    guides = guides - guides.mean((2, 3), keepdim=True)
    guides = guides / compute_deviation(resample(guides, downsampling))
    samples = _get_samples(resample(guides, downsampling))
    count, guide_count = samples.shape[2], (samples.square().mean(2, keepdim=True) > 0.5).sum(1, keepdim=True)
    guides = mix_planes(_compute_whitening(samples @ samples.mT / count), guides)
    predictors = torch.cat([guides, apply_binomial_filter(guides) - guides, *compute_gradients(guides)], 1)
    coarse_predictors = resample(predictors, downsampling)
    samples, targets = _get_samples(coarse_predictors), _get_samples(coarse)
    is_guide = torch.arange(PREDICTOR_COUNT, device=guides.device) < GUIDE_COUNT
    ridge = torch.where(is_guide, GUIDE_RIDGE, DERIVATIVE_RIDGE)
    gram = samples @ samples.mT / count + ridge.diag()
    weights = solve_positive_definite(gram, samples @ targets.mT / count).mT.contiguous()
    residual_deviation = (targets - weights @ samples).square().mean(2, keepdim=True).sqrt()
    weights[:, :, :GUIDE_COUNT] += weight_noise * residual_deviation
    prediction, coarse_prediction = mix_planes(weights, predictors), mix_planes(weights, coarse_predictors)
    guide_coarse = coarse_predictors[:, :GUIDE_COUNT]
    detail = prediction - resample(coarse_prediction, upsampling)

    def unshuffle(planes: Tensor) -> Tensor:
        return functional.pixel_unshuffle(planes[:, :, None], ratio)

    gains, smoothing = weights[:, :, :GUIDE_COUNT], weights[:, :, GUIDE_COUNT : 2 * GUIDE_COUNT]
    conditions = [
        geometry[:, None].expand(-1, coarse.shape[1], -1),
        residual_deviation,
        ((gains * smoothing).sum(2, keepdim=True) / (gains.square().sum(2, keepdim=True) + 0.05)).clamp(
            -1, 1
        ),
        0.5 * (guide_count > 1).expand(-1, coarse.shape[1], 1),
        1 / (coarse.std((2, 3))[..., None] + 1e-3),
    ]
    inputs = FusionInputs(
        unshuffle(guides - resample(guide_coarse, upsampling)),
        guide_coarse,
        unshuffle(detail),
        coarse,
        coarse - coarse_prediction,
        torch.cat(conditions, 2),
    )
    correction = unshuffle(reference - detail - resample(coarse, upsampling))
    return FusionBatch(inputs, correction, deviation[..., None])
