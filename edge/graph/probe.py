"""Runs a graph in ONNX Runtime to look at its tensors."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_node, serialized, tidied
from edge.runtime.onnx_runtime import cpu_session

Summary = Callable[[ir.Graph, ir.Value], ir.Value]


class Probe:
    """Call it with an input to get the given tensors, or the graph's outputs. Q/DQ pairs are computed as written.

    `summary` adds nodes that reduce each tensor inside the graph, so that large ones need not all be held at once.
    """

    def __init__(self, model: ir.Model, values: Sequence[ir.Value] = (), summary: Summary | None = None) -> None:
        if values:
            model = model.clone()
            copies = ir.convenience.create_value_mapping(model.graph)
            watched = [copies[value.name or ""] for value in values]
            model.graph.outputs[:] = [summary(model.graph, value) for value in watched] if summary else watched
            tidied(model)
        self._session = cpu_session(serialized(model), fuse_int8=False)
        self._input_name = model.graph.inputs[0].name

    def __call__(self, tile: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self._input_name: tile})


def add_peak(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """Adds nodes that give the tensor's largest magnitude."""
    magnitude = add_node(graph, "Abs", f"{value.name}/magnitude", [value])
    return add_node(graph, "ReduceMax", f"{value.name}/peak", [magnitude], keepdims=0)


def peaks_over(model: ir.Model, values: Sequence[ir.Value], tiles: Iterable[np.ndarray]) -> dict[ir.Value, float]:
    """Returns the largest magnitude that each of the tensors reaches."""
    if not values:
        return {}
    probe = Probe(model, values, add_peak)
    peaks = np.max([probe(tile) for tile in tiles], axis=0)
    return dict(zip(values, peaks.tolist(), strict=True))
