"""Writes INT8 into a graph as Q/DQ pairs, placed where runtimes fuse them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_constant, add_node, operand, output_axis, tidied
from edge.quantize.half import SMALLEST_HALF
from edge.quantize.placement import int8_writers, origin_of, selects, written_by
from edge.targets import Target

SMALLEST_PEAK = 1e-6  # A tensor that calibration saw only as 0 still needs a scale.


class Range(NamedTuple):
    peak: float
    is_unsigned: bool


@dataclass(frozen=True)
class LayerScales:
    input_range: Range
    output_range: Range
    weight_scales: np.ndarray  # There is one for each output channel.
    weights: np.ndarray  # These are on the scales' grid already, or are to be rounded to it.


def with_int8(model: ir.Model, layers: Mapping[str, LayerScales], target: Target) -> ir.Model:
    """Quantizes those layers' inputs and weights, and the results that may stay INT8. Biases stay float."""
    model = model.clone()
    nodes = [node for node in model.graph if node.name in layers]
    inputs = {operand(node, 0): layers[node.name or ""].input_range for node in nodes}
    outputs = {written_by(node): layers[node.name or ""].output_range for node in int8_writers(model, layers, target)}
    written = {value: inputs.get(value, own) for value, own in outputs.items()}
    # A tensor that only selects from a quantized one takes the same range, so that it is not rounded twice.
    enlarged = [node.outputs[0] for node in model.graph if node.op_type == "Resize" and selects(node)]
    shared = written | {value: written[origin_of(value)] for value in enlarged if origin_of(value) in written}
    inputs = {value: written.get(origin_of(value), own) for value, own in inputs.items()}

    for value, span in (inputs | shared).items():
        uses = [use for use in value.uses() if value in shared or use.node.name in layers]
        quantized = _add_pair(model.graph, value, span, target)
        for reader, index in uses:
            reader.replace_input_with(index, quantized)
    for node in nodes:
        scales = layers[node.name or ""]
        _quantize_weights(node, scales.weights, _stored(scales.weight_scales, target))
    return tidied(model)


def _add_pair(graph: ir.Graph, value: ir.Value, span: Range, target: Target) -> ir.Value:
    zero: np.integer
    if not target.unsigned_activations:  # TensorRT reads UINT8 as INT8 with the same scale, and loses the bright half.
        zero, steps = np.int8(0), 127
    elif span.is_unsigned:
        zero, steps = np.uint8(0), 255
    else:  # OpenVINO miscomputes signed INT8 after a Concat, and ONNX Runtime's kernels read and write one type.
        zero, steps = np.uint8(128), 127
    scale = _stored(np.array(max(span.peak, SMALLEST_PEAK) / steps, np.float32), target)
    name = f"{value.name}/int8"
    grid = [
        add_constant(graph, f"{name}/{role}", np.asarray(part)) for role, part in (("scale", scale), ("zero", zero))
    ]
    integers = add_node(graph, "QuantizeLinear", f"{name}/Q", [value, *grid], ir.DataType.from_numpy(zero.dtype))
    return add_node(graph, "DequantizeLinear", f"{name}/DQ", [integers, *grid])


def _quantize_weights(node: ir.Node, kernel: np.ndarray, scales: np.ndarray) -> None:
    graph, axis = node.graph, output_axis(node)
    assert graph is not None
    along = [-1 if index == axis else 1 for index in range(kernel.ndim)]
    parts = {
        "integers": np.rint(kernel / scales.reshape(along)).clip(-127, 127).astype(np.int8),
        "scales": scales,
        "zeros": np.zeros(scales.shape, np.int8),
    }
    inputs = [add_constant(graph, f"{node.name}/{name}", array) for name, array in parts.items()]
    node.replace_input_with(1, add_node(graph, "DequantizeLinear", f"{node.name}/DQ", inputs, axis=axis))


def _stored(scale: np.ndarray, target: Target) -> np.ndarray:
    """Returns a scale that survives becoming FP16, where a dead channel's would become 0."""
    if target.float_precision == "fp32":
        return scale
    return np.maximum(scale, SMALLEST_HALF).astype(np.float16).astype(np.float32)
