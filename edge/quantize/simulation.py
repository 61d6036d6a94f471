"""Stands in for an absent target, by computing a graph's INT8 and FP16 rounding on this processor."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge.graph.edit import FLOAT, HALF, add_node, parsed, serialized, tidied
from edge.graph.probe import add_peak
from edge.quantize.half import LARGEST_HALF, ONLY_MOVES
from edge.runtime.backend import Backend, Runtime
from edge.runtime.onnx_runtime import OnnxRuntimeBackend, cpu_session, processor_name, runtime_version

SAFE_PEAK = LARGEST_HALF / 2  # A real kernel's partial sums can pass the final value.


class Simulation(Runtime):
    is_simulated = True

    def __init__(self) -> None:
        self.name, self.device = f"{runtime_version()}, simulating", processor_name()

    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        """ONNX Runtime would compute FP16 in FP32 and hide its faults, so each rounding is spelled out."""
        model = parsed(graph)
        body, peaks = model.graph, []
        for value in body.initializers.values():
            if value.dtype == HALF and value.const_value is not None:
                value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32), name=value.name)
                value.type = ir.TensorType(FLOAT)
        for node in list(body):
            for value in [output for output in node.outputs if output.dtype == HALF]:
                value.type = ir.TensorType(FLOAT)
                if node.op_type == "Cast":
                    node.attributes["to"] = ir.AttrInt64("to", FLOAT)
                if node.op_type not in {*ONLY_MOVES, "DequantizeLinear"}:
                    peaks.append(_round_to_half(body, value))
        if peaks:
            body.outputs.append(add_node(body, "Max", "largest_half", peaks, FLOAT))
        return serialized(tidied(model))

    def load(self, engine: bytes) -> Backend:
        return _SimulatedBackend(cpu_session(engine, fuse_int8=False))


class _SimulatedBackend(OnnxRuntimeBackend):
    def infer(self) -> np.ndarray:
        probability, *peak = self.session.run(None, self.feed)
        return probability if not peak or peak[0] <= SAFE_PEAK else np.full_like(probability, np.inf)


def _round_to_half(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """Returns the value's peak."""
    uses = list(value.uses())
    narrow = add_node(graph, "Cast", f"{value.name}/narrow", [value], HALF, to=HALF)
    rounded = add_node(graph, "Cast", f"{value.name}/rounded", [narrow], FLOAT, to=FLOAT)
    for reader, index in uses:
        reader.replace_input_with(index, rounded)
    return add_peak(graph, value)
