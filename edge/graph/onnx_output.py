"""Gives a user's ONNX graph the output that every runtime here reads: probabilities (1, 1, height, width).

What an output holds is decided from the values that it gives, since many operators may follow a sigmoid.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from edge.errors import EdgeError
from edge.graph.edit import add_node
from edge.graph.simplify import OUTPUT_NAME

OutputKind = Literal["logits", "probabilities"]
SMALLEST_MAP_SIDE = 8
ROUNDING_SLACK, CUBIC_OVERSHOOT = 1e-3, 0.3  # Probabilities may lie this far outside 0 to 1.
RELABELLING = {"Cast", "Squeeze", "Unsqueeze", "Reshape", "Identity", "Resize"}


def undo_argmax(graph: ir.Graph) -> None:
    """An output that names each pixel's best class is replaced by the scores that it compares."""
    for place, output in enumerate(list(graph.outputs)):
        node = output.producer()
        while node is not None and node.op_type in RELABELLING and node.inputs[0] is not None:
            node = node.inputs[0].producer()
        if node is not None and node.op_type == "ArgMax":
            scores = add_node(graph, "Identity", f"edge/scores{place}", node.inputs[:1])
            scores.name, output.name = output.name, f"{output.name}/classes"
            graph.outputs[place] = scores


def chosen_output(samples: Mapping[str, np.ndarray], wanted: str | None, name: object) -> str:
    """`samples` holds what each output gave. Unless one is wanted, the largest map is the result."""
    if wanted and wanted not in samples:
        raise EdgeError(f"{name} has no output {wanted}. Give --output-name one of: {', '.join(samples)}.")
    offered = {wanted: samples[wanted]} if wanted else samples
    maps = {output: _as_maps(values) for output, values in offered.items()}
    areas = {output: math.prod(each.shape[2:]) for output, each in maps.items() if each is not None}
    if not areas:
        shapes = " and ".join(str(values.shape[1:]) for values in offered.values())
        raise EdgeError(f"{name} gives {shapes}, not a map of one or two classes. Export it with such an output.")
    largest = [output for output, area in areas.items() if area == max(areas.values())]
    if len(largest) > 1:
        raise EdgeError(f"{name} gives several maps of one size. Give --output-name one of: {', '.join(largest)}.")
    return largest[0]


def output_kind(graph: ir.Graph, samples: np.ndarray, stated: OutputKind | None, name: object) -> OutputKind:
    if samples.dtype.kind != "f" or set(np.unique(samples)) == {0, 1}:
        raise EdgeError(f"{name} gives a finished mask, not scores. Export it without its last threshold.")
    if not np.isfinite(samples).all():
        raise EdgeError(f"{name} gives NaN or infinity in FP32. Check --mean and --std, or export it again.")
    lowest, highest = samples.min(), samples.max()
    slack = CUBIC_OVERSHOOT if _resizes_cubically(graph) else ROUNDING_SLACK
    is_bounded = -slack <= lowest and highest <= 1 + slack
    if is_bounded and stated == "logits":
        raise EdgeError(f"{name} gives values from 0 to 1 already. Use --output probabilities.")
    if is_bounded:
        return "probabilities"
    maps = _as_maps(samples)
    if maps is not None and maps.shape[1] == 1 and lowest >= 0:  # As logits, every pixel would be a target.
        span = f"{lowest:.3g} to {highest:.3g}"
        raise EdgeError(f"{name} gives values from {span}. Export it to give logits, or probabilities from 0 to 1.")
    if stated == "probabilities":
        raise EdgeError(f"{name} gives values outside 0 to 1. Use --output logits.")
    return "logits"


def end_in_probability(
    graph: ir.Graph, value: ir.Value, samples: np.ndarray, kind: OutputKind, size: tuple[int, int]
) -> None:
    """Makes the graph's only output a probability map of `size`, which is (height, width)."""

    def then(op_type: str, source: ir.Value, *constants: Any, **attributes: Any) -> ir.Value:
        return add_node(graph, op_type, f"edge/{op_type}{len(graph)}", [source, *constants], **attributes)

    maps = _as_maps(samples)
    assert maps is not None
    _, classes, height, width = maps.shape
    graph.outputs.clear()
    value.name = "edge/result"
    if _is_channels_last(samples):
        value = then("Transpose", then("Reshape", value, [1, height, width, classes]), perm=[0, 3, 1, 2])
    value = then("Reshape", value, [1, classes, height, width])
    if classes == 2:  # The first is the background.
        background, target = (then("Slice", value, [place], [place + 1], [1]) for place in (0, 1))
        value = then("Sub", target, background) if kind == "logits" else target
    if (height, width) != size:
        value = then("Resize", value, None, None, [1, 1, *size], mode="linear")
    if kind == "logits":
        value = then("Sigmoid", value)
    elif _resizes_cubically(graph):
        value = then("Clip", value, np.float32(0), np.float32(1))
    value.name, value.shape = OUTPUT_NAME, ir.Shape((1, 1, *size))
    graph.outputs.append(value)


def _as_maps(samples: np.ndarray) -> np.ndarray | None:
    """Arranges an output's samples as (samples, classes, height, width), if it is a map of one or two classes."""
    sides = [side for side in samples.shape[1:] if side > 1]
    maps = samples.reshape(len(samples), *sides)
    if _is_channels_last(samples):
        maps = np.moveaxis(maps, -1, 1)
    elif len(sides) == 2:
        maps = maps[:, None]
    is_map = maps.ndim == 4 and maps.shape[1] <= 2 and min(maps.shape[2:]) >= SMALLEST_MAP_SIDE
    return maps if is_map else None


def _is_channels_last(samples: np.ndarray) -> bool:
    sides = [side for side in samples.shape[1:] if side > 1]
    return len(sides) == 3 and sides[-1] == 2


def _resizes_cubically(graph: ir.Graph) -> bool:
    return any(node.op_type == "Resize" and node.attributes.get_string("mode") == "cubic" for node in graph)
