"""The paper's GDRNet: the D-Encoder, a convolution, the DCSMs and a pixel-shuffle head for each scale."""

import math
from typing import override

import torch
from torch import Tensor, nn

from rssr.options import SCALES
from rssr_training.data.batches import DEGRADATION_PARAM_NAMES, Batch
from rssr_training.losses.pixel import compute_pixel_losses, compute_subpixel_error, degradation_loss, l1_loss
from rssr_training.networks.base import (
    BANDS_PER_PASS,
    EncoderOutput,
    Network,
    Restoration,
    denormalize_degradation_params,
    encode_scale_one_hot,
    pad_bands,
)
from rssr_training.networks.frontend import FRONTEND_BOUNDS, FRONTEND_CHANNELS, FRONTEND_HALO_PX, Frontend
from rssr_training.networks.gdrnet.config import GdrnetConfig
from rssr_training.networks.gdrnet.dcsm import BLOCK_HALO_PX, Dcsms, init_kernels
from rssr_training.networks.gdrnet.encoder import DE_R_SIZE, DEncoder
from rssr_training.networks.gdrnet.moco import MomentumContrast
from rssr_training.networks.layers import (
    HIDDEN_BOUNDS,
    OUTPUT_BOUNDS,
    Bounds,
    ConvWeights,
    PerSampleOps,
    compute_residual,
)

_UNBOUNDED, _RELU = Bounds(-math.inf, math.inf), Bounds(0, math.inf)


class StaticConv(nn.Module):
    """Weights that are the same for every sample. `gain` scales them, and so their learning rate."""

    def __init__(
        self, out_channels: int, in_channels: int, kernel_size: int, init_gain: float = 1, gain: float = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.gain = kernel_size, gain
        self.weight = init_kernels(out_channels, kernel_size**2, in_channels, gain=init_gain)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, batch_size: int, out_channels: int | None = None) -> ConvWeights:
        """Return the first `out_channels` filters (default: all), repeated for `batch_size` samples."""
        kernels, biases = (self.gain * parameter[:out_channels] for parameter in (self.weight, self.bias))
        kernels = kernels.unflatten(1, (self.kernel_size, self.kernel_size))
        return ConvWeights(kernels.expand(batch_size, -1, -1, -1, -1), biases.expand(batch_size, -1))


def build_conditioning_mlp(embedding_size: int) -> nn.Sequential:
    """Build the MLP from an embedding and a one-hot scale to the input of the D-Decoders."""
    return nn.Sequential(
        nn.Linear(embedding_size + len(SCALES), 128), nn.SiLU(), nn.Linear(128, DE_R_SIZE), nn.SiLU()
    )


