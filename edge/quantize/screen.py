"""Decides whether a network's screen is worth using, and how faint a sign of a target it must heed."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from edge.graph.edit import serialized
from edge.graph.screening import batch_sizes, with_cell_scores
from edge.graph.tail import find_tail, sides
from edge.graph.windows import CELL
from edge.runtime.onnx_runtime import cpu_session

SAFETY = 5.0  # logits: the screen heeds odds 150 times longer than the threshold's, or than any target's seen


def can_screen(graph: ir.Graph) -> bool:
    if len(graph.outputs) == 1 or not batch_sizes(math.prod(sides(graph.outputs[0])) // CELL**2):
        return False
    tail = find_tail(graph)
    return tail is not None and CELL + 2 * max(tail.margins.values()) <= min(sides(graph.outputs[0])[2:])


def screen_level(model: ir.Model, tiles: Iterable[np.ndarray], threshold: float) -> float | None:
    """None if most tiles would run whole, as they do when the screen has had little training."""
    session = cpu_session(serialized(with_cell_scores(model)))
    lowest, scores = min(0, math.log(threshold / (1 - threshold))), []
    for tile in tiles:
        probability, cells = session.run(None, {model.graph.inputs[0].name: tile})
        has_target = (probability > threshold).reshape(-1, CELL, tile.shape[3] // CELL, CELL).any((1, 3))
        lowest = float(cells[has_target.ravel()].min(initial=lowest))
        scores.append(cells)
    suspects = [np.count_nonzero(cells > lowest - SAFETY) for cells in scores]
    return lowest - SAFETY if np.median(suspects) <= batch_sizes(len(scores[0]))[-1] else None
