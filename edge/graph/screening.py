"""Runs a network's finest layers only where a coarse output, the screen, sees something like a target.

The frame is cut into cells. A suspect cell is computed in a window that holds all it depends on, so it comes out
exactly as in the whole frame; the others are 0. Shapes stay static: the graph branches to the smallest batch of
windows that holds every suspect, or else to the whole frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import onnx_ir as ir

from edge.graph.edit import operand, tidied, weights
from edge.graph.scope import Scope
from edge.graph.tail import Tail, find_tail, sides
from edge.graph.windows import CELL, Windows
from edge.runtime.backend import WHOLE_FRAME_MARK

CELLS_TO_A_WINDOW = (64, 32, 16)  # in each branch; at about 6, windows cost as much as the whole frame
FEWEST_WINDOWS = 4  # one target may touch that many cells


def batch_sizes(cells: int) -> list[int]:
    """Empty for a frame so small that windows would save nothing."""
    return [cells // share for share in CELLS_TO_A_WINDOW if cells // share >= FEWEST_WINDOWS]


def unscreened(model: ir.Model) -> ir.Model:
    if len(model.graph.outputs) == 1:
        return model
    model = model.clone()
    del model.graph.outputs[1:]
    return tidied(model)


def with_cell_scores(model: ir.Model) -> ir.Model:
    """The screen's logits become one for each cell: the highest in it, or next to it."""
    model = model.clone()
    graph = model.graph
    step = CELL * sides(graph.outputs[1])[3] // sides(graph.outputs[0])[3]
    scope = Scope(graph)
    pooled = scope("MaxPool", graph.outputs[1], kernel_shape=[step + 2] * 2, strides=[step] * 2, pads=[1] * 4)
    graph.outputs[1] = scope("Reshape", pooled, [-1])
    graph.outputs[1].dtype = ir.DataType.FLOAT
    return tidied(model)


def screened(model: ir.Model, level: float, for_openvino: bool) -> ir.Model:
    """`model` comes from `with_cell_scores`. A cell is suspect if its score is above `level`."""
    model = model.clone()
    graph, scope = model.graph, Scope(model.graph)
    (probability, scores), tail = graph.outputs, find_tail(graph)
    assert tail is not None
    mark = scope("Sub", scope("Gather", scope("Reshape", graph.inputs[0], [-1]), [0]), np.float32(WHOLE_FRAME_MARK / 2))
    is_suspect = scope("Greater", scope("Max", scores, mark), np.float32(level))
    suspects = scope("ReduceSum", scope("Cast", is_suspect, to=ir.DataType.FLOAT), keepdims=0)

    @cache
    def channels_last(value: ir.Value) -> ir.Value:
        """As processors hold INT8 tensors already. A branch would otherwise have its inputs reordered."""
        return scope("Transpose", value, perm=[0, 2, 3, 1])

    def choice(at: Scope, counts: list[int]) -> ir.Value:
        if not counts:
            return _Copy(at, tail, channels_last, for_openvino).of(probability, None)
        return at(
            "If",
            at("Greater", suspects, np.float32(counts[0])),
            then_branch=at.branch(lambda inner: choice(inner, counts[1:]), probability),
            else_branch=at.branch(lambda inner: in_windows(inner, counts[0]), probability),
        )

    def in_windows(at: Scope, count: int) -> ir.Value:
        windows = Windows(at, at("TopK", scores, [count], result=1), count, sides(probability)[2:])
        return windows.pasted(_Copy(at, tail, channels_last, for_openvino, windows).of(probability, 0))

    result = choice(scope, batch_sizes(sides(scores)[0]))
    result.type, result.shape = probability.type, probability.shape
    result.name, probability.name = probability.name, result.name
    graph.outputs[:] = [result]
    return tidied(model)


@dataclass
class _Copy:
    """The tail once more, inside a branch."""

    scope: Scope
    tail: Tail
    channels_last: Callable[[ir.Value], ir.Value]
    for_openvino: bool
    windows: Windows | None = None
    made: dict[tuple[ir.Value, int | None], ir.Value] = field(default_factory=dict)

    def of(self, value: ir.Value, margin: int | None) -> ir.Value:
        """`value` over windows of that margin."""
        node = value.producer()
        if node is None:
            return value
        if (value, margin) not in self.made:
            is_weights = operand(node, 0).is_initializer()
            if is_weights or (node in self.tail.margins and margin in (None, self.tail.margins[node])):
                self._repeat(node, margin)
            elif node.op_type == "DequantizeLinear":
                self.made[value, margin] = self._dequantized(self._moved(operand(node, 0), margin), node)
            else:
                self.made[value, margin] = self._moved(value, margin)
        return self.made[value, margin]

    def _repeat(self, node: ir.Node, margin: int | None) -> None:
        inputs, attributes = [self.of(value, margin) for value in node.inputs if value], dict(node.attributes)
        if node.op_type == "Split":  # its sizes were the frame's
            inputs, attributes["num_outputs"] = inputs[:1], ir.AttrInt64("num_outputs", len(node.outputs))
        copies = self.scope.add(node.op_type, node.name or "", inputs, attributes, len(node.outputs))
        self.made |= {(value, margin): copy for value, copy in zip(node.outputs, copies, strict=True)}

    def _dequantized(self, integers: ir.Value, like: ir.Node) -> ir.Value:
        scope, grid = self.scope, like.inputs[1:]
        floats = scope("DequantizeLinear", integers, *grid)
        if not self.for_openvino:
            return floats
        # It runs a layer in INT8 only behind a quantizer, and drops one that plainly changes nothing.
        nudged = scope("Add", floats, weights(like) / 8)
        return scope("DequantizeLinear", scope("QuantizeLinear", nudged, *grid), *grid)

    def _moved(self, value: ir.Value, margin: int | None) -> ir.Value:
        outer = self.tail.margins.get(value.producer())  # type: ignore[arg-type]
        if outer is None:
            source = self.channels_last(value)
        else:
            source = self.scope("Transpose", self.of(value, outer), perm=[0, 2, 3, 1])
        if self.windows and margin is not None:
            source = self.windows.cut(source, sides(value)[1], self.tail.stride(value), outer, margin)
        return self.scope("Transpose", source, perm=[0, 3, 1, 2])
