"""Each component of the diffusion model, against a reference implementation of its equation."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.testing import assert_close

from rssr_training.networks.diffusion.correction import ChannelAttention, Correction, get_correction_halo_px
from rssr_training.networks.diffusion.dam import (
    Dacr,
    Dam,
    Injection,
    build_light_extractor,
    embed_noise_level,
)
from rssr_training.networks.diffusion.denoiser import Blend, Cfm
from rssr_training.networks.diffusion.global_decoder import WINDOW_PX, GlobalDecoder, Msa, TransformerBlock
from rssr_training.networks.diffusion.guide import (
    GUIDE_HALO_PX,
    Guidance,
    Guide,
    compute_high_pass_and_contrast,
)
from rssr_training.networks.diffusion.local_decoder import LOCAL_HALO_PX, FeaturePyramid, LocalDecoder
from rssr_training.networks.diffusion.objective import (
    checkerboard_loss,
    energy_score,
    estimate_error_of_mean,
    get_cosine_weight,
    gradient_consistency_loss,
    spread_error_correlation,
    total_variation_loss,
)
from rssr_training.networks.diffusion.shortcut import FILTER_COUNT, Shortcut, build_band_pass_filters


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def get_receptive_field(module, image, rows, columns):
    """Return the mask of input pixels on which the output at `rows`, `columns` depends."""
    image = image.clone().requires_grad_()
    module(image)[..., rows, columns].square().sum().backward()
    return image.grad.abs().sum((0, 1)) > 0


def get_row_range(receptive_field):
    rows = receptive_field.any(1).nonzero()
    return int(rows.min()), int(rows.max()) + 1


def test_light_extractor_is_three_conv_batchnorm_relu_layers():
    extractor, image = build_light_extractor(), torch.randn(3, 4, 20, 20)
    expected = image
    for layer in extractor[::3]:
        f = F.conv2d(expected, layer.weight, stride=layer.stride)
        variance, mean = torch.var_mean(f, (0, 2, 3), correction=0, keepdim=True)
        expected = ((f - mean) / (variance + 1e-5).sqrt()).relu()
    assert [layer.kernel_size for layer in extractor[::3]] == [(3, 3)] * 3
    assert_close(extractor(image), expected, atol=1e-4, rtol=0)


def test_dacr_scales_channels_by_gated_means():
    dacr, features = Dacr(32), torch.rand(1, 32, 50)
    weights = torch.sigmoid(dacr.w_2.weight @ torch.relu(dacr.w_1.weight @ features[0].mean(1)))
    assert_close(dacr(features)[0], features[0] * weights[:, None])
    assert weights.std() > 0


def test_embedding_depends_on_noise_but_not_patch_order_or_brightness():
    dam, patches, scale = Dam().eval(), torch.randn(1, 3, 4, 32, 40), torch.tensor(4.0)
    embedding = dam(patches, scale).embedding
    assert_close(
        dam(patches.flip(1).repeat(1, 2, 1, 1, 1) + 5, scale).embedding, embedding, atol=1e-4, rtol=0
    )
    assert (dam(patches + 3 * torch.randn_like(patches), scale).embedding - embedding).abs().max() > 0.05


def test_injection_scales_and_shifts_each_channel():
    injection, features, conditions = Injection(5, 6), torch.randn(2, 6, 4, 4), torch.randn(2, 5)
    shift = injection(torch.zeros(2, 6, 1, 1), conditions)
    gain = injection(torch.ones(2, 6, 1, 1), conditions) - shift
    assert_close(injection(features, conditions), features * gain + shift)
    assert (gain[0] != gain[1]).all() and (shift[0] != shift[1]).all()


def test_noise_level_embeddings_are_distinct():
    embedded = embed_noise_level(torch.linspace(0.1, 1, 10)[:, None])
    assert torch.pdist(embedded).min() > 0.5


def test_feature_pyramid_sums_three_dilations():
    pyramid, features = FeaturePyramid(4), torch.randn(1, 4, 15, 15)
    kernel = torch.zeros(4, 4, 9, 9)
    for layer, step in zip(pyramid.scales, (1, 2, 4), strict=True):
        kernel[..., 4 - step : 5 + step : step, 4 - step : 5 + step : step] += layer.weight
    assert_close(
        pyramid(features), F.conv2d(features, kernel, sum(s.bias for s in pyramid.scales), padding=4)
    )


def test_local_decoder_receptive_radius_equals_halo():
    receptive_field = get_receptive_field(
        LocalDecoder(16), torch.randn(1, 16, 48, 48), slice(16, 32), slice(16, 32)
    )
    assert (
        get_row_range(receptive_field)
        == get_row_range(receptive_field.T)
        == (16 - LOCAL_HALO_PX, 32 + LOCAL_HALO_PX)
    )


def test_transformer_block_matches_pytorch_attention():
    block, tokens = TransformerBlock(12, 3), torch.randn(2, 7, 12)
    msa: Msa = block.msa
    reference = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    reference.in_proj_weight, reference.in_proj_bias, reference.out_proj = (
        msa.w_qkv.weight,
        msa.w_qkv.bias,
        msa.w_o,
    )
    normalized = F.layer_norm(tokens, (12,))
    assert_close(block(tokens), tokens + reference(normalized, normalized, normalized)[0])


def test_global_decoder_receptive_field_is_one_window():
    features = torch.randn(2, 8, 2 * WINDOW_PX, 3 * WINDOW_PX)
    window = torch.zeros(features.shape[2:], dtype=torch.bool)
    window[WINDOW_PX:, WINDOW_PX : 2 * WINDOW_PX] = True
    assert torch.equal(
        get_receptive_field(GlobalDecoder(8), features, WINDOW_PX + 1, 2 * WINDOW_PX - 2), window
    )


def test_cfm_matches_equations_14_to_16():
    cfm, f_l, f_g = Cfm(6, 2), torch.randn(6), torch.randn(2)

    def apply_affine(layer, x):
        return layer.weight[..., 0, 0] @ x + layer.bias

    joined = torch.cat([apply_affine(cfm.w_l, f_l), apply_affine(cfm.w_g, f_g)])
    fused = cfm(f_l.view(1, 6, 1, 1), f_g.view(1, 2, 1, 1)).flatten()
    assert_close(fused, joined + apply_affine(cfm.w_2, apply_affine(cfm.w_1, joined).relu()))


def test_blend_weights_two_heads_by_learned_alpha():
    blend, fused = Blend(6, 2), torch.randn(1, 8, 3, 3)
    local_head, global_head = blend.heads.get_kernels(2).split([6, 2], 1)
    d_l, d_g = F.conv2d(fused[:, :6], local_head), F.conv2d(fused[:, 6:], global_head)
    assert_close(blend(fused, 2), blend.alpha * d_l + (1 - blend.alpha) * d_g)
    (blend(fused, 2) - d_l.detach()).square().sum().backward()
    assert 0 < blend.alpha < 1 and blend.logit.grad < 0


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_shortcut_matches_high_resolution_filtering(scale):
    shortcut, high_res = Shortcut(2), torch.randn(1, 4, 6 * scale, 5 * scale)
    shortcut.gains.bias.data = torch.randn(FILTER_COUNT)
    relative_contrast = torch.tensor([1.0, 0.5, 0, 0]).view(1, 4, 1, 1).expand_as(high_res)
    subpixels = shortcut(
        *(F.pixel_unshuffle(x, scale) for x in (high_res, relative_contrast)), torch.zeros(1, 2, 6, 5), scale
    )
    kernel = (
        torch.from_numpy(build_band_pass_filters(scale)) * (0.1 + 0.2 * shortcut.gains.bias)[:, None, None]
    ).sum(0)
    expected = F.conv2d(
        (high_res[:, :1] + 0.5 * high_res[:, 1:2]) / math.sqrt(1.26), kernel[None, None], padding=scale
    )
    assert_close(F.pixel_shuffle(subpixels, scale), expected.expand_as(high_res))
    assert np.abs(build_band_pass_filters(scale).sum((1, 2))).max() < 1e-5


def test_channel_attention_convolves_window_means_along_channels():
    attention, features = ChannelAttention(6), torch.rand(1, 6, 5, 5)
    attention.taps.data = torch.tensor([0.5, -1.0, 2.0])
    means = features[0, :, 1:4, 1:4].mean((1, 2))
    weights = F.conv1d(means[None], attention.taps.view(1, 1, 3), padding=1)[0].sigmoid()
    assert_close(attention(features)[0, :, 2, 2], features[0, :, 2, 2] * weights)


def run_correction(correction, estimate, y, scale):
    features, contrast = torch.ones(1, 8, 24, 24), torch.full((1, 4, 24, 24), 2.0)
    return correction(estimate, Guide(features, torch.ones_like(y), contrast, y), torch.ones(1, 5), scale)


def test_correction_accumulates_each_pass():
    correction, changes = Correction(8, 5, passes=2), []
    correction.last.register_forward_hook(lambda *call: changes.append(call[-1]))
    estimate, y = torch.randn(2, 1, 16, 24, 24)
    added = run_correction(correction, estimate, y, 2)
    first, second = (F.pixel_unshuffle(0.3 * change[:, :1] + 0.075 * change[:, 1:], 2) for change in changes)
    assert not torch.equal(first, second)
    assert_close(added, 2 * (estimate + first + second))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_correction_receptive_radius_is_within_halo(scale):
    correction, halo_px = Correction(8, 5, passes=2), get_correction_halo_px(2)
    subpixels = torch.randn(1, 4 * scale**2, 24, 24)
    first, stop = get_row_range(
        get_receptive_field(lambda x: run_correction(correction, x, x, scale), subpixels, 12, 12)
    )
    assert 12 - halo_px <= first < 8 and 17 < stop <= 13 + halo_px


def test_correction_is_equivariant_to_subpixel_shifts():
    correction, high_res = Correction(8, 5, passes=2), torch.randn(1, 4, 96, 96)
    subpixels = (F.pixel_unshuffle(image, 4) for image in (high_res, high_res.roll(1, -1)))
    unshifted, shifted = (F.pixel_shuffle(run_correction(correction, x, x, 4), 4) for x in subpixels)
    assert_close(shifted[..., 40:56], unshifted[..., 39:55])


def test_spread_error_correlation_sign_follows_alignment():
    magnitude = torch.ones(1, 1, 40, 40).index_fill(-1, torch.arange(20), 10)
    mean_error, difference = magnitude * torch.randn(1, 3, 40, 40), torch.randn(1, 3, 40, 40)
    aligned, misaligned = (
        torch.stack([mean_error + difference * size, mean_error - difference * size])
        for size in (magnitude, magnitude.flip(-1))
    )
    assert spread_error_correlation(aligned) > 0.7 and spread_error_correlation(misaligned) < -0.7


def test_contrast_scales_with_band_gain_and_is_zero_for_constant_bands():
    band = torch.randn(1, 4, 12, 12)
    contrast = compute_high_pass_and_contrast(
        torch.cat([band, 3 * band + 7, torch.full_like(band, 2), 0 * band], 1)
    )[1][0]
    assert_close(contrast[1], 3 * contrast[0])
    assert contrast[0].min() > 0.1 and contrast[2:].max() < 1e-6


def test_guide_receptive_radius_equals_halo():
    guidance, image, condition = Guidance(16, 5), torch.randn(1, 4, 40, 40), torch.randn(1, 5)
    receptive_field = get_receptive_field(
        lambda y: guidance(image, y, condition, 2).features, torch.randn(1, 16, 40, 40), 20, 20
    )
    assert get_row_range(receptive_field) == (20 - GUIDE_HALO_PX, 21 + GUIDE_HALO_PX)


def test_total_variation_of_ramp_is_sum_of_slopes():
    rows, columns = torch.meshgrid(torch.arange(6.0), torch.arange(9.0), indexing="ij")
    assert total_variation_loss(2 * rows - 3 * columns) == 5


def test_gradient_consistency_matches_scipy_sobel():
    result, target = np.random.default_rng(0).normal(size=(2, 12, 14))
    differences = [(ndimage.sobel(result, axis) - ndimage.sobel(target, axis))[1:-1, 1:-1] for axis in (0, 1)]
    expected = sum(np.abs(difference).mean() for difference in differences) / 8
    assert gradient_consistency_loss(torch.from_numpy(result - target)).item() == pytest.approx(expected)


def test_checkerboard_loss_is_high_for_checkerboard_and_low_for_noise():
    checkerboard, noise = (
        torch.tensor([[1.0, -1], [-1, 1]]).repeat(1, 1, 20, 20),
        torch.randn(1, 1, 40, 40).sign(),
    )
    assert checkerboard_loss(checkerboard, 2) == 1
    assert checkerboard_loss(noise, 2) < 0.25


def test_cosine_weight_decreases_from_first_step():
    weights = [get_cosine_weight(step, 4) for step in (0, 2, 4)]
    assert weights == pytest.approx([1, math.sqrt(0.5), 0], abs=1e-9)


@pytest.mark.parametrize(("diversity", "expected_spread"), [(0.0, 0.0), (1.0, 1.0)])
def test_energy_score_is_minimal_at_spread_set_by_diversity(diversity, expected_spread):
    target, samples = torch.randn(50_000), torch.randn(2, 50_000)
    spreads = [0.0, 0.5, 1.0, 1.5]
    assert (
        min(spreads, key=lambda spread: energy_score(spread * samples - target, diversity)) == expected_spread
    )


def test_two_samples_estimate_error_of_mean_of_eight():
    errors = 0.5 + 2 * torch.randn(8, 200_000, generator=torch.Generator().manual_seed(0))
    assert estimate_error_of_mean(errors[:2], 8).mean() == pytest.approx(
        errors.mean(0).square().mean().item(), rel=0.03
    )
