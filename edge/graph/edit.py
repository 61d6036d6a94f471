"""Small edits and questions that every pass over an ONNX graph needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes


def constant(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def weights(node: ir.Node, index: int = 1) -> np.ndarray:
    array = constant(node.inputs[index])
    assert array is not None
    return array


def bias(node: ir.Node) -> np.ndarray | None:
    return constant(node.inputs[2]) if len(node.inputs) > 2 else None


def output_axis(layer: ir.Node) -> int:
    """Of the layer's weights."""
    if layer.op_type == "Gemm":
        return 0 if layer.attributes.get_int("transB", 0) else 1
    return 0 if layer.op_type == "Conv" else 1


def only_reader(node: ir.Node, op_type: str) -> ir.Node | None:
    readers = node.outputs[0].consumers()
    is_sole = len(readers) == 1 and readers[0].op_type == op_type and not node.outputs[0].is_graph_output()
    return readers[0] if is_sole else None


def add_constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    while name in graph.initializers:
        name += "_"
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    graph.register_initializer(value)
    return value


def set_constant(node: ir.Node, index: int, array: np.ndarray) -> None:
    """For this node alone, even if it shared the old one."""
    assert node.graph is not None
    node.replace_input_with(index, add_constant(node.graph, f"{node.name}/input{index}", array))


def add_node(
    graph: ir.Graph, op_type: str, name: str, inputs: Sequence[ir.Value], dtype: ir.DataType, **attributes: Any
) -> ir.Value:
    """Appends a node with one output; `tidied` moves it into place."""
    node = ir.node(op_type, inputs, attributes, name=name)
    graph.append(node)
    node.outputs[0].name = f"{name}_output"
    node.outputs[0].dtype = dtype
    return node.outputs[0]


def tidied(model: ir.Model) -> ir.Model:
    """In order, with unique names, known shapes and nothing unused."""
    ir.passes.Sequential(
        passes.TopologicalSortPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
        passes.ShapeInferencePass(),
    )(model)
    return model


def serialized(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()
