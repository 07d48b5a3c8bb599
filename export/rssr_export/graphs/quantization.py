"""Convert a float32 graph to float16 and int8.

Only convolutions between two Clip nodes with constant bounds are converted. The bounds fix the int8
ranges, so no calibration is needed, and they rule out float16 overflow.
"""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass

from rssr_export.graphs.tracing import remove_metadata

type Bounds = tuple[float, float]


def build_precision_variants(model: onnx.ModelProto) -> dict[str, onnx.ModelProto]:
    """Return the float32 `model` and its float16 and int8 conversions, by precision."""
    return {
        "float32": model,
        "float16": _Float16Converter(model).convert_model(),
        "int8": _Int8Converter(model).convert_model(),
    }


class _Converter(ABC):
    """Rebuilds a graph in topological order, with a low-precision copy of each bounded convolution input.

    Methods take and return tensor names.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = copy.deepcopy(model)
        self._nodes: list[NodeProto] = []
        self._name_count = 0

    @abstractmethod
    def quantize(self, tensor: str, bounds: Bounds) -> str:
        """Clip the float32 `tensor` to `bounds`, and convert it to low precision."""

    @abstractmethod
    def dequantize(self, tensor: str, bounds: Bounds) -> str:
        """Convert the low-precision `tensor` to float32."""

    @abstractmethod
    def convolve(self, tensor: str, node: NodeProto, input_bounds: Bounds, output_bounds: Bounds) -> str:
        """Apply the Conv `node` to the low-precision `tensor`, and clip the output to `output_bounds`."""

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node whose `inputs` are tensor names or constants, and return its output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [self._generate_name()], **attributes))
        return self._nodes[-1].output[0]

    def convert_model(self) -> onnx.ModelProto:
        """Return the converted graph."""
        graph = self._model.graph
        scalars = {
            tensor.name: float(numpy_helper.to_array(tensor))
            for tensor in graph.initializer
            if not tensor.external_data and not tensor.dims
        }
        consumers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                consumers[name].append(node)
        clips = [n for n in graph.node if n.op_type == "Clip" and len(scalars.keys() & n.input[1:]) == 2]
        bounds = {node.output[0]: (scalars[node.input[1]], scalars[node.input[2]]) for node in clips}
        clip_inputs = {node.output[0]: node.input[0] for node in clips}
        low_precision: dict[str, str] = {}
        for node in graph.node:
            next_nodes = consumers[node.output[0]]
            output = next_nodes[0].output[0] if len(next_nodes) == 1 else ""
            # Slice and Concat only copy values, so they preserve both the bounds and the data type.
            copied = {"Slice": node.input[:1], "Concat": node.input[:]}.get(node.op_type)
            if node.op_type == "Conv" and node.input[0] in bounds and output in bounds:
                source = node.input[0]
                if source not in low_precision:
                    low_precision[source] = self.quantize(clip_inputs[source], bounds[source])
                converted = self.convolve(low_precision[source], node, bounds[source], bounds[output])
            elif copied and low_precision.keys() >= set(copied) and len({bounds[x] for x in copied}) == 1:
                output, inputs = node.output[0], [low_precision.get(name, name) for name in node.input]
                converted = self.add_node(node.op_type, *inputs, **_get_attributes(node))
                bounds[output] = bounds[copied[0]]
            else:
                if node.output[0] not in low_precision:
                    self._nodes.append(node)
                continue
            # The float32 tensor keeps its name. It is removed below if no node reads it.
            low_precision[output] = converted
            self.dequantize(converted, bounds[output])
            self._nodes[-1].output[0] = output
        graph.ClearField("node")
        graph.node.extend(self._nodes)
        model = onnx_ir.to_proto(RemoveUnusedNodesPass()(onnx_ir.from_proto(self._model)).model)
        remove_metadata(model)
        return model

    def _generate_name(self) -> str:
        self._name_count += 1
        return f"q{self._name_count}"

    def _add_constant(self, value: Any) -> str:
        array, name = np.float32(value) if isinstance(value, float) else value, self._generate_name()
        self._model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name


class _Int8Converter(_Converter):
    def quantize(self, tensor: str, bounds: Bounds) -> str:
        return self.add_node("QuantizeLinear", tensor, *_get_scale_and_zero_point(bounds))

    def dequantize(self, tensor: str, bounds: Bounds) -> str:
        return self.add_node("DequantizeLinear", tensor, *_get_scale_and_zero_point(bounds))

    def convolve(self, tensor: str, node: NodeProto, input_bounds: Bounds, output_bounds: Bounds) -> str:
        add_node, weight = self.add_node, node.input[1]
        input_scale, input_zero_point = _get_scale_and_zero_point(input_bounds)
        # Without VNNI, x86 sums the products of two adjacent input channels in 16 bits. That cannot saturate
        # if the sum of any two adjacent weights is within 128.
        left, right = (
            add_node("Slice", weight, *np.array([[start], [end], [1]]))
            for start, end in ((0, -1), (1, 2**30))
        )
        magnitudes = add_node("Abs", add_node("Concat", weight, add_node("Add", left, right), axis=1))
        maxima = add_node("ReduceMax", magnitudes, np.array([1, 2, 3]))
        weight_scales = add_node("Add", add_node("Div", maxima, 127.0), 1e-7)
        weight = add_node(
            "Cast", add_node("Round", add_node("Div", weight, weight_scales)), to=TensorProto.INT8
        )
        weight_scales = add_node("Reshape", weight_scales, np.array([-1]))
        inputs = [tensor, input_scale, input_zero_point, weight, weight_scales, np.int8(0)]
        inputs += _get_scale_and_zero_point(output_bounds)
        if len(node.input) > 2:
            bias = add_node("Div", node.input[2], add_node("Mul", weight_scales, input_scale))
            inputs.append(add_node("Cast", add_node("Round", bias), to=TensorProto.INT32))
        return add_node("QLinearConv", *inputs, **_get_attributes(node))


class _Float16Converter(_Converter):
    def quantize(self, tensor: str, bounds: Bounds) -> str:
        return self.add_node("Cast", self.add_node("Clip", tensor, *bounds), to=TensorProto.FLOAT16)

    def dequantize(self, tensor: str, bounds: Bounds) -> str:
        return self.add_node("Cast", tensor, to=TensorProto.FLOAT)

    def convolve(self, tensor: str, node: NodeProto, input_bounds: Bounds, output_bounds: Bounds) -> str:
        weights = [self.add_node("Cast", name, to=TensorProto.FLOAT16) for name in node.input[1:]]
        output = self.add_node("Conv", tensor, *weights, **_get_attributes(node))
        return self.add_node("Clip", output, *map(np.float16, output_bounds))


def _get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _get_scale_and_zero_point(bounds: Bounds) -> tuple[float, np.uint8]:
    scale = (bounds[1] - bounds[0]) / 255
    return scale, np.uint8(round(-bounds[0] / scale))
