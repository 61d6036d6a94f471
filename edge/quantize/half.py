"""Writes FP16 into a graph, leaving in FP32 what FP16 would spoil."""

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir

from edge.graph.edit import FLOAT, HALF, add_constant, add_node, constant, is_named, operand, tidied
from edge.graph.probe import peaks_over
from edge.graph.rewrites import PLAIN_NORM

LARGEST_HALF, SMALLEST_HALF = 65504.0, 2.0**-14
HEADROOM = 8  # This allows for frames brighter than any in the calibration set.
# These are norms and their parts, long sums, and operators whose attributes fix their type.
ALWAYS_FP32 = {
    *("LayerNormalization", "InstanceNormalization", "GroupNormalization", "BatchNormalization"),
    *("ReduceMean", "ReduceSum", "ReduceL2", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Softplus"),
    *("Cast", "CastLike", "Constant", "ConstantOfShape", "Range", "If", "Loop", "Scan"),
}
# These round nothing and cannot overflow.
ONLY_MOVES = {
    *("Relu", "MaxPool", "Concat", "Split", "Slice", "Gather", "Reshape", "Transpose", "DepthToSpace"),
    *("Pad", "Squeeze", "Unsqueeze", "Flatten", "Identity"),
}


def fp32_nodes(model: ir.Model, tiles: Iterable[np.ndarray], names: tuple[str, ...]) -> dict[str, str]:
    """Returns the nodes that must not become FP16, each with the reason."""
    computed = [value for node in model.graph if node.op_type not in ONLY_MOVES for value in _floats(node.outputs)]
    peaks = peaks_over(model, [*model.graph.inputs, *computed], tiles)
    reasons = {}
    for node in model.graph:
        values = _floats([*node.inputs, *node.outputs])
        constants = [np.abs(array) for array in map(constant, values) if array is not None and array.size]
        peak = np.max([0.0, *(peaks.get(value, 0.0) for value in values), *(array.max() for array in constants)])
        has_tiny_constant = any(array.size == 1 and 0 < array.item() < SMALLEST_HALF for array in constants)
        if is_named(node, names):
            reason = "the network or the calibration recipe keeps it in FP32"
        elif not peak <= LARGEST_HALF / HEADROOM:
            reason = f"reaches {peak:.3g}, too near FP16's limit"
        elif node.op_type in ALWAYS_FP32 or has_tiny_constant or _is_part_of_a_norm(node):
            reason = "needs FP32's precision"
        else:
            continue
        reasons[node.name or ""] = reason
        if node.op_type in ONLY_MOVES:
            peaks |= dict.fromkeys(node.outputs, peak)
    return reasons


def _is_part_of_a_norm(node: ir.Node) -> bool:
    """A norm that is written out squares its input, and divides by a square root."""
    if node.op_type == "Mul" and node.inputs[0] is node.inputs[1]:
        return True
    divisor = operand(node, 1).producer() if node.op_type == "Div" else None
    return (divisor is not None and divisor.op_type == "Sqrt") or is_named(node, [PLAIN_NORM])


def _floats(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    return [value for value in values if value is not None and value.dtype == FLOAT]


def to_half(model: ir.Model, keep_fp32: Iterable[str]) -> ir.Model:
    """The graph's own input and output stay FP32."""
    model, kept = model.clone(), set(keep_fp32)
    graph, opset = model.graph, model.opset_imports[""]
    converted: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def typed(value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in converted:
            name, array = f"{value.name}/{dtype.short_name()}", constant(value)
            if array is None:
                converted[value, dtype] = add_node(graph, "Cast", name, [value], dtype, to=dtype)
            else:
                converted[value, dtype] = add_constant(graph, name, array.astype(dtype.numpy()))
        return converted[value, dtype]

    for node in list(graph):
        floats = [i for i, value in enumerate(node.inputs) if value is not None and value.dtype in (FLOAT, HALF)]
        flexible = [index for index in floats if _takes_half(node, index, opset)]
        ends_graph = any(output.is_graph_output() for output in node.outputs)
        # Moving FP32 data needs no conversion; whichever node computes next decides.
        moves_fp32 = node.op_type in ONLY_MOVES and all(operand(node, index).dtype == FLOAT for index in floats)
        is_half = bool(flexible) and not (node.name in kept or ends_graph or moves_fp32)
        for index in floats:
            dtype = HALF if is_half and index in flexible else FLOAT
            node.replace_input_with(index, typed(operand(node, index), dtype))
        for output in node.outputs:
            if is_half and output.dtype == FLOAT:
                output.type = ir.TensorType(HALF)
    return tidied(model)


def _takes_half(node: ir.Node, index: int, opset: int) -> bool:
    schema = onnx.defs.get_schema(node.op_type, opset)
    is_region = node.op_type == "Resize" and index == 1
    return not is_region and "tensor(float16)" in schema.inputs[min(index, len(schema.inputs) - 1)].types