class GdrnetBase(Network):
    """The D-Encoder, the DCSM trunk and the losses of both variants. An embedding starts with the De-R.

    Checkpoints store the optimizer's state by parameter index, so the order in which modules are created
    must not change.
    """

    summary = "The most faithful result"
    coder: nn.Sequential

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = DEncoder(config)
        self.contrast = MomentumContrast(self.encoder, config)
        self.read_out = nn.Linear(DE_R_SIZE, len(DEGRADATION_PARAM_NAMES))

    def _add_trunk(self, in_channels: int, kernel_size: int) -> None:
        """Create the first convolution, the DCSMs and a pixel-shuffle head for each scale."""
        channels = self.config.channels
        self.first = StaticConv(channels, in_channels, kernel_size)
        self.blocks = Dcsms(self.config)
        self.heads = nn.ModuleDict(
            {
                f"x{s}": StaticConv(BANDS_PER_PASS * s * s, channels, 3, init_gain=0.05, gain=0.2)
                for s in SCALES
            }
        )

    def _run_trunk(self, features: Tensor, conditioning: Tensor, ops: PerSampleOps) -> Tensor:
        return self.blocks(ops.convolve(features, self.first(ops.batch_size)), conditioning, ops)

    def compute_conditioning(self, embedding: Tensor, scale: int) -> Tensor:
        """Return the D-Decoders' input. It includes `scale`, because all scales share the trunk."""
        with torch.autocast(embedding.device.type, enabled=False):
            return self.coder(torch.cat([embedding, encode_scale_one_hot(embedding, scale)], 1))

    @override
    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        layers = (*self.encoder.prior.layers, *self.encoder.layers, self.first, *self.heads.values())
        stacked = [*(stage.weight for stage in self.blocks.stages), self.blocks.last, self.blocks.merge]
        return {layer.weight: 0 for layer in layers} | dict.fromkeys(stacked, 1)  # type: ignore[arg-type]

    @override
    def get_training_phase(self, progress: float) -> bool:
        """Return whether the D-Encoder's pretraining has ended at `progress`."""
        return progress >= self.config.pretraining_fraction

    @override
    def compute_losses(self, batch: Batch, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        config, batch_size = self.config, len(batch.low_res)
        encoded = self.encode_images(batch.encoder_input, batch.scale)
        losses = self._compute_label_losses(encoded, batch.encoder_target)
        embedding = encoded.embedding[:batch_size]
        if config.contrastive_weight:
            losses["distort"] = config.contrastive_weight * self._compute_contrastive_loss(
                embedding[:, :DE_R_SIZE], batch
            )
        if not self.get_training_phase(progress):
            return losses
        restoration = self.restore(batch.low_res, embedding, batch.scale)
        if config.log_loss:
            return losses | compute_pixel_losses(*restoration, batch, config.harm_weight)
        return losses | {
            "pixels": l1_loss(compute_subpixel_error(*restoration, batch.high_res), batch.band_scales)
        }

    def _compute_label_losses(self, encoded: EncoderOutput, target: Tensor) -> dict[str, Tensor]:
        return {"labels": self.config.label_weight * degradation_loss(encoded.degradation_params, target)}

    def _predict_degradation_params(self, de_r: Tensor) -> Tensor:
        with torch.autocast(de_r.device.type, enabled=False):
            return denormalize_degradation_params(
                self.read_out(de_r if self.config.supervised else de_r.detach())
            )

    def _compute_contrastive_loss(self, de_r: Tensor, batch: Batch) -> Tensor:
        """Contrast with `batch.positive`, or without positives the two halves of each patch."""
        if batch.positive.numel():
            return self.contrast(self.encoder, de_r, pad_bands(batch.positive)[:, None])
        upper, lower = pad_bands(batch.low_res)[:, None].chunk(2, -2)
        return self.contrast(self.encoder, self.encoder(upper), lower)


class Gdrnet(GdrnetBase):
    """The paper's network, with an optional frontend. Its embedding is the De-R."""

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__(config)
        self.coder = build_conditioning_mlp(DE_R_SIZE)
        self.front = Frontend(DE_R_SIZE) if config.frontend else None
        self._add_trunk(FRONTEND_CHANNELS if config.frontend else BANDS_PER_PASS, kernel_size=3)

    @property
    @override
    def halo_px(self) -> int:
        return self.config.frontend * FRONTEND_HALO_PX + 2 + self.config.blocks * BLOCK_HALO_PX

    @override
    def encode(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        de_r = self.encoder(patches)
        return EncoderOutput(de_r, self._predict_degradation_params(de_r))

    @override
    def restore(self, image: Tensor, embedding: Tensor, scale: int) -> Restoration:
        conditioning = self.compute_conditioning(embedding, scale)
        if self.front:
            base, contrast, features = self.front(image, conditioning)
            input_bounds, hidden_bounds, output_bounds = FRONTEND_BOUNDS, HIDDEN_BOUNDS, OUTPUT_BOUNDS
        else:
            base, contrast, features = image, None, pad_bands(image)
            input_bounds, hidden_bounds, output_bounds = _UNBOUNDED, _RELU, _UNBOUNDED
        ops = PerSampleOps(len(image), hidden_bounds, self.training)
        features = self._run_trunk(ops.pack(features, input_bounds), conditioning, ops)
        head = self.heads[f"x{scale}"](len(image), image.shape[1] * scale * scale)
        subpixels = ops.unpack(ops.convolve(features, head, output_bounds))
        return Restoration(base, compute_residual(subpixels, contrast, scale))
