"""Writes INT8 into a graph as Q/DQ pairs, placed where runtimes fuse them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_constant, add_node, operand, output_axis, tidied
from edge.quantize.half import FLOAT, SMALLEST_HALF


@dataclass(frozen=True)
class LayerScales:
    input_scale: float
    input_is_unsigned: bool
    weight_scales: np.ndarray  # one for each output channel
    weights: np.ndarray  # on those scales' grid already, or to be rounded to it


def with_int8(model: ir.Model, layers: dict[str, LayerScales], for_tensorrt: bool) -> ir.Model:
    """Quantizes those layers' inputs and weights. Biases and outputs stay float."""
    model = model.clone()
    graph, quantized = model.graph, dict[ir.Value, ir.Value]()

    def quantize(value: ir.Value, scales: LayerScales) -> ir.Value:
        """One pair for each tensor, shared by its readers."""
        if value not in quantized:
            scale, integer = np.array(scales.input_scale, np.float32), np.uint8 if scales.input_is_unsigned else np.int8
            if for_tensorrt:  # which reads UINT8 as INT8 with the same scale, and so loses the bright half
                scale, integer = _as_half(scale * 255 / 127 if scales.input_is_unsigned else scale), np.int8
            name = f"{value.name}/int8"
            grid = [
                add_constant(graph, f"{name}/{n}", np.array(v)) for n, v in (("scale", scale), ("zero", integer(0)))
            ]
            dtype = ir.DataType.from_numpy(np.dtype(integer))
            integers = add_node(graph, "QuantizeLinear", f"{name}/Q", [value, *grid], dtype)
            quantized[value] = add_node(graph, "DequantizeLinear", f"{name}/DQ", [integers, *grid], FLOAT)
        return quantized[value]

    for node in [node for node in graph if node.name in layers]:
        scales, source = layers[node.name or ""], operand(node, 0)
        pool = source.producer()
        is_pooled = pool and pool.op_type == "MaxPool" and all(reader.name in layers for reader in source.consumers())
        if pool and is_pooled and scales.input_is_unsigned and not for_tensorrt and source not in quantized:
            # Pooling keeps the peak and commutes with rounding: the layer before it can then write INT8.
            pool.replace_input_with(0, quantize(operand(pool, 0), scales))
        node.replace_input_with(0, quantize(source, scales))
        _quantize_weights(
            node, scales.weights, _as_half(scales.weight_scales) if for_tensorrt else scales.weight_scales
        )
    return tidied(model)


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
    node.replace_input_with(1, add_node(graph, "DequantizeLinear", f"{node.name}/DQ", inputs, FLOAT, axis=axis))


def _as_half(scale: np.ndarray) -> np.ndarray:
    """A scale that survives becoming FP16, where a dead channel's would become 0."""
    return np.maximum(scale, SMALLEST_HALF).astype(np.float16).astype(np.float32)
