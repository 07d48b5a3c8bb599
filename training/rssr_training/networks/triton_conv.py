"""Triton kernels for padded convolutions in which each sample of a batch has its own weights.

Feature maps are (rows, columns, batch, channels), which is the memory order of `PerSampleOps`. Weights are
(batch, out_channels, kernel size, kernel size, in_channels).
"""

from typing import Any, override

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

_PIXELS_PER_BLOCK = 128
_CHANNEL_ALIGNMENT = 16


@triton.jit(do_not_specialize=["batch"])
def _convolve_kernel(  # type: ignore[no-untyped-def]
    x_ptr, w_ptr, bias_ptr, out_ptr, batch, low, high,
    H: tl.constexpr, W: tl.constexpr, CI: tl.constexpr, CO: tl.constexpr, KS: tl.constexpr,
    BACKWARD: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """An implicit GEMM. With BACKWARD it reads the weights flipped and transposed: the input gradient."""
    b = tl.program_id(1)
    p = tl.program_id(0) * BM + tl.arange(0, BM)
    row, column = p // W, p % W
    n, k = tl.arange(0, BN), tl.arange(0, BK)
    TAPS: tl.constexpr = KS * KS
    K_BLOCKS: tl.constexpr = (CI + BK - 1) // BK
    w_ptr += b * (CO * TAPS * CI)
    total = tl.zeros((BM, BN), tl.float32)
    for i in range(TAPS * K_BLOCKS):
        tap, c = i // K_BLOCKS, (i % K_BLOCKS) * BK + k
        r, s = row + (tap // KS - KS // 2), column + (tap % KS - KS // 2)
        inside = (r >= 0) & (r < H) & (s >= 0) & (s < W)
        x_offsets = (((r * W + s) * batch + b) * CI)[:, None] + c[None, :]
        x = tl.load(x_ptr + x_offsets, inside[:, None] & (c < CI)[None, :], 0.0)
        if BACKWARD:
            w_offsets = ((c * TAPS + (TAPS - 1 - tap)) * CO)[:, None] + n[None, :]
        else:
            w_offsets = ((n * TAPS + tap) * CI)[None, :] + c[:, None]
        total = tl.dot(x, tl.load(w_ptr + w_offsets, (c < CI)[:, None] & (n < CO)[None, :], 0.0), total)
    if not BACKWARD:
        total += tl.load(bias_ptr + b * CO + n, n < CO, 0.0)[None, :]
        total = tl.minimum(tl.maximum(total, low), high)
    out_offsets = ((p * batch + b) * CO)[:, None] + n[None, :]
    mask = (p < H * W)[:, None] & (n < CO)[None, :]
    tl.store(out_ptr + out_offsets, total.to(out_ptr.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["batch"])
def _compute_weight_gradient_kernel(  # type: ignore[no-untyped-def]
    x_ptr, g_ptr, out_ptr, batch,
    H: tl.constexpr, W: tl.constexpr, CI: tl.constexpr, CO: tl.constexpr, KS: tl.constexpr,
    BP: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    TAPS: tl.constexpr = KS * KS
    b, tap = tl.program_id(1), tl.program_id(0) % TAPS
    n, c = tl.arange(0, BN), (tl.program_id(0) // TAPS) * BK + tl.arange(0, BK)
    total = tl.zeros((BN, BK), tl.float32)
    for start in range(0, H * W, BP):
        p = start + tl.arange(0, BP)
        r, s = p // W + (tap // KS - KS // 2), p % W + (tap % KS - KS // 2)
        inside = (r >= 0) & (r < H) & (s >= 0) & (s < W)
        g_offsets = ((p * batch + b) * CO)[None, :] + n[:, None]
        g = tl.load(g_ptr + g_offsets, (p < H * W)[None, :] & (n < CO)[:, None], 0.0)
        x_offsets = (((r * W + s) * batch + b) * CI)[:, None] + c[None, :]
        total = tl.dot(g, tl.load(x_ptr + x_offsets, inside[:, None] & (c < CI)[None, :], 0.0), total)
    offsets = (((b * CO + n) * TAPS + tap) * CI)[:, None] + c[None, :]
    tl.store(out_ptr + offsets, total, (n < CO)[:, None] & (c < CI)[None, :])


def _get_block_channels(channels: int) -> int:
    return 32 if channels == 96 else min(64, int(triton.next_power_of_2(channels)))


def _launch_convolution(
    x: Tensor, weights: Tensor, biases: Tensor, bounds: tuple[float, float], is_backward: bool
) -> Tensor:
    rows, columns, batch_size, in_channels = x.shape
    out_channels = weights.shape[-1 if is_backward else 1]
    out = x.new_empty(rows, columns, batch_size, out_channels)
    _convolve_kernel[(triton.cdiv(rows * columns, _PIXELS_PER_BLOCK), batch_size)](
        x, weights, biases, out, batch_size, *bounds, rows, columns, in_channels, out_channels,
        weights.shape[2], is_backward, _PIXELS_PER_BLOCK, triton.next_power_of_2(out_channels),
        _get_block_channels(in_channels), num_warps=4, num_stages=3,
    )  # fmt: skip
    return out


class _PerSampleConv(torch.autograd.Function):
    """Its channel counts must be multiples of _CHANNEL_ALIGNMENT."""

    @staticmethod
    @override
    def forward(context: Any, x: Tensor, weights: Tensor, biases: Tensor, bounds: Any) -> Tensor:
        weights = weights.to(x.dtype, memory_format=torch.contiguous_format).contiguous()
        out = _launch_convolution(x, weights, biases, bounds, False)
        context.save_for_backward(x, weights, out, biases)
        context.bounds = bounds
        return out

    @staticmethod
    @override
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weights, out, biases = context.saved_tensors
        (rows, columns, batch_size, in_channels), (_, out_channels, size, _, _) = x.shape, weights.shape
        gradient = torch.ops.aten.hardtanh_backward(gradient, out, *context.bounds).contiguous()
        weight_gradient = weights.new_empty(weights.shape, dtype=torch.float32)
        block_channels = _get_block_channels(in_channels)
        _compute_weight_gradient_kernel[(size * size * triton.cdiv(in_channels, block_channels), batch_size)](
            x, gradient, weight_gradient, batch_size, rows, columns, in_channels, out_channels, size,
            _PIXELS_PER_BLOCK, triton.next_power_of_2(out_channels), block_channels,
            num_warps=4, num_stages=3,
        )  # fmt: skip
        x_gradient = _launch_convolution(gradient, weights, biases, context.bounds, True)
        return x_gradient, weight_gradient, gradient.flatten(0, 1).sum(0, dtype=torch.float32), None


def convolve_per_sample(
    features: Tensor, kernels: Tensor, biases: Tensor, bounds: tuple[float, float], dtype: torch.dtype
) -> Tensor:
    """Convolve packed `features` in `dtype`, add `biases` and clamp to `bounds`, as `PerSampleOps` does."""
    batch_size, out_channels, _, _, in_channels = kernels.shape
    x = features.squeeze(0).permute(1, 2, 0).unflatten(2, (batch_size, in_channels)).to(dtype)
    if padding := -in_channels % _CHANNEL_ALIGNMENT:
        x, kernels = F.pad(x, (0, padding)), F.pad(kernels, (0, padding))
    if padding := -out_channels % _CHANNEL_ALIGNMENT:
        kernels, biases = F.pad(kernels, (0,) * 7 + (padding,)), F.pad(biases, (0, padding))
    limits = float(max(bounds[0], -1e30)), float(min(bounds[1], 1e30))
    out: Tensor = _PerSampleConv.apply(x.contiguous(), kernels, biases.float().contiguous(), limits)
    return out[..., :out_channels].flatten(2).unsqueeze(0).permute(0, 3, 1, 2)
