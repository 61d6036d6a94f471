"""Counts a graph's multiply-adds, by layer and by precision."""

import math
from collections import Counter

import onnx_ir as ir

from edge.graph.edit import HALF, WEIGHTED, operand
from edge.targets import Precision


def multiply_adds(node: ir.Node) -> int:
    """Counts those of a convolution or a matrix product, for one input."""
    source, kernel, result = (_sides(value) for value in (operand(node, 0), operand(node, 1), node.outputs[0]))
    if not (source and kernel and result):
        return 0
    if node.op_type == "Conv":
        return math.prod(result) * math.prod(kernel[1:])
    if node.op_type == "ConvTranspose":
        return math.prod(source) * math.prod(kernel[1:])
    return math.prod(result) * source[0 if node.attributes.get_int("transA", 0) else -1]


def multiply_adds_by_precision(model: ir.Model) -> dict[Precision, int]:
    totals: Counter[Precision] = Counter()
    for node in model.graph:
        if node.op_type in WEIGHTED:
            totals[precision_of(node)] += multiply_adds(node)
    return dict(totals.most_common())


def precision_of(layer: ir.Node) -> Precision:
    producers = [operand(layer, index).producer() for index in (0, 1)]
    if all(producer and producer.op_type == "DequantizeLinear" for producer in producers):
        return "int8"
    return "fp16" if layer.outputs[0].dtype == HALF else "fp32"


def _sides(value: ir.Value) -> tuple[int, ...]:
    """The result is empty if the shape depends on the input's values."""
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else ()
