"""Writes nodes into a graph and its branches."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_constant


class Scope:
    """Call it with an operator and its inputs. Arrays become constants of the root, which every branch sees."""

    def __init__(self, graph: ir.Graph, outer: "Scope | None" = None) -> None:
        self.graph = graph
        self.root: ir.Graph = outer.root if outer else graph
        self.numbers: itertools.count[int] = outer.numbers if outer else itertools.count(len(graph))

    def __call__(self, op_type: str, *inputs: Any, result: int = 0, **attributes: Any) -> ir.Value:
        return self.add(op_type, f"edge/{op_type}", inputs, attributes, result + 1)[result]

    def add(self, op_type: str, name: str, inputs: Any, attributes: Any, outputs: int) -> list[ir.Value]:
        name = f"{name}#{next(self.numbers)}"
        values = [v if isinstance(v, ir.Value) else add_constant(self.root, name, np.asarray(v)) for v in inputs]
        self.graph.append(node := ir.node(op_type, values, attributes, name=name, num_outputs=outputs))
        for index, value in enumerate(node.outputs):
            value.name = f"{name}_output{index}"
        return list(node.outputs)

    def branch(self, fill: Callable[["Scope"], ir.Value], like: ir.Value) -> ir.Graph:
        body = ir.Graph([], [], nodes=[], name=f"branch{next(self.numbers)}")
        body.outputs.append(result := fill(Scope(body, self)))
        result.type, result.shape = like.type, like.shape
        return body
