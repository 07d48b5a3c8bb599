"""ONNX graphs of the networks."""

from collections.abc import Iterable

import onnx

from rssr.inference import ENCODER_FILE
from rssr_export.graphs.diffusion import trace_stages
from rssr_export.graphs.feedforward import trace_encoder, trace_restorers
from rssr_training.networks.base import Network
from rssr_training.networks.diffusion import Diffusion


def export_graphs(network: Network, scales: Iterable[int]) -> dict[str, onnx.ModelProto]:
    """Trace `network`, which must be in evaluation mode, and return its graphs for `scales` by file name."""
    graphs = {ENCODER_FILE: trace_encoder(network)}
    for scale in scales:
        graphs |= (
            trace_stages(network, scale)
            if isinstance(network, Diffusion)
            else trace_restorers(network, scale)
        )
    return graphs
