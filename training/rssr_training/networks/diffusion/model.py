"""The diffusion model: a frozen base model's result, refined by a few reverse steps and then corrected."""

from collections.abc import Callable
from typing import NamedTuple, Self, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr.core.diffusion import get_noise_schedule, reverse_step
from rssr.options import SCALES
from rssr_training.data.batches import Batch
from rssr_training.image_ops import channels_last, crop
from rssr_training.losses.pixel import degradation_loss
from rssr_training.networks.base import EncoderOutput, Network, Restoration, encode_scale_one_hot, pad_bands
from rssr_training.networks.diffusion.config import DiffusionConfig
from rssr_training.networks.diffusion.correction import Correction
from rssr_training.networks.diffusion.dam import EMBEDDING_SIZE, Dam
from rssr_training.networks.diffusion.denoiser import Denoiser
from rssr_training.networks.diffusion.global_decoder import WINDOW_PX
from rssr_training.networks.diffusion.guide import Guidance, Guide
from rssr_training.networks.diffusion.local_decoder import LOCAL_HALO_PX
from rssr_training.networks.diffusion.objective import Samples, compute_image_losses
from rssr_training.networks.diffusion.subpixel import multiply_by_band

_CONDITION_SIZE = EMBEDDING_SIZE + len(SCALES)


class Conditioning(NamedTuple):
    """The inputs that all steps and samples have in common."""

    guide: Guide
    condition: Tensor
    scale: int


def _sample_noise(reference: Tensor, generator: torch.Generator) -> Tensor:
    noise = torch.randn(reference.permute(0, 2, 3, 1).shape, generator=generator, device=reference.device)
    return noise.to(reference.dtype).permute(0, 3, 1, 2)


