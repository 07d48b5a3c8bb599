"""The `fast` network: a plain stack of convolutions whose weights depend on the degradation.

The embedding selects a linear deblurring filter, and mixes each layer's kernel from a basis. Both are
constant for a scene, so the conditioning has no per-pixel cost.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr.options import SCALES
from rssr_training.data.batches import DEGRADATION_PARAM_NAMES, Batch
from rssr_training.losses.pixel import compute_pixel_losses, degradation_loss
from rssr_training.networks.base import (
    BANDS_PER_PASS,
    EncoderOutput,
    Network,
    Restoration,
    denormalize_degradation_params,
    encode_scale_one_hot,
)
from rssr_training.networks.frontend import (
    FRONTEND_BOUNDS,
    FRONTEND_CHANNELS,
    FRONTEND_HALO_PX,
    Frontend,
    FrontendOutput,
)
from rssr_training.networks.layers import (
    HIDDEN_BOUNDS,
    OUTPUT_BOUNDS,
    ConvWeights,
    PerSampleOps,
    compute_residual,
)
from rssr_training.networks.sharpening import SharpeningEstimator
from rssr_training.networks.spectrum import Spectrum

_LATENT_SIZE = 10
EMBEDDING_SIZE = len(DEGRADATION_PARAM_NAMES) + _LATENT_SIZE + BANDS_PER_PASS
_CONDITIONING_SIZE = 64


@dataclass(frozen=True)
class FastConfig:
    """The `network.` keys of a `fast` recipe.

    Attributes:
        channels: The width of the hidden layers.
        layers: The number of layers between the first convolution and the head.
        kernels: The size of each layer's kernel basis.
        sharpening_examples: The number of examples for the encoder's `SharpeningEstimator`; 0 omits it.
        label_weight: The weight of the degradation parameters' loss.
        harm_weight: The weight of the loss for patches whose error exceeds that of bicubic.
    """

    channels: int = 32
    layers: int = 9
    kernels: int = 8
    sharpening_examples: int = 40_000
    label_weight: float = 0.6
    harm_weight: float = 1.5


class Encoder(nn.Module):
    """Predicts degradation parameters and latents from power spectra and pooled edge features."""

    def __init__(self, detects_sharpening: bool) -> None:
        super().__init__()
        self.spectrum = Spectrum()
        shapes = [(2 * BANDS_PER_PASS, 32, 4, 2), (32, 32, 3, 1), (32, 64, 3, 2)]
        self.edges = nn.ModuleList(nn.Conv2d(*shape, bias=False) for shape in shapes)
        features = self.spectrum.feature_count + sum(shape[1] for shape in shapes) + 1
        self.hidden = nn.ModuleList([nn.Linear(features, 192), nn.Linear(192, 192), nn.Linear(192, 192)])
        self.head = nn.Linear(192, len(DEGRADATION_PARAM_NAMES) + _LATENT_SIZE)
        self.sharpening = (
            SharpeningEstimator(self.spectrum.feature_count, 192) if detects_sharpening else None
        )

    def forward(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        """Encode `patches`, as described in `Network.encode`."""
        spectrum = self.spectrum(patches)
        images = patches.flatten(0, 1)
        gradients = torch.cat(
            [images[..., 1:, 1:] - images[..., 1:, :-1], images[..., 1:, 1:] - images[..., :-1, 1:]], 1
        )

        def compute_power(features: Tensor) -> Tensor:
            return features.square().mean((2, 3)).float().reshape(len(patches), -1, features.shape[1]).mean(1)

        input_power = compute_power(gradients).mean(1, keepdim=True) + 1e-9
        features, pooled = gradients.contiguous(memory_format=torch.channels_last), []
        for layer in self.edges:
            features = F.relu(layer(features))
            pooled.append((compute_power(features) / input_power + 1e-3).log() / 2 + 1)
        with torch.autocast(patches.device.type, enabled=False):
            statistics = torch.cat([spectrum, *pooled, (scale - 3).expand_as(input_power)], 1)
            hidden = self.hidden[0](statistics)
            if self.sharpening:
                hidden = hidden + self.sharpening(self.sharpening.compute_features(patches, spectrum, scale))
            hidden = F.silu(hidden)
            for layer in self.hidden[1:]:
                hidden = hidden + F.silu(layer(hidden))
            output = self.head(hidden)
        degradation_params = denormalize_degradation_params(output[:, : len(DEGRADATION_PARAM_NAMES)])
        return EncoderOutput(
            torch.cat([output, spectrum[:, -BANDS_PER_PASS - 1 : -1]], 1), degradation_params
        )


class MixedKernels(nn.Module):
    """Weights of 3x3 layers. Each filter is a mixture of basis kernels, predicted from the conditioning."""

    skip: Tensor

    def __init__(
        self,
        layer_count: int,
        out_channels: int,
        in_channels: int,
        kernel_count: int,
        gain: float,
        skip: bool = False,
    ) -> None:
        super().__init__()
        weight = (
            torch.randn(layer_count, kernel_count, out_channels, 3, 3, in_channels)
            * gain
            / math.sqrt(9 * in_channels)
        )
        self.weight = nn.Parameter(weight)
        self.shares = nn.Linear(_CONDITIONING_SIZE, layer_count * out_channels * (kernel_count + 1))
        # A skip connection folded into the kernels costs nothing.
        self.register_buffer("skip", torch.eye(out_channels, in_channels) * skip, persistent=False)

    def forward(self, conditioning: Tensor) -> list[ConvWeights]:
        """Return each layer's weights for each row of `conditioning`."""
        layer_count, kernel_count, out_channels, _, _, in_channels = self.weight.shape
        coefficients = (
            self.shares(conditioning)
            .float()
            .reshape(len(conditioning), layer_count * out_channels, kernel_count + 1)
            .transpose(0, 1)
        )
        biases = 0.2 * coefficients[..., 0].reshape(layer_count, out_channels, -1).transpose(1, 2)
        coefficients = 0.3 * coefficients[..., 1:].tanh() + 0.5 * conditioning.new_tensor(
            [1] + [0] * (kernel_count - 1)
        )
        skip = F.pad(self.skip[:, None, None], (0, 0, 1, 1, 1, 1)).expand(layer_count, 1, -1, -1, -1, -1)
        basis = (
            torch.cat([self.weight, skip], 1)
            .transpose(1, 2)
            .reshape(layer_count * out_channels, kernel_count + 1, -1)
        )
        mixed = (F.pad(coefficients, (0, 1), value=1.0) @ basis).reshape(
            layer_count, out_channels, -1, 3, 3, in_channels
        )
        return list(map(ConvWeights, mixed.transpose(1, 2).contiguous(), biases, strict=True))


