"""Make an int8 restorer graph return its head's output unconverted.

A float32 residual is the largest tensor of a tile. The backend instead converts a few rows at a time, which
stay in a CPU core's cache.
"""

import numpy as np
import onnx
import onnx_ir
from onnx import TensorProto, helper, numpy_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass

from rssr_export.graphs.tracing import remove_metadata

# The producers of the residual along each node's first input, apart from Reshape nodes.
_RESIDUAL_OPERATORS = ("Mul", "DequantizeLinear", "QLinearConv")
_ZERO_POINT = 128
# ONNX Runtime's x86 kernel computes this many output channels at once, and takes longer for fewer.
_CHANNEL_BLOCK = 16
# The inputs of QLinearConv that have one entry per output channel: weights, their scales, and biases.
_PER_CHANNEL_INPUTS = (3, 4, 8)


def expose_quantized_head(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace the last output of `model`, the residual, with the outputs `gain` and `subpixels`.

    The residual is (`subpixels` - 128) * `gain`. `subpixels` is uint8, and is padded with unused channels.
    `gain` has one channel per band. A graph whose residual is computed otherwise is returned unchanged.
    """
    graph = model.graph
    producers = {node.output[0]: node for node in graph.node}
    nodes, name = [], graph.output[-1].name
    for operator in _RESIDUAL_OPERATORS:
        while producers[name].op_type == "Reshape":
            name = producers[name].input[0]
        if producers[name].op_type != operator:
            return model
        nodes.append(producers[name])
        name = nodes[-1].input[0]
    multiply, dequantize, head = nodes
    (zero_point,) = (tensor for tensor in graph.initializer if tensor.name == dequantize.input[2])
    if numpy_helper.to_array(zero_point) != _ZERO_POINT:
        return model

    constants = {"zero": [0], "one": [1], "two": [2], "minus_one": [-1], "block": [_CHANNEL_BLOCK]}
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value, np.int64), key) for key, value in constants.items()
    )
    # The unused channels repeat the first ones. Their count depends on the band count, a scene constant.
    new_nodes = [
        helper.make_node("Shape", [head.input[3]], ["channel_count"], end=1),
        helper.make_node("Mul", ["channel_count", "minus_one"], ["negated_count"]),
        helper.make_node("Mod", ["negated_count", "block"], ["unused_count"]),
        helper.make_node("Add", ["channel_count", "unused_count"], ["padded_count"]),
        helper.make_node("Squeeze", ["padded_count"], ["limit"]),
        helper.make_node("Squeeze", ["zero"], ["start"]),
        helper.make_node("Squeeze", ["one"], ["step"]),
        helper.make_node("Range", ["start", "limit", "step"], ["padded_indexes"]),
        helper.make_node("Mod", ["padded_indexes", "channel_count"], ["indexes"]),
    ]
    inputs = list(head.input)
    for index in _PER_CHANNEL_INPUTS:
        inputs[index] = f"padded{index}"
        new_nodes.append(helper.make_node("Gather", [head.input[index], "indexes"], [inputs[index]]))
    padded_head = helper.make_node("QLinearConv", inputs, ["subpixels"])
    padded_head.attribute.extend(head.attribute)
    new_nodes += [
        padded_head,
        helper.make_node("Squeeze", [multiply.input[1], "two"], ["contrast_gain"]),
        helper.make_node("Mul", ["contrast_gain", dequantize.input[1]], ["gain"]),
    ]
    graph.node.extend(new_nodes)
    del graph.output[-1]
    graph.output.extend(
        helper.make_tensor_value_info(output, data_type, [1, None, None, None])
        for output, data_type in (("gain", TensorProto.FLOAT), ("subpixels", TensorProto.UINT8))
    )
    model = onnx_ir.to_proto(RemoveUnusedNodesPass()(onnx_ir.from_proto(model)).model)
    remove_metadata(model)
    return model
