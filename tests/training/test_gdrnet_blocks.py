"""The D-Decoder, channel segmentation, and the DCSM's folded weights against the paper's equations."""

import pytest
import torch
import torch.nn.functional as F

from rssr_training.networks.gdrnet import GdrnetConfig
from rssr_training.networks.gdrnet.dcsm import Dcsms
from rssr_training.networks.gdrnet.decoder import DDecoder
from rssr_training.networks.gdrnet.encoder import DE_R_SIZE
from rssr_training.networks.gdrnet.segmentation import compute_ranks, segment_channels
from rssr_training.networks.layers import Bounds, PerSampleOps


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_decoder_gates_and_kernels_depend_on_conditioning():
    decoder, conditioning = DDecoder(blocks=2, channels=8), torch.randn(2, DE_R_SIZE)
    decoded, scorer = decoder(conditioning), decoder.scorer
    logits = F.leaky_relu(conditioning @ scorer.first[1], 0.1) @ scorer.second[1] + scorer.bias[1]
    torch.testing.assert_close(decoded.gates[1], 2 * (logits / 2).sigmoid())
    assert not torch.allclose(decoded.depthwise[:, 0], decoded.depthwise[:, 1], atol=1e-3)


def test_ranks_break_ties_by_index():
    assert compute_ranks(torch.tensor([1.0, 5, 1, 3])).tolist() == [2, 0, 3, 1]


def test_segmentation_matches_top_quarter_in_index_order():
    order, matched, rough = segment_channels(torch.tensor([0.0, 1, 2, 8, 0, 1, 9, -3]), "ranked")
    assert order.argmax(1).tolist() == [3, 6, 0, 1, 2, 4, 5, 7]
    torch.testing.assert_close(torch.cat([matched, rough]), order)


def test_segmentation_is_continuous_across_rank_change():
    def get_selection(offset):
        _, matched, rough = segment_channels(torch.tensor([9.0, 5 + offset, 5, 0, 0, 0, 0, 0]), "ranked")
        return matched.argmax(1).tolist(), torch.cat([matched.sum(0), rough.sum(0)])

    (first, before), (second, after) = get_selection(1e-4), get_selection(-1e-4)
    assert (first, second) == ([0, 1], [0, 2])
    torch.testing.assert_close(before, after, atol=1e-3, rtol=0)


def run_reference_block(blocks, block, features, conditioning):
    """Apply Eqs. 11 to 15 to one image's feature maps, with unselected channels set to 0."""

    def convolve(feature_maps, kernels):
        return F.conv2d(feature_maps, kernels.mT.unflatten(2, (3, 3)), padding=1)

    rough, parts = features, []
    for stage in blocks.stages:
        decoded = stage.decoder(conditioning)
        first = rough + convolve(rough, 0.5 * stage.weight[block]) + stage.bias[block, 0, :, None, None]
        kernels = decoded.depthwise[block, 0].T.reshape(-1, 1, 3, 3)
        second = F.conv2d(rough, kernels, padding=1, groups=len(kernels))
        second = F.conv2d(second, stage.decoder.pointwise[block, :, :, None, None])
        refined = F.relu6(decoded.gates[block, 0, :, None, None] * first + second)
        _, *selections = segment_channels(decoded.scores[block, 0], stage.strategy)
        matched, rough = (refined * selection.sum(0)[:, None, None] for selection in selections)
        parts.append(matched)
    parts.append(F.relu6(convolve(rough, blocks.last[block]) + blocks.last_bias[block, 0, :, None, None]))
    merge = 0.3 * blocks.merge[block, :, 0, :, None, None]
    return F.relu6(features + F.conv2d(torch.cat(parts, 1), merge, blocks.merge_bias[block, 0]))


@pytest.mark.parametrize("segmentation", ["ranked", "fixed", "none"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_folded_blocks_match_reference_implementation(segmentation, batch_size):
    blocks = Dcsms(GdrnetConfig(segmentation=segmentation, blocks=2, channels=8))
    for weight in blocks.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    images, conditionings = torch.rand(batch_size, 8, 9, 10), 3 * torch.randn(batch_size, DE_R_SIZE)

    folded = blocks(
        images.flatten(0, 1)[None], conditionings, PerSampleOps(batch_size, Bounds(0, 6), training=True)
    )

    for result, image, conditioning in zip(
        folded.reshape(images.shape), images[:, None], conditionings[:, None], strict=True
    ):
        expected = run_reference_block(
            blocks, 1, run_reference_block(blocks, 0, image, conditioning), conditioning
        )
        torch.testing.assert_close(result, expected[0], atol=1e-4, rtol=0)


def test_five_blocks_have_channel_counts_of_table_1():
    blocks = Dcsms(GdrnetConfig()).fold(torch.randn(1, DE_R_SIZE))
    shapes = [[(layer.kernels.shape[-1], layer.kernels.shape[1]) for layer in block[:4]] for block in blocks]
    assert shapes == 5 * [[(64, 64), (48, 64), (48, 64), (48, 16)]]