class Diffusion(Network):
    """Refines the result y of `base`, a trained network whose weights are not part of this one's."""

    summary = "The most natural texture; several samples give an uncertainty map"
    base: Network

    def __init__(self, config: DiffusionConfig, base: Network) -> None:
        super().__init__()
        # Not registered as a submodule, which keeps it out of `state_dict`, `parameters` and `train`.
        object.__setattr__(self, "base", base.requires_grad_(False).eval())
        self.config = config
        self.dam = Dam()
        self.guidance = Guidance(config.channels, _CONDITION_SIZE)
        self.denoiser = Denoiser(config.channels, _CONDITION_SIZE, config.lgdf)
        self.correction = Correction(config.channels, _CONDITION_SIZE, config.corrections)

    @override
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Apply `to` and similar conversions to the base network too."""
        self.base._apply(fn, recurse)
        return super()._apply(fn, recurse)

    @property
    @override
    def halo_px(self) -> int:
        """The receptive radius of one step, for a region of whole attention windows."""
        return LOCAL_HALO_PX

    @override
    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        return super().get_muon_parameters() | {self.denoiser.local_decoder.up.weight: 0}  # type: ignore[return-value]

    @override
    def encode(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        return self.dam(patches, scale)

    def build_condition(self, embedding: Tensor, scale: int) -> Tensor:
        """Concatenate `embedding` with the one-hot `scale`, because all scales share the trunk."""
        return torch.cat([embedding * float(self.config.dam), encode_scale_one_hot(embedding, scale)], 1)

    @torch.no_grad()
    def run_base(self, image: Tensor, scale: int) -> Tensor:
        """Return y, the base network's result for `image`, as subpixel channels of four bands."""
        return channels_last(F.pixel_unshuffle(pad_bands(self.base.upscale(image, scale)), scale))

    def build_conditioning(self, image: Tensor, y: Tensor, embedding: Tensor, scale: int) -> Conditioning:
        """Compute the step-independent inputs from `image`, the base result `y` and `embedding`."""
        condition = self.build_condition(embedding, scale)
        return Conditioning(self.guidance(pad_bands(image), y, condition, scale), condition, scale)

    def denoise(
        self, conditioning: Conditioning, state: Tensor, previous: Tensor, noise_level: Tensor
    ) -> Tensor:
        """Estimate the residual from `state` and the `previous` estimate. `noise_level` is (batch, 1)."""
        guide, condition, scale = conditioning
        return self.denoiser(state, previous, guide.features, guide.shares, noise_level, condition, scale)

    def run_reverse_process(
        self, conditioning: Conditioning, noise_levels: Tensor, generator: torch.Generator
    ) -> list[Tensor]:
        """Run Eq. 19 from pure noise.

        Args:
            conditioning: The result of `build_conditioning`.
            noise_levels: η, of shape (batch, steps). A sample starts at its last level of 1.
            generator: The source of the noise.

        Returns:
            Each step's addition to y. The last has passed through the correction network.
        """
        (guide, condition, scale), kappa = conditioning, self.config.kappa
        state, estimates = kappa * _sample_noise(guide.shares, generator), [torch.zeros_like(guide.shares)]
        noise_levels = noise_levels.T[..., None, None, None]
        for step, noise_level in enumerate(noise_levels):
            if step:
                noise = _sample_noise(state, generator)
                state = reverse_step(state, estimates[-1], noise, noise_levels[step - 1], noise_level, kappa)
            previous = estimates[-1] * (noise_level < 1)
            estimates.append(
                self.denoise(conditioning, state, previous, noise_level.flatten(1))
            )  # Eqs. 17-18
        intermediate = (multiply_by_band(estimate, guide.contrast) for estimate in estimates[1:-1])
        return [*intermediate, self.correction(estimates[-1], guide, condition, scale)]

    def sample(self, conditioning: Conditioning, steps: int, generator: torch.Generator) -> Tensor:
        """Return one sample's addition to y, as subpixel channels, after `steps` steps."""
        noise_levels = conditioning.condition.new_tensor(
            [get_noise_schedule(steps, self.config.min_noise_level)] * len(conditioning.condition)
        )
        return self.run_reverse_process(conditioning, noise_levels, generator)[-1]

    @override
    def restore(self, image: Tensor, embedding: Tensor, scale: int) -> Restoration:
        """Return one sample from a fixed seed. The whole image is in `residual`, and `base` is 0."""
        _, band_count, height, width = image.shape
        padding = (0, -width % WINDOW_PX, 0, -height % WINDOW_PX)
        padded, y = (F.pad(tensor, padding, "replicate") for tensor in (image, self.run_base(image, scale)))
        generator = torch.Generator(image.device).manual_seed(0)
        subpixels = y + self.sample(
            self.build_conditioning(padded, y, embedding, scale), self.config.steps, generator
        )
        return Restoration(
            torch.zeros_like(image), subpixels[:, : band_count * scale * scale, :height, :width]
        )

    @override
    def compute_losses(self, batch: Batch, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        """Score two independent samples, on whole attention windows away from each patch's edge."""
        config, scale, (_, band_count, size_px, _) = self.config, batch.scale, batch.low_res.shape
        margin_px = (size_px - (size_px - 1) // WINDOW_PX * WINDOW_PX) // 2
        y, high_res = (
            crop(self.run_base(batch.low_res, scale), margin_px),
            crop(batch.high_res, margin_px * scale),
        )
        embedding, degradation_params = self.encode_images(batch.low_res, scale)
        conditioning = self.build_conditioning(crop(batch.low_res, margin_px), y, embedding, scale)
        target_residual = F.pixel_unshuffle(pad_bands(high_res), scale) - y
        noise_levels = y.new_tensor(self._get_training_schedules(len(y)))

        def to_image(subpixels: Tensor) -> Tensor:
            return F.pixel_shuffle(subpixels[:, : band_count * scale * scale].contiguous(), scale)

        def sample_residuals() -> Tensor:
            return torch.stack(
                list(map(to_image, self.run_reverse_process(conditioning, noise_levels, generator)))
            )

        # The samples are identically distributed, so backpropagating through one halves the cost.
        residuals = torch.stack([sample_residuals(), torch.no_grad()(sample_residuals)()])
        samples = Samples(residuals, to_image(target_residual), high_res, batch.band_scales)
        losses = compute_image_losses(samples, scale, config, generator)
        return losses | {
            "labels": config.label_weight * degradation_loss(degradation_params, batch.degradation_params)
        }

    def _get_training_schedules(self, batch_size: int) -> list[list[float]]:
        """Return each patch's noise levels. Every fifth from the end has fewer steps, as with `--steps`."""
        max_steps = self.config.steps
        step_counts = (
            max_steps if index % 5 else 1 + (index // 5 - 1) % max_steps for index in range(batch_size, 0, -1)
        )
        return [
            [1.0] * (max_steps - steps) + get_noise_schedule(steps, self.config.min_noise_level)
            for steps in step_counts
        ]
