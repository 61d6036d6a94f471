"""Decides which tensors are INT8, so that data stays INT8 from one layer to the next."""

from collections.abc import Collection

import onnx_ir as ir

from edge.graph.edit import constant, only_reader, operand
from edge.targets import Target

# Each output of these is one of the values of their first input, so they commute with rounding.
SELECTING = {"MaxPool", "Gather", "Reshape", "Transpose"}


def written_by(layer: ir.Node) -> ir.Value:
    """Returns the layer's result after its ReLU or ReLU6, which runtimes fuse with it."""
    activation = only_reader(layer, "Relu", "Clip")
    return (activation or layer).outputs[0]


def is_never_negative(value: ir.Value) -> bool:
    node = value.producer()
    if node is None or node.op_type != "Clip":
        return node is not None and node.op_type == "Relu"
    lowest = constant(node.inputs[1]) if len(node.inputs) > 1 else None
    return lowest is not None and bool(lowest >= 0)


def selects(node: ir.Node) -> bool:
    is_nearest = node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest"
    return is_nearest or node.op_type in SELECTING


def origin_of(value: ir.Value) -> ir.Value:
    """Returns the tensor from which this one's values were selected."""
    node = value.producer()
    return origin_of(operand(node, 0)) if node is not None and selects(node) else value


def int8_writers(model: ir.Model, layers: Collection[str], target: Target) -> list[ir.Node]:
    """Returns the INT8 layers whose result is quantized for all of its readers, so that they write no float."""

    def ends_in_int8(value: ir.Value) -> bool:
        return not value.is_graph_output() and all(map(leads_to_int8, value.consumers()))

    def leads_to_int8(reader: ir.Node) -> bool:
        passes_it_on = selects(reader) or reader.op_type == "Add"
        return reader.name in layers or (passes_it_on and ends_in_int8(reader.outputs[0]))

    nodes = [node for node in model.graph if node.name in layers]
    if target.quantized_outputs:
        return nodes
    # A layer with no activation is left out, because runtimes fuse it with the sum that follows.
    return [node for node in nodes if is_never_negative(written_by(node)) and ends_in_int8(written_by(node))]
