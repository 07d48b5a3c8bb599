"""Distortion-related channel segmentation (DCS): which channels a block retains, and which it refines.

A selection is a (..., selected, channels) matrix with one nonzero entry in each row, in index order. It is
applied to weights, so each filter reads the same channels whatever their ranks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rssr_training.networks.layers import build_identity_matrix

_FADE_SLOPE = 3.0


class ChannelSegments(NamedTuple):
    """`order` permutes a layer's outputs; `matched` selects F_DM from the first and `rough` the rest."""

    order: Tensor
    matched: Tensor
    rough: Tensor


def compute_ranks(scores: Tensor) -> Tensor:
    """Rank `scores` along the last axis, with 0 for the highest. Ties go to the lower index."""
    index = torch.arange(scores.shape[-1], device=scores.device)
    score, other_score = scores[..., :, None], scores[..., None, :]
    return ((other_score > score) | ((other_score == score) & (index < index[:, None]))).sum(-1)


def segment_channels(scores: Tensor, strategy: str) -> ChannelSegments:
    """Split channels into a matched quarter and the rest.

    A ranked channel fades out as its score approaches the threshold, so the network is continuous in the De-R
    and the ranking has a gradient.

    Args:
        scores: Shape (..., channels).
        strategy: "ranked" matches the highest scores, "fixed" the first quarter, and "none" puts every
            channel in both parts.
    """
    channels = scores.shape[-1]
    matched_count = channels // 4
    identity = build_identity_matrix(channels, scores.device).expand(*scores.shape, -1)
    if strategy == "none":
        return ChannelSegments(identity, identity, identity)
    if strategy == "fixed":
        return ChannelSegments(identity, identity[..., :matched_count, :], identity[..., matched_count:, :])
    rank = compute_ranks(scores)
    threshold = (scores * ((rank == matched_count - 1) | (rank == matched_count))).sum(-1, keepdim=True) / 2
    output_index = compute_ranks((rank < matched_count).float())
    order = (output_index[..., None, :] == torch.arange(channels, device=scores.device)[:, None]).float()
    faded = order * (_FADE_SLOPE * (scores - threshold).abs()).tanh()[..., None, :]
    return ChannelSegments(order, faded[..., :matched_count, :], faded[..., matched_count:, :])
