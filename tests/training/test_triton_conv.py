"""The Triton kernels, against PyTorch's grouped convolution."""

import pytest
import torch

from rssr_training.networks.layers import Bounds, ConvWeights, PerSampleOps

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


@pytest.mark.parametrize(("in_channels", "out_channels", "size"), [(32, 32, 3), (96, 27, 3), (128, 64, 1)])
def test_outputs_and_gradients_equal_grouped_convolution(monkeypatch, in_channels, out_channels, size):
    pytest.importorskip("triton")
    shapes = (1, 4 * in_channels, 48, 48), (4, out_channels, size, size, in_channels), (4, out_channels)
    leaves = [torch.randn(shape, device="cuda").bfloat16() for shape in shapes]
    leaves[1] /= size * in_channels**0.5
    features, *weights = (leaf.requires_grad_() for leaf in leaves)
    gradient, results = torch.randn(1, 4 * out_channels, 48, 48, device="cuda").bfloat16(), []
    for use_triton in (True, False):
        monkeypatch.setattr("rssr_training.networks.layers._USE_TRITON", use_triton)
        with torch.autocast("cuda", torch.bfloat16):
            output = PerSampleOps(4, Bounds(0, 6), True).convolve(features, ConvWeights(*weights))
        results.append([output, *torch.autograd.grad(output, leaves, gradient)])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).float().norm() < 0.08 * expected.float().norm()
