"""Trace PyTorch functions to ONNX graphs that contain no weights.

Weights and per-scene constants, such as the degradation embedding, are external tensors that the backend
supplies when it opens the graph.
"""

import logging
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import TensorProto, helper
from onnx_ir.passes import common
from onnxscript.optimizer import fold_constants
from onnxscript.rewriter import rewrite
from onnxscript.rewriter.rules import common as rules
from torch import Tensor, nn

from rssr_training.networks.base import Network

_OPSET = 18
# The newest that ONNX Runtime 1.19, the last release for Python 3.9, reads.
_IR_VERSION = 10
_WEIGHT_PREFIX = "network."
_SCENE_CONSTANTS = ("vector", "bands")
# A subset of onnxscript's rules. One of the others removes `+ 1e-9` as a no-op, so constant regions give NaN.
_REWRITE_RULES = (
    rules.max_min_rule,
    rules.min_max_rule,
    rules.no_op_cast_rule,
    rules.remove_optional_bias_from_conv_rule,
    rules.squeeze_reshape_1d_rule,
    rules.transpose_transpose_rule,
)


class _FunctionModule(nn.Module):
    """A module that owns the weights of `network`, and whose forward pass is `function`."""

    def __init__(self, network: Network, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, *inputs: Tensor) -> Any:
        return tuple(self._function(*inputs))


def trace_graph(
    network: Network,
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    dynamic_axes: Mapping[str, Collection[int]],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    """Trace `function` to an ONNX graph.

    Args:
        network: The network whose weights `function` uses.
        function: Takes the values of `inputs` in order, and returns a sequence of tensors.
        inputs: An example of each input, by name. The input `vector`, and the band count of the input
            `tile`, become external tensors.
        dynamic_axes: The axes whose size may vary, by input name.
        output_names: The names of the outputs of `function`.

    Returns:
        The simplified graph, in float32, whose weights are external float16 tensors.
    """
    shapes = tuple(dict.fromkeys(dynamic_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs)
    example_shapes = {name: example.shape for name, example in inputs.items()}

    def call_with_size_bounds(*tensors: Tensor) -> Any:
        # Without lower bounds a feature map may be empty, and tracing spends minutes on nested max() terms.
        for name, tensor in zip(inputs, tensors, strict=True):
            for axis in dynamic_axes.get(name, ()):
                torch._check(tensor.shape[axis] >= example_shapes[name][axis] - 1)
        return function(*tensors)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _FunctionModule(network, call_with_size_bounds).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=(shapes,),
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = onnx_ir.to_proto(program.model)
    model.ir_version = _IR_VERSION
    _convert_constants_to_inputs(model.graph, network.state_dict())
    model = _simplify_model(model)
    _shorten_names(model.graph)
    _convert_inputs_to_external_tensors(model.graph)
    remove_metadata(model)
    return model


def remove_metadata(model: onnx.ModelProto) -> None:
    """Remove node names, source paths and inferred shapes from `model`, in place."""
    graph = model.graph
    for node in graph.node:
        node.ClearField("name")
        node.ClearField("doc_string")
    messages: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for message in messages:
        message.ClearField("metadata_props")
    graph.ClearField("value_info")


def _convert_constants_to_inputs(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """Make the weights and the band count graph inputs, so that constant folding does not inline them."""
    nodes = []
    for tensor in list(graph.initializer):
        name = tensor.name.removeprefix(_WEIGHT_PREFIX)
        if name in weights and tensor.data_type == TensorProto.FLOAT:
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT16, tensor.dims))
            nodes.append(helper.make_node("Cast", [name], [tensor.name], to=TensorProto.FLOAT))
            graph.initializer.remove(tensor)
    for node in graph.node:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type == "Shape" and node.input[0] == "tile" and attributes == {"start": 1, "end": 2}:
            graph.input.append(helper.make_tensor_value_info("bands", TensorProto.INT32, [1]))
            # Shape inference runs before the backend supplies `bands`; the cast stops it from reading that.
            node.CopyFrom(helper.make_node("Cast", ["bands"], node.output, to=TensorProto.INT64))
    nodes += graph.node
    graph.ClearField("node")
    graph.node.extend(nodes)


def _simplify_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inline functions, fold small constants, and remove unused and duplicate nodes."""
    ir_model = common.InlinePass()(onnx_ir.from_proto(model)).model
    fold_constants(ir_model, input_size_limit=1024, output_size_limit=1024)
    ir_model = rewrite(ir_model, _REWRITE_RULES)
    _merge_slices(ir_model.graph)
    for graph_pass in (
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
    ):
        ir_model = graph_pass(ir_model).model
    return onnx_ir.to_proto(ir_model)


def _merge_slices(graph: onnx_ir.Graph) -> None:
    """Crop in one copy: merge consecutive Slice nodes that have constant bounds and different axes."""

    def get_parameters(node: onnx_ir.Node | None) -> np.ndarray | None:
        """Return the starts, ends, axes and steps as rows."""
        if node is None or node.op_type != "Slice":
            return None
        tensors = [onnx_ir.convenience.get_const_tensor(value) for value in node.inputs[1:] if value]
        arrays = [tensor.numpy() for tensor in tensors if tensor is not None]
        return np.stack(arrays) if len(arrays) == 4 else None

    for node in graph:
        if (outer := get_parameters(node)) is None or (source := node.inputs[0]) is None:
            continue
        producer = source.producer()
        if producer is None or (inner := get_parameters(producer)) is None:
            continue
        merged = np.concatenate([inner, outer], axis=1)
        if merged[2].min() < 0 or len(set(merged[2])) < merged.shape[1]:
            continue
        node.replace_input_with(0, producer.inputs[0])
        for index, values in enumerate(merged, 1):
            constant = onnx_ir.node("Constant", [], {"value": onnx_ir.tensor(values)})
            graph.insert_before(node, constant)
            node.replace_input_with(index, constant.outputs[0])


def _shorten_names(graph: onnx.GraphProto) -> None:
    """Rename every tensor but the graph's inputs and outputs to `t<index>`."""
    short_names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}

    def shorten_name(name: str) -> str:
        return short_names.setdefault(name, f"t{len(short_names)}")

    for node in graph.node:
        node.input[:], node.output[:] = map(shorten_name, node.input), map(shorten_name, node.output)
    for tensor in graph.initializer:
        tensor.name = shorten_name(tensor.name)


def _convert_inputs_to_external_tensors(graph: onnx.GraphProto) -> None:
    """Replace the inputs for weights and scene constants with initializers located at `@name@`."""
    used_names = {name for node in graph.node for name in node.input}
    for value in list(graph.input):
        tensor_type = value.type.tensor_type
        if tensor_type.elem_type != TensorProto.FLOAT16 and value.name not in _SCENE_CONSTANTS:
            continue
        if value.name in used_names:
            tensor = graph.initializer.add(
                name=value.name,
                data_type=tensor_type.elem_type,
                dims=[dim.dim_value for dim in tensor_type.shape.dim],
                data_location=TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value=f"@{value.name}@")
        graph.input.remove(value)
