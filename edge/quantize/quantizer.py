"""Makes a target's graphs from one FP32 graph, keeping in float the layers that INT8 cannot afford."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from edge.errors import EdgeError
from edge.graph import lint
from edge.graph.edit import serialized
from edge.graph.rewrites import rewritten
from edge.graph.screening import screened, unscreened, with_cell_scores
from edge.progress import say, tracked
from edge.quantize.calibration import CalibrationRecipe, CalibrationSet
from edge.quantize.half import fp32_nodes, to_half
from edge.quantize.qdq import LayerScales, with_int8
from edge.quantize.ranges import calibrate, unsuited_to_int8, weighted_layers
from edge.quantize.screen import can_screen, screen_level
from edge.runtime.onnx_runtime import cpu_session
from edge.targets import Precision, Target

MOST_SUSPECTS = 40  # with more layers than this, neighbours are tried together


@dataclass(frozen=True)
class Graph:
    onnx: bytes
    float_layers: dict[str, str]  # the weighted layers above the graph's precision, and why
    has_int8: bool = False
    is_screened: bool = False


class Quantizer:
    def __init__(
        self, model: ir.Model, target: Target, frames: CalibrationSet, recipe: CalibrationRecipe, threshold: float = 0.5
    ) -> None:
        """`model` may have a screen as its second output."""
        model = rewritten(model, target.channel_multiple)
        # Branching makes a GPU wait for its host, and cannot be captured as one launch.
        self.can_screen = recipe.screen and not target.is_nvidia and can_screen(model.graph)
        self.model = model if self.can_screen else unscreened(model)
        self.target, self.frames, self.recipe, self.threshold = target, frames, recipe, threshold
        self.layers = [layer.name or "" for layer in weighted_layers(self.model)]

    def graph(self, precision: Precision, holds: Callable[[bytes], bool], tune: Callable[[], CalibrationSet]) -> Graph:
        """`holds` judges a graph on the tune frames; `tune` gives a few of their tiles."""
        if precision == "int8":
            return self._int8(holds, tune)
        if precision == "fp16":
            return Graph(self._finished(self.model, half=True), self._fp32_layers())
        return Graph(self._finished(self.model, half=False), {})

    @cached_property
    def _fp32_nodes(self) -> dict[str, str]:
        return fp32_nodes(self.model, self.frames, self.recipe.fp32_layers)

    def _fp32_layers(self) -> dict[str, str]:
        return {name: self._fp32_nodes[name] for name in self.layers if name in self._fp32_nodes}

    def _int8(self, holds: Callable[[bytes], bool], tune: Callable[[], CalibrationSet]) -> Graph:
        reasons = unsuited_to_int8(self.model, self.recipe, self.target)
        if self.target.is_nvidia:
            reasons |= self._fp32_layers()
        wanted = set(self.layers) - set(reasons)
        scales = calibrate(self.model, wanted, self.frames, self.recipe, self.target.weight_bits) if wanted else {}
        reasons |= dict.fromkeys(sorted(wanted - set(scales)), "NNCF found no range for it")

        def without(culprits: list[str], level: float | None = None) -> Graph:
            kept = {name: layer for name, layer in scales.items() if name not in culprits}
            model = with_int8(self.model, kept, self.target.is_nvidia)
            if level is not None:
                model = screened(with_cell_scores(model), level, self.target.backend == "openvino")
            notes = reasons | dict.fromkeys(culprits, "INT8 here misses the budget on the tune frames")
            return Graph(self._finished(model, half=self.target.is_nvidia), notes, bool(kept), level is not None)

        level = screen_level(self.model, self.frames, self.threshold) if self.can_screen else None
        if holds((graph := without([], level)).onnx) or (level is not None and holds((graph := without([])).onnx)):
            return graph
        say("INT8 misses the budget on the tune frames. Looking for the layers responsible.")
        suspects, count = self._by_harm(scales, tune()), 1
        while count < len(suspects):
            culprits = [name for group in suspects[:count] for name in group]
            if holds((graph := without(culprits)).onnx):
                return faster if level is not None and holds((faster := without(culprits, level)).onnx) else graph
            count += (count + 1) // 2
        return graph

    def _by_harm(self, scales: dict[str, LayerScales], tune: CalibrationSet) -> list[list[str]]:
        """Worst first, by how far the output moves when that layer alone is INT8."""
        tiles, input_name = list(tune), self.model.graph.inputs[0].name

        def outputs(model: ir.Model) -> np.ndarray:
            session = cpu_session(serialized(model), fuse_int8=False)
            return np.stack([session.run(None, {input_name: tile})[0] for tile in tiles])

        def harm(group: list[str]) -> float:
            moved = outputs(with_int8(self.model, {name: scales[name] for name in group}, self.target.is_nvidia))
            return float(np.nan_to_num(np.square(moved - exact).sum(), nan=np.inf))

        exact, names, size = outputs(self.model), list(scales), -(-len(scales) // MOST_SUSPECTS) or 1
        groups = [names[start : start + size] for start in range(0, len(names), size)]
        return [group for _, group in sorted((-harm(group), group) for group in tracked(groups, "Ranking layers"))]

    def _finished(self, model: ir.Model, half: bool) -> bytes:
        model = to_half(model, self._fp32_nodes) if half else unscreened(model)
        if self.target.is_nvidia and (faults := lint.faults(model)):
            raise EdgeError(f"TensorRT cannot run this graph: {'; '.join(faults[:3])}. Use another target.")
        return serialized(model)
