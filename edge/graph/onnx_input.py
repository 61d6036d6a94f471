"""Gives a user's ONNX graph the input that every runtime here feeds: FP32 (1, channels, height, width)."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edge.errors import EdgeError
from edge.graph.edit import FLOAT, HALF, add_node, constant, set_constant
from edge.graph.simplify import INPUT_NAME

OTHER_FLOATS = (HALF, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)
# The input of each of these operators that lists the sides of its output, the batch first.
SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}


class InputForm(NamedTuple):
    """What the model takes. A side is None where any length will do."""

    batch: int | None
    channels: int
    height: int | None
    width: int | None
    is_channels_last: bool
    has_batch_axis: bool
    is_bytes: bool  # It takes grey levels as uint8, and scales them itself.


def input_form(model: ir.Model, name: object) -> InputForm:
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    found = ", ".join(f"{value.name} {value.shape}" for value in inputs)
    refusal = EdgeError(f"{name} takes {found}. Export it with one input of (1, 1 or 3, height, width).")
    if len(inputs) != 1 or len(inputs[0].shape or ()) not in (3, 4):
        raise refusal
    if inputs[0].dtype not in (FLOAT, ir.DataType.UINT8, *OTHER_FLOATS):
        raise EdgeError(f"{name} takes {inputs[0].dtype}. Export it with a float32 or uint8 input.")

    sides = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape or ()]
    has_batch_axis = len(sides) == 4
    batch = sides.pop(0) if has_batch_axis else 1
    is_channels_last = sides[0] not in (1, 3)
    channels = sides.pop(-1 if is_channels_last else 0)
    if channels not in (1, 3):
        raise refusal
    height, width = sides
    is_bytes = inputs[0].dtype == ir.DataType.UINT8
    return InputForm(batch, channels, height, width, is_channels_last, has_batch_axis, is_bytes)


def adapt_input(model: ir.Model, form: InputForm, shape: tuple[int, int, int], batch: int = 1) -> None:
    """Edits the graph in place, to compute in FP32 on a batch of inputs of (channels, height, width)."""
    graph = model.graph
    for index, node in enumerate(graph):
        node.name = node.name or f"{node.op_type}_{index}"
        _widen_to_fp32(node)
        if form.batch not in (batch, None):
            _set_batch_to_one(node, form.batch)
        for value in node.outputs:
            value.type = value.shape = None  # They may hold for another size or type.

    own = next(value for value in graph.inputs if not value.is_initializer())
    value = frame = ir.val(INPUT_NAME, FLOAT, ir.Shape((batch, *shape)))
    if form.is_channels_last:
        value = add_node(graph, "Transpose", "edge/channels_last", [value], perm=[0, 2, 3, 1])
    if not form.has_batch_axis:
        value = add_node(graph, "Squeeze", "edge/unbatched", [value, [0]])
    own.replace_all_uses_with(value)
    graph.inputs[:] = [frame]


def _widen_to_fp32(node: ir.Node) -> None:
    """FP16 weights and casts become FP32, which holds each of their values exactly."""
    if node.op_type == "Cast" and node.attributes.get_int("to") in OTHER_FLOATS:
        node.attributes["to"] = ir.AttrInt64("to", FLOAT)
    filling = node.attributes.get_tensor("value") if node.op_type == "ConstantOfShape" else None
    if filling is not None and filling.dtype in OTHER_FLOATS:
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(filling.numpy().astype(np.float32)))
    for index, value in enumerate(node.inputs):
        array = constant(value)
        if array is not None and ir.DataType.from_numpy(array.dtype) in OTHER_FLOATS:
            set_constant(node, index, array.astype(np.float32))


def _set_batch_to_one(node: ir.Node, batch: int | None) -> None:
    index = SHAPE_INPUTS.get(node.op_type, len(node.inputs))
    sides = constant(node.inputs[index]) if index < len(node.inputs) else None
    if sides is not None and sides.size > 1 and sides[0] == batch:
        set_constant(node, index, np.array([1, *sides[1:]], sides.dtype))
