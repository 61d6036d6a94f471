"""Makes a target's graphs from one FP32 graph. Each step takes the frozen result of the one before.

prepared -> float_graph
         -> int8_plan -> int8_graph, with any layers that `search` finds kept in float
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import onnx_ir as ir

from edge.errors import EdgeError
from edge.graph import lint
from edge.graph.cost import multiply_adds_by_precision
from edge.graph.edit import serialized, weighted_layers
from edge.graph.rewrites import rewritten
from edge.quantize.half import fp32_nodes, to_half
from edge.quantize.layers import frame_readers, lone_layers, unsuited_to_int8
from edge.quantize.qdq import LayerScales, Range, with_int8
from edge.quantize.ranges import calibrate
from edge.quantize.recipe import CalibrationRecipe
from edge.targets import Precision, Target


@dataclass(frozen=True)
class Graph:
    onnx: bytes
    float_layers: dict[str, str]  # These layers stay above the graph's precision, for the given reasons.
    multiply_adds: dict[Precision, int]
    note: str | None = None  # This says what the search for fallback layers gave up.


@dataclass(frozen=True)
class Source:
    """An FP32 graph, rewritten for a target, with what calibrates it."""

    model: ir.Model
    target: Target
    tiles: np.ndarray
    recipe: CalibrationRecipe

    @cached_property
    def fp32_nodes(self) -> dict[str, str]:
        return fp32_nodes(self.model, self.tiles, self.recipe.fp32_layers)

    @property
    def fp32_layers(self) -> dict[str, str]:
        return {name: self.fp32_nodes[name] for name in weighted_layers(self.model) if name in self.fp32_nodes}


@dataclass(frozen=True)
class Int8Plan:
    source: Source
    scales: Mapping[str, LayerScales]  # These layers may be INT8.
    float_layers: dict[str, str]


def prepared(model: ir.Model, target: Target, tiles: np.ndarray, recipe: CalibrationRecipe) -> Source:
    return Source(rewritten(model, target), target, tiles, recipe)


def float_graph(source: Source, precision: Literal["fp16", "fp32"]) -> Graph:
    graph = _finished(source, source.model, precision)
    return replace(graph, float_layers=source.fp32_layers) if precision == "fp16" else graph


def int8_plan(source: Source, level_step: float | None = None) -> Int8Plan:
    """`level_step` is one grey level in the input's units, if the input lies on an 8-bit grid of that step."""
    recipe, target = source.recipe, source.target
    readers = frame_readers(source.model) if level_step and target.int8_frames else []
    float_layers = unsuited_to_int8(source.model, target, recipe.float_layers + recipe.fp32_layers, readers)
    if target.float_precision == "fp16":
        float_layers |= source.fp32_layers
    wanted = [name for name in weighted_layers(source.model) if name not in float_layers]
    scales = calibrate(source.model, wanted, source.tiles, recipe, target.weight_bits)
    float_layers |= {name: "NNCF found no range for it" for name in wanted if name not in scales}
    if level_step:
        grid = Range(127 * level_step, is_unsigned=False)
        scales |= {name: replace(scales[name], input_range=grid) for name in readers if name in scales}
    return Int8Plan(source, scales, float_layers)


def int8_graph(plan: Int8Plan, fallback_layers: Collection[str] = ()) -> Graph:
    source = plan.source
    float_layers = plan.float_layers | dict.fromkeys(fallback_layers, "INT8 here drifts too far on the tune frames")
    if source.target.float_precision == "fp16":  # A lone layer beats FP32, but not FP16.
        float_layers |= lone_layers(source.model, [name for name in plan.scales if name not in float_layers])
    scales = {name: layer for name, layer in plan.scales.items() if name not in float_layers}
    graph = _finished(source, with_int8(source.model, scales, source.target), source.target.float_precision)
    return replace(graph, float_layers=float_layers)


def _finished(source: Source, model: ir.Model, float_precision: Precision) -> Graph:
    if float_precision == "fp16":
        model = to_half(model, source.fp32_nodes)
    faults = lint.faults(model) if source.target.tensorrt_rules else []
    if faults:
        raise EdgeError(f"TensorRT cannot run this graph: {'; '.join(faults[:3])}. Use another target.")
    return Graph(serialized(model), {}, multiply_adds_by_precision(model))
