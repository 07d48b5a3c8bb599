"""LPIPS 0.1 (Zhang et al., 2018) on VGG-16, as a metric and as a loss.

The ImageNet weights come from the Hugging Face hub, and the linear weights from torchmetrics.
"""

import copy
from functools import cache
from importlib.resources import files
from typing import Any, override

import torch
from torch import Tensor, nn

from rssr.errors import RssrError, root_cause
from rssr_training.hardware import has_bfloat16
from rssr_training.image_ops import channels_last

REPOSITORY = "timm/vgg16.tv_in1k"
_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
_MEANS, _STDS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MID_GRAY = 115.0


class VggFeatures(nn.Module):
    """The convolutional layers of VGG-16, with torchvision's parameter names."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self._output_indexes, in_channels = [], 3
        for stage_channels in _STAGES:
            for out_channels in stage_channels:
                layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)]
                in_channels = out_channels
            self._output_indexes.append(len(layers) - 1)
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[:-1])

    def forward(self, normalized: Tensor) -> list[Tensor]:
        """Return the last activation of each stage, for images from `normalize_imagenet`."""
        x, outputs = normalized, []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self._output_indexes:
                outputs.append(x)
        return outputs


def normalize_imagenet(rgb: Tensor) -> Tensor:
    """Normalize `rgb`, of shape (batch, 3, height, width) in 0-255, with the ImageNet statistics."""
    means, stds = rgb.new_tensor([_MEANS, _STDS])[..., None, None]
    return (rgb / 255 - means) / stds


@cache
def load_lpips_weights() -> list[Tensor]:
    """Return the LPIPS channel weights of each stage, each of shape (channels, 1, 1)."""
    with (files("torchmetrics") / "functional/image/lpips_models/vgg.pth").open("rb") as file:
        # The weights-only loader rejects this legacy format. The file is part of the torchmetrics package.
        stored = torch.load(file, map_location="cpu", weights_only=False)
    return [stored[name][0] for name in sorted(stored)]


@cache
def load_pretrained_vgg() -> VggFeatures:
    """Return the frozen ImageNet VGG-16. The first call downloads about 550 MB.

    Raises:
        RssrError: If the weights are not cached and cannot be downloaded.
    """
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    try:
        path = hf_hub_download(REPOSITORY, "model.safetensors")
    except OSError as error:
        raise RssrError(
            f"The VGG weights {REPOSITORY} cannot be downloaded: {root_cause(error)}. "
            "Connect to the Hugging Face hub once, or copy its cache from a machine that can."
        ) from error
    with torch.device("meta"):
        network = VggFeatures()
    with safe_open(path, "pt") as file:
        network.load_state_dict({name: file.get_tensor(name) for name in network.state_dict()}, assign=True)
    return network.requires_grad_(False).eval()


@cache
def load_training_vgg(device: torch.device) -> VggFeatures:
    """Return a copy of the pretrained VGG-16 on `device`, in bfloat16 where that is supported."""
    vgg = copy.deepcopy(load_pretrained_vgg())
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    return vgg.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


@cache
def _get_stage_weights(device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    return [weights.to(device, dtype) for weights in load_lpips_weights()]


class NormalizedFeatureDistance(torch.autograd.Function):
    """The mean of Σ w (a/|a| - b/|b|)² over pixels, with a fused gradient for a.

    On a CPU, the forward and backward passes take about a third of the time of the plain autograd expression.
    """

    @staticmethod
    @override
    def forward(context: Any, a: Tensor, b: Tensor, weights: Tensor, epsilon: float) -> Tensor:
        inverse_norm_a, inverse_norm_b = (
            ((x * x).sum(1, keepdim=True).float() + epsilon).rsqrt() for x in (a, b)
        )
        unit_a = a * inverse_norm_a.to(a.dtype)
        difference = torch.addcmul(unit_a, b, inverse_norm_b.to(a.dtype), value=-1)
        weighted = difference * weights
        context.save_for_backward(unit_a, weighted, inverse_norm_a)
        return (weighted * difference).sum(1).float().mean()

    @staticmethod
    @override
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        unit_a, weighted, inverse_norm_a = context.saved_tensors
        # Normalization removes the gradient's component along a.
        tangential = torch.addcmul(weighted, unit_a, (unit_a * weighted).sum(1, keepdim=True), value=-1)
        return (
            tangential.mul_((inverse_norm_a * (2 * gradient / inverse_norm_a.numel())).to(tangential.dtype)),
            None,
            None,
            None,
        )


def compute_lpips(vgg: VggFeatures, result: Tensor, target: Tensor, epsilon: float = 1e-20) -> Tensor:
    """Return the mean LPIPS distance of a batch. Only `result` gets a gradient.

    Args:
        vgg: The feature extractor, whose data type is used throughout.
        result: RGB images of shape (batch, 3, height, width), in 0-255.
        target: The reference images, likewise.
        epsilon: Added to each squared feature norm. A larger value bounds the gradient.
    """
    dtype = next(vgg.parameters()).dtype
    features = (vgg(channels_last(normalize_imagenet(image).to(dtype))) for image in (result, target))
    stages = zip(*features, _get_stage_weights(result.device, dtype), strict=True)
    return torch.stack([NormalizedFeatureDistance.apply(*stage, epsilon) for stage in stages]).sum()


def perceptual_loss(result: Tensor, target: Tensor) -> Tensor:
    """Return LPIPS for zero-centered images in gray levels. RGB is the first three bands, cycled."""
    result, target = (image.repeat(1, 3, 1, 1)[:, :3] + _MID_GRAY for image in (result, target))
    return compute_lpips(load_training_vgg(result.device), result, target, epsilon=1e-4)
