"""Contrastive learning of the De-R with a momentum encoder and a queue (section 2.2)."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.gdrnet.config import GdrnetConfig
from rssr_training.networks.gdrnet.encoder import DE_R_SIZE, NEGATIVE_SLOPE, DEncoder

_TEMPERATURE = 0.07
_KEY_SIZE = 32


def info_nce_loss(queries: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return the mean of Eq. 8 over unit vectors, with the positive also in the denominator."""
    similarities = torch.cat([(queries * positives).sum(1, keepdim=True), queries @ negatives.T], 1)
    return -(similarities / _TEMPERATURE).log_softmax(1)[:, 0].mean()


class MomentumContrast(nn.Module):
    """MoCo, used only in training. Its `state_dict` includes the queue, so a run resumes exactly."""

    queue: Tensor

    def __init__(self, encoder: DEncoder, config: GdrnetConfig) -> None:
        super().__init__()
        self.momentum = config.momentum
        self.projection = nn.Sequential(
            nn.Linear(DE_R_SIZE, DE_R_SIZE), nn.LeakyReLU(NEGATIVE_SLOPE), nn.Linear(DE_R_SIZE, _KEY_SIZE)
        )
        self.key_encoder = copy.deepcopy(encoder).requires_grad_(False)
        self.key_projection = copy.deepcopy(self.projection).requires_grad_(False)
        self.register_buffer("queue", torch.zeros(config.queue_size, _KEY_SIZE))

    def forward(self, encoder: DEncoder, de_r: Tensor, positives: Tensor) -> Tensor:
        """Return L_distort, update the key encoder and enqueue the new keys.

        Args:
            encoder: The query encoder.
            de_r: Its output for the query patches.
            positives: Other patches with the same degradations.
        """
        with torch.no_grad():
            for key_module, query_module in (
                (self.key_encoder, encoder),
                (self.key_projection, self.projection),
            ):
                for key_parameter, query_parameter in zip(
                    key_module.parameters(), query_module.parameters(), strict=True
                ):
                    key_parameter.lerp_(query_parameter, 1 - self.momentum)
            key_de_r = self.key_encoder(positives)
        with torch.autocast(de_r.device.type, enabled=False):
            keys = F.normalize(self.key_projection(key_de_r))
            loss = info_nce_loss(F.normalize(self.projection(de_r)), keys, self.queue.clone())
        self.queue.copy_(torch.cat([keys.nan_to_num(), self.queue])[: len(self.queue)])
        return loss
