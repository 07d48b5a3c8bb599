"""GDRNet on a `fast` stem: the DCSMs read the stem's hidden layers, and add to its result."""

from collections.abc import Sequence
from itertools import accumulate
from typing import override

import torch
from torch import Tensor, nn

from rssr_training.image_ops import crop, crop_like, flip_subpixels
from rssr_training.losses.pixel import degradation_loss
from rssr_training.networks.base import EncoderOutput, Restoration
from rssr_training.networks.fast import EMBEDDING_SIZE as STEM_EMBEDDING_SIZE
from rssr_training.networks.fast import Fast
from rssr_training.networks.frontend import FRONTEND_BOUNDS
from rssr_training.networks.gdrnet.config import GdrnetConfig
from rssr_training.networks.gdrnet.dcsm import BLOCK_HALO_PX
from rssr_training.networks.gdrnet.encoder import DE_R_SIZE
from rssr_training.networks.gdrnet.model import GdrnetBase, build_conditioning_mlp
from rssr_training.networks.layers import (
    HIDDEN_BOUNDS,
    OUTPUT_BOUNDS,
    ConvWeights,
    PerSampleOps,
    compute_residual,
)

# Keeps the 64 entries of the De-R from dominating the 20 of the stem's embedding.
_DE_R_GAIN = 0.15
_FLIP_AXES = ((-2, -1), (-2,), (-1,))


class StemGdrnet(GdrnetBase):
    """The embedding is the De-R, then the stem's embeddings of the scene and of each flipped copy."""

    def __init__(self, config: GdrnetConfig) -> None:
        super().__init__(config)
        stem_config = config.stem_network
        self.stem = Fast(stem_config).requires_grad_(not config.stem_frozen)
        # The DCSMs read the stem's first, middle and last hidden layers.
        self._stem_layer_indexes = (0, stem_config.layers // 2, stem_config.layers)
        self._flip_axes = _FLIP_AXES[: config.self_ensemble_flips]
        self.coder = build_conditioning_mlp(DE_R_SIZE + STEM_EMBEDDING_SIZE)
        self._add_trunk(len(self._stem_layer_indexes) * stem_config.channels, kernel_size=1)

    @property
    @override
    def halo_px(self) -> int:
        return self.stem.halo_px + self.config.blocks * BLOCK_HALO_PX

    @override
    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        return super().get_muon_parameters() | (
            {} if self.config.stem_frozen else self.stem.get_muon_parameters()
        )

    @override
    def encode(self, patches: Tensor, scale: Tensor) -> EncoderOutput:
        de_r = self.encoder(patches)
        stem_embedding, degradation_params = self.stem.encode(patches, scale)
        flipped = [self.stem.encode(patches.flip(axes), scale).embedding for axes in self._flip_axes]
        return EncoderOutput(torch.cat([de_r, stem_embedding, *flipped], 1), degradation_params)

    @override
    def compute_conditioning(self, embedding: Tensor, scale: int) -> Tensor:
        de_r, stem_embedding = (
            embedding[:, :DE_R_SIZE],
            embedding[:, DE_R_SIZE : DE_R_SIZE + STEM_EMBEDDING_SIZE],
        )
        return super().compute_conditioning(torch.cat([_DE_R_GAIN * de_r, stem_embedding], 1), scale)

    @override
    def restore(self, image: Tensor, embedding: Tensor, scale: int) -> Restoration:
        """Average the full network's result with the stem's results on flipped copies (self-ensemble)."""
        conditioning = self.compute_conditioning(embedding, scale)
        # Detaching stops the De-R's gradient from being propagated through a frozen stem.
        stem_embedding, *flipped_embeddings = (embedding.detach() if self.config.stem_frozen else embedding)[
            :, DE_R_SIZE:
        ].split(STEM_EMBEDDING_SIZE, 1)
        results = [self._restore_unflipped(image, stem_embedding, conditioning, scale)]
        stem_input = image if self.training else crop(image, self.config.blocks * BLOCK_HALO_PX)
        for axes, flipped_embedding in zip(self._flip_axes, flipped_embeddings, strict=True):
            base, residual = self.stem.restore(stem_input.flip(axes), flipped_embedding, scale)
            results.append(Restoration(base.flip(axes), flip_subpixels(residual, axes, scale)))
        return Restoration(*(_average_cropped(tensors) for tensors in zip(*results, strict=True)))

    def _restore_unflipped(
        self, image: Tensor, stem_embedding: Tensor, conditioning: Tensor, scale: int
    ) -> Restoration:
        ops = PerSampleOps(len(image), HIDDEN_BOUNDS, self.training)
        head = self.heads[f"x{scale}"](len(image), image.shape[1] * scale * scale)
        (base, contrast, features), (*body, stem_head) = self.stem.fold(image, stem_embedding, scale)
        _, *hidden = accumulate(body, ops.convolve, initial=ops.pack(features, FRONTEND_BOUNDS))
        trunk_input = ops.concatenate([hidden[index] for index in self._stem_layer_indexes])
        features = ops.concatenate([hidden[-1], self._run_trunk(trunk_input, conditioning, ops)])
        # One convolution sums both heads, so int8 inference rounds the result once.
        head = ConvWeights(torch.cat([stem_head.kernels, head.kernels], -1), stem_head.biases + head.biases)
        subpixels = ops.unpack(ops.convolve(features, head, OUTPUT_BOUNDS))
        return Restoration(base, compute_residual(subpixels, contrast, scale))

    @override
    def _compute_label_losses(self, encoded: EncoderOutput, target: Tensor) -> dict[str, Tensor]:
        losses = super()._compute_label_losses(encoded, target)
        predicted = self._predict_degradation_params(encoded.embedding[:, :DE_R_SIZE])
        return losses | {"read-out": self.config.label_weight * degradation_loss(predicted, target)}


def _average_cropped(tensors: Sequence[Tensor]) -> Tensor:
    """Return the mean of `tensors`, each center-cropped to the size of the last."""
    first, *others = (crop_like(tensor, tensors[-1]) for tensor in tensors)
    return sum(others, first) / len(tensors)
