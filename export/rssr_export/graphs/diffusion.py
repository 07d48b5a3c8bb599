"""The three graphs that a diffusion network has in place of a restorer: guide, step and correction.

Input and output names are part of the bundle format.
"""

from collections.abc import Callable
from typing import NamedTuple

import onnx
import torch
from torch import Tensor

from rssr.inference import get_stage_file_name
from rssr_export.graphs.tracing import trace_graph
from rssr_training.networks.base import BANDS_PER_PASS
from rssr_training.networks.diffusion import Diffusion
from rssr_training.networks.diffusion.dam import EMBEDDING_SIZE
from rssr_training.networks.diffusion.global_decoder import WINDOW_PX
from rssr_training.networks.diffusion.guide import Guide


class Stage(NamedTuple):
    """One graph of the sampler, as a PyTorch function.

    Attributes:
        forward: Takes the feature maps, then the scalar inputs, then the degradation embedding.
        channel_counts: The channel count of each feature map, by input name.
        scalar_inputs: An example of each input that has no spatial axes, by name.
        output_names: The names of the outputs of `forward`.
    """

    forward: Callable[..., tuple[Tensor, ...] | Guide]
    channel_counts: dict[str, int]
    scalar_inputs: dict[str, Tensor]
    output_names: tuple[str, ...]

    def create_example_inputs(self, height: int, width: int) -> dict[str, Tensor]:
        """Return random inputs. The guide's maps are larger than `height` x `width`, as at inference."""
        generator, maps = torch.Generator().manual_seed(0), {}
        for name, count in self.channel_counts.items():
            padding_px = WINDOW_PX if name in Guide._fields else 0
            maps[name] = torch.randn(1, count, height + padding_px, width + padding_px, generator=generator)
        return maps | self.scalar_inputs


def build_stages(network: Diffusion, scale: int) -> dict[str, Stage]:
    """Return the stages of `network` at `scale`, by name."""

    def run_guide(image: Tensor, base_output: Tensor, embedding: Tensor) -> Guide:
        guide = network.guidance(image, base_output, network.build_condition(embedding, scale), scale)
        return guide._replace(shares=guide.shares[:, :: scale * scale])

    def expand_shares(shares: Tensor) -> Tensor:
        """Repeat each band's channel for its subpixels. Between the graphs, one per band saves memory."""
        return shares[:, :, None].expand(-1, -1, scale * scale, -1, -1).flatten(1, 2)

    def run_step(state: Tensor, previous: Tensor, *inputs: Tensor) -> tuple[Tensor]:
        *guide_maps, noise_level, embedding = inputs
        features, shares = (_center_crop_like(guide_map, state) for guide_map in guide_maps)
        condition = network.build_condition(embedding, scale)
        return (
            network.denoiser(state, previous, features, expand_shares(shares), noise_level, condition, scale),
        )

    def run_correction(estimate: Tensor, *inputs: Tensor) -> tuple[Tensor]:
        *guide_maps, embedding = inputs
        guide = Guide(*(_center_crop_like(guide_map, estimate) for guide_map in guide_maps))
        guide = guide._replace(shares=expand_shares(guide.shares))
        return (network.correction(estimate, guide, network.build_condition(embedding, scale), scale),)

    subpixel_count = BANDS_PER_PASS * scale * scale
    guide_channels = {"features": network.config.channels, "shares": BANDS_PER_PASS}
    return {
        "guide": Stage(run_guide, {"image": BANDS_PER_PASS, "y": subpixel_count}, {}, Guide._fields),
        "step": Stage(
            run_step,
            {"state": subpixel_count, "previous": subpixel_count, **guide_channels},
            {"level": torch.tensor([[0.5]])},
            ("estimate",),
        ),
        "correction": Stage(
            run_correction,
            {
                "estimate": subpixel_count,
                **guide_channels,
                "contrast": BANDS_PER_PASS,
                "base": subpixel_count,
            },
            {},
            ("added",),
        ),
    }


def trace_stages(network: Diffusion, scale: int) -> dict[str, onnx.ModelProto]:
    """Return the graph of each stage at `scale`, by file name."""
    graphs = {}
    for name, stage in build_stages(network, scale).items():
        inputs = stage.create_example_inputs(3 * WINDOW_PX, 5 * WINDOW_PX)
        inputs["vector"] = torch.ones(1, EMBEDDING_SIZE)
        dynamic_axes = dict.fromkeys(stage.channel_counts, (2, 3))
        graph = trace_graph(network, stage.forward, inputs, dynamic_axes, stage.output_names)
        graphs[get_stage_file_name(name, scale)] = graph
    return graphs


def _center_crop_like(tensor: Tensor, target: Tensor) -> Tensor:
    """Crop `tensor` to the size of `target` with `narrow`, which traces with symbolic sizes."""
    for axis in (2, 3):
        tensor = tensor.narrow(axis, (tensor.shape[axis] - target.shape[axis]) // 2, target.shape[axis])
    return tensor
