"""The encoder graph of any network, and the restorer graphs of a feed-forward one.

Input and output names are part of the bundle format.
"""

import onnx
import torch
from torch import Tensor

from rssr.inference import get_restorer_file_name
from rssr_export.graphs.quantization import build_precision_variants
from rssr_export.graphs.quantized_head import expose_quantized_head
from rssr_export.graphs.tracing import trace_graph
from rssr_training.data.batches import DEGRADATION_PARAM_NAMES
from rssr_training.networks.base import BANDS_PER_PASS, Network


def trace_encoder(network: Network) -> onnx.ModelProto:
    """Return the graph from a scene's patches to its degradation embedding, blur, noise and smoothness."""

    def encode_patches(patches: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
        embedding, degradation_params = network.encode(patches[None], scale)
        params = dict(zip(DEGRADATION_PARAM_NAMES, degradation_params[0], strict=True))
        return embedding[0], params["blur_px"], params["log_noise"].exp(), params["smooth"].sigmoid()

    inputs = {"patches": torch.ones(5, BANDS_PER_PASS, 64, 56), "scale": torch.tensor(2.0)}
    output_names = ["description", "blur_px", "noise", "smooth"]
    return trace_graph(network, encode_patches, inputs, {"patches": (0, 2, 3)}, output_names)


def trace_restorers(network: Network, scale: int) -> dict[str, onnx.ModelProto]:
    """Return the restorer graph for `scale` in each precision, by file name."""

    def restore_tile(tile: Tensor, embedding: Tensor) -> tuple[Tensor, ...]:
        return network.restore(tile, embedding, scale)

    tile = torch.ones(1, 3, 2 * network.halo_px + 24, 2 * network.halo_px + 40)
    inputs = {"tile": tile, "vector": network.encode_images(tile, scale).embedding.detach()}
    model = trace_graph(network, restore_tile, inputs, {"tile": (1, 2, 3)}, ["coarse", "detail"])
    variants = build_precision_variants(model)
    variants["int8"] = expose_quantized_head(variants["int8"])
    return {get_restorer_file_name(scale, precision): variant for precision, variant in variants.items()}
