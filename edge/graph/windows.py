"""Cuts windows out of a graph's tensors, and pastes the cells at their centres back into a frame."""

import math

import numpy as np
import onnx_ir as ir

from edge.graph.scope import Scope

CELL = 16  # pixels


class Windows:
    """A batch of windows, one around each chosen cell. A margin of None stands for the whole frame."""

    def __init__(self, scope: Scope, cells: ir.Value, count: int, frame: tuple[int, ...]) -> None:
        self.scope, self.cells, self.count, self.frame = scope, cells, count, frame

    def cut(self, source: ir.Value, channels: int, stride: int, outer: int | None, margin: int) -> ir.Value:
        """From the frame or from wider windows; channels last."""
        run = math.gcd(outer or 0, margin, CELL) // stride  # pixels that always move together
        side = (CELL + 2 * margin) // stride
        places = self._places(stride, run, outer, margin)
        picked = self.scope("Gather", self.scope("Reshape", source, [-1, run * channels]), places)
        return self.scope("Reshape", picked, [self.count, side, side, channels])

    def pasted(self, cells: ir.Value) -> ir.Value:
        """Into an empty frame."""
        scope = self.scope
        empty = scope("ConstantOfShape", [math.prod(self.frame) // CELL, CELL])
        places = scope("Reshape", self._places(1, CELL, None, 0), [-1, 1])
        filled = scope("ScatterND", empty, places, scope("Reshape", cells, [-1, CELL]))
        return scope("Reshape", filled, [1, 1, *self.frame])

    def _places(self, stride: int, run: int, outer: int | None, margin: int) -> ir.Value:
        """Of the windows' runs of pixels, among the source's."""
        top, left = (self._corners(margin) - (0 if outer is None else self._corners(outer))) // stride
        pitch = (self.frame[1] if outer is None else CELL + 2 * outer) // stride
        side = (CELL + 2 * margin) // stride
        within = (np.arange(side)[:, None] * pitch + np.arange(0, side, run)).ravel()
        batch = np.arange(self.count)[:, None] * (0 if outer is None else pitch**2)
        starts = self.scope("Gather", ((top * pitch + left) // run)[:, None], self.cells)
        return self.scope("Add", starts, (batch + within) // run)

    def _corners(self, margin: int) -> np.ndarray:
        """Windows stay inside the frame, so that its border is padded as it is in the whole."""
        starts = [(np.arange(0, side, CELL) - margin).clip(0, side - CELL - 2 * margin) for side in self.frame]
        return np.stack(np.meshgrid(*starts, indexing="ij")).reshape(2, -1)