class Fast(Network):
    """The encoder, the frontend, a convolution stack and a pixel-shuffle head for each scale."""

    summary = "Fast enough for whole scenes on a laptop"

    def __init__(self, config: FastConfig) -> None:
        super().__init__()
        self.config = config
        channels, kernels = config.channels, config.kernels
        self.encoder = Encoder(config.sharpening_examples > 0)
        self.coder = nn.Sequential(
            nn.Linear(EMBEDDING_SIZE + len(SCALES), _CONDITIONING_SIZE),
            nn.SiLU(),
            nn.Linear(_CONDITIONING_SIZE, _CONDITIONING_SIZE),
            nn.SiLU(),
        )
        self.front = Frontend(_CONDITIONING_SIZE)
        self.first = MixedKernels(1, channels, FRONTEND_CHANNELS, kernels, gain=2)
        self.trunk = MixedKernels(config.layers, channels, channels, kernels, gain=0.5, skip=True)
        self.heads = nn.ModuleDict(
            {f"x{s}": MixedKernels(1, BANDS_PER_PASS * s * s, channels, kernels, gain=0.05) for s in SCALES}
        )

    @property
    @override
    def halo_px(self) -> int:
        return FRONTEND_HALO_PX + self.config.layers + 2

    @override
    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        layers = [*self.encoder.edges, *self.encoder.hidden]
        layers += [self.encoder.sharpening.output] if self.encoder.sharpening else []
        mixed = [self.first, self.trunk, *self.heads.values()]
        return {layer.weight: 0 for layer in layers} | {layer.weight: 2 for layer in mixed}  # type: ignore[return-value]

    @override
    def encode(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        return self.encoder(patches, scale)

    def fold(self, image: Tensor, embedding: Tensor, scale: int) -> tuple[FrontendOutput, list[ConvWeights]]:
        """Return the frontend's output for `image`, and the weights of each layer, including the head."""
        with torch.autocast(image.device.type, enabled=False):
            conditioning = self.coder(torch.cat([embedding, encode_scale_one_hot(embedding, scale)], 1))
        frontend_output = self.front(image, conditioning)
        (head,) = self.heads[f"x{scale}"](conditioning)
        out_channels = image.shape[1] * scale * scale
        head = ConvWeights(0.25 * head.kernels[:, :out_channels], 0.05 * head.biases[:, :out_channels])
        return frontend_output, [*self.first(conditioning), *self.trunk(conditioning), head]

    @override
    def restore(self, image: Tensor, embedding: Tensor, scale: int) -> Restoration:
        (deblurred, contrast, features), (*body, head) = self.fold(image, embedding, scale)
        ops = PerSampleOps(len(image), HIDDEN_BOUNDS, self.training)
        features = reduce(ops.convolve, body, ops.pack(features, FRONTEND_BOUNDS))
        subpixels = ops.unpack(ops.convolve(features, head, OUTPUT_BOUNDS))
        return Restoration(deblurred, compute_residual(subpixels, contrast, scale))

    @override
    def compute_losses(self, batch: Batch, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        embeddings, predicted = self.encode_images(batch.encoder_input, batch.scale)
        restoration = self.restore(batch.low_res, embeddings[: len(batch.low_res)], batch.scale)
        losses = compute_pixel_losses(*restoration, batch, self.config.harm_weight)
        return losses | {
            "labels": self.config.label_weight * degradation_loss(predicted, batch.encoder_target)
        }
