"""Writes FP16 into a graph, leaving in FP32 what FP16 would spoil."""

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir

from edge.graph.edit import add_constant, add_node, constant, serialized, tidied
from edge.runtime.onnx_runtime import cpu_session

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST_HALF, SMALLEST_HALF = 65504.0, 2.0**-14
HEADROOM = 8  # for frames brighter than any in the calibration set
# Norms and their parts, long sums, and operators whose attributes fix their type.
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


def fp32_nodes(model: ir.Model, frames: Iterable[np.ndarray], names: tuple[str, ...]) -> dict[str, str]:
    """The nodes that must not become FP16, each with the reason."""
    peaks, reasons = _peaks(model, frames), {}
    for node in model.graph:
        name, values = node.name or "", [v for v in (*node.inputs, *node.outputs) if v is not None and v.dtype == FLOAT]
        arrays = [np.abs(array) for value in values if (array := constant(value)) is not None and array.size]
        peak = np.max([0.0, *(peaks.get(value.name, 0.0) for value in values), *(array.max() for array in arrays)])
        if any(part in name for part in names):
            reasons[name] = "named in the calibration recipe"
        elif not peak <= LARGEST_HALF / HEADROOM:
            reasons[name] = f"reaches {peak:.3g}, too near FP16's limit"
        elif node.op_type in ALWAYS_FP32 or any(a.size == 1 and 0 < a.item() < SMALLEST_HALF for a in arrays):
            reasons[name] = "needs FP32's precision"
        if name in reasons and node.op_type in ONLY_MOVES:
            peaks |= dict.fromkeys((output.name for output in node.outputs), peak)
    return reasons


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
            converted[value, dtype] = (
                add_node(graph, "Cast", name, [value], dtype, to=dtype)
                if array is None
                else add_constant(graph, name, array.astype(dtype.numpy()))
            )
        return converted[value, dtype]

    for node in list(graph):
        floats = [i for i, value in enumerate(node.inputs) if value is not None and value.dtype in (FLOAT, HALF)]
        flexible = [index for index in floats if _takes_half(node, index, opset)]
        ends_graph = any(output.is_graph_output() for output in node.outputs)
        # Moving FP32 data needs no conversion; whichever node computes next decides.
        moves_fp32 = node.op_type in ONLY_MOVES and all(node.inputs[i].dtype == FLOAT for i in floats)  # type: ignore[union-attr]
        is_half = bool(flexible) and not (node.name in kept or ends_graph or moves_fp32)
        for index in floats:
            value = node.inputs[index]
            assert value is not None
            node.replace_input_with(index, typed(value, HALF if is_half and index in flexible else FLOAT))
        for output in node.outputs:
            if is_half and output.dtype == FLOAT:
                output.type = ir.TensorType(HALF)
    return tidied(model)


def add_peak(graph: ir.Graph, value: ir.Value) -> ir.Value:
    magnitude = add_node(graph, "Abs", f"{value.name}/magnitude", [value], FLOAT)
    return add_node(graph, "ReduceMax", f"{value.name}/peak", [magnitude], FLOAT, keepdims=0)


def _takes_half(node: ir.Node, index: int, opset: int) -> bool:
    schema = onnx.defs.get_schema(node.op_type, opset)
    is_region = node.op_type == "Resize" and index == 1
    return not is_region and "tensor(float16)" in schema.inputs[min(index, len(schema.inputs) - 1)].types


def _peaks(model: ir.Model, frames: Iterable[np.ndarray]) -> dict[str | None, float]:
    """The largest magnitude that each computed tensor reaches."""
    graph = (probe := model.clone()).graph
    values = [v for node in graph if node.op_type not in ONLY_MOVES for v in node.outputs if v.dtype == FLOAT]
    values += list(graph.inputs)
    graph.outputs.extend([add_peak(graph, value) for value in values])
    session = cpu_session(serialized(tidied(probe)))
    peaks = np.max([session.run(None, {graph.inputs[0].name: frame})[1:] for frame in frames], axis=0)
    return {value.name: float(peak) for value, peak in zip(values, peaks, strict=True)}
