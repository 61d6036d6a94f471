"""Finds the layers after a network's screen, and how far around a pixel they look."""

from dataclasses import dataclass

import onnx_ir as ir

from edge.graph.edit import only_reader, operand

# Concat and Split only join the heads for one sigmoid and part them again.
POINTWISE = {"Relu", "Sigmoid", "Add", "Mul", "QuantizeLinear", "DequantizeLinear", "Concat", "Split"}


@dataclass(frozen=True)
class Tail:
    """The nodes that the screen does not depend on. Distances are in the frame's pixels."""

    margins: dict[ir.Node, int]  # around a region, over which each node must run for the region to come out exact
    width: int  # of the frame

    def stride(self, value: ir.Value) -> int:
        return self.width // sides(value)[3]


def sides(value: ir.Value) -> tuple[int, ...]:
    assert value.shape is not None
    return value.shape.numpy()


def find_tail(graph: ir.Graph) -> Tail | None:
    """For a graph whose outputs are the probabilities and the screen. None if the tail reads the whole frame."""
    probability, screen = graph.outputs
    trunk, varying = {screen.producer()}, set(graph.inputs)
    for node in reversed(graph):
        trunk.update(node.predecessors() if node in trunk else ())
    for node in graph:
        varying.update(node.outputs if varying.intersection(node.inputs) else ())
    nodes = [node for node in graph if node not in trunk and node.outputs[0] in varying]
    if any(node.op_type not in {*POINTWISE, "Conv", "DepthToSpace"} for node in nodes):
        return None

    tail, needed = Tail({}, sides(probability)[3]), {probability: 0}
    levels: dict[int, list[ir.Node]] = {}
    for node in reversed(nodes):
        stride = tail.stride(operand(node, 0))
        margin = _rounded_up(max(needed[value] for value in node.outputs), stride) + _reach(node) * stride
        for value in varying.intersection(node.inputs):
            needed[value] = max(margin, needed.get(value, 0))
        levels.setdefault(tail.stride((only_reader(node, "DepthToSpace") or node).outputs[0]), []).append(node)
    for level in levels.values():  # one window for a level: cropping after every layer costs more than it saves
        read = [value for node in level for value in varying.intersection(node.inputs)]
        margin = _rounded_up(max(needed[value] for value in read), max(map(tail.stride, read)))
        tail.margins.update(dict.fromkeys(level, margin))
    return tail


def _reach(node: ir.Node) -> int:
    return max(node.attributes.get_ints("pads", [0])) if node.op_type == "Conv" else 0


def _rounded_up(distance: int, multiple: int) -> int:
    return -(-distance // multiple) * multiple
