"""Writes INT8 into a graph as Q/DQ pairs, placed where runtimes fuse them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_constant, add_node, operand, output_axis, tidied
from edge.quantize.half import SMALLEST_HALF
from edge.targets import Target


class Range(NamedTuple):
    peak: float
    is_unsigned: bool


@dataclass(frozen=True)
class LayerScales:
    input_range: Range
    weight_scales: np.ndarray  # There is one for each output channel.
    weights: np.ndarray  # These are on the scales' grid already, or are to be rounded to it.


def with_int8(model: ir.Model, layers: Mapping[str, LayerScales], target: Target) -> ir.Model:
    """Quantizes those layers' inputs and weights. Biases and outputs stay float."""
    model = model.clone()
    quantized: dict[ir.Value, ir.Value] = {}

    def quantize(value: ir.Value, span: Range) -> ir.Value:
        """A tensor has one pair, which its readers share."""
        if value not in quantized:
            quantized[value] = _add_pair(model.graph, value, span, target)
        return quantized[value]

    for node in [node for node in model.graph if node.name in layers]:
        scales, source = layers[node.name or ""], operand(node, 0)
        pool = source.producer()
        is_pooled = pool and pool.op_type == "MaxPool" and all(reader.name in layers for reader in source.consumers())
        if (
            pool
            and is_pooled
            and scales.input_range.is_unsigned
            and target.unsigned_activations
            and source not in quantized
        ):
            # Pooling keeps the peak and commutes with rounding: the layer before it can then write INT8.
            pool.replace_input_with(0, quantize(operand(pool, 0), scales.input_range))
        node.replace_input_with(0, quantize(source, scales.input_range))
        _quantize_weights(node, scales.weights, _stored(scales.weight_scales, target))
    return tidied(model)


def _add_pair(graph: ir.Graph, value: ir.Value, span: Range, target: Target) -> ir.Value:
    """TensorRT reads UINT8 as INT8 with the same scale, and so would lose the bright half."""
    is_unsigned = span.is_unsigned and target.unsigned_activations
    scale = _stored(np.array(span.peak / (255 if is_unsigned else 127), np.float32), target)
    zero = np.array(0, np.uint8 if is_unsigned else np.int8)
    name = f"{value.name}/int8"
    grid = add_constant(graph, f"{name}/scale", np.asarray(scale)), add_constant(graph, f"{name}/zero", zero)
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
