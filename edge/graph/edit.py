"""Small edits and questions that every pass over an ONNX graph needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
WEIGHTED = ("Conv", "ConvTranspose", "MatMul", "Gemm")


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
    """The axis of the layer's weights along which its output channels lie."""
    if layer.op_type == "Gemm":
        return 0 if layer.attributes.get_int("transB", 0) else 1
    return 0 if layer.op_type == "Conv" else 1


def weighted_layers(model: ir.Model) -> dict[str, ir.Node]:
    """The convolutions and linear layers, by name. Each applies constant weights to a computed input."""
    layers = (node for node in model.graph if node.op_type in WEIGHTED)
    return {
        node.name or "": node
        for node in layers
        if constant(node.inputs[0]) is None and constant(node.inputs[1]) is not None
    }


def is_named(node: ir.Node, fragments: Sequence[str]) -> bool:
    """Whether the node's name holds one of the fragments. A leading slash in a fragment also matches the start."""
    return any(fragment in f"/{node.name}" for fragment in fragments)


def only_reader(node: ir.Node, *op_types: str) -> ir.Node | None:
    readers = node.outputs[0].consumers()
    is_sole = len(readers) == 1 and readers[0].op_type in op_types and not node.outputs[0].is_graph_output()
    return readers[0] if is_sole else None


def add_constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    while name in graph.initializers:
        name += "_"
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    graph.register_initializer(value)
    return value


def set_constant(node: ir.Node, index: int, array: np.ndarray) -> None:
    """Replaces an input for this node alone, even if it shared the old one."""
    assert node.graph is not None
    node.replace_input_with(index, add_constant(node.graph, f"{node.name}/input{index}", array))


def add_node(
    graph: ir.Graph, op_type: str, name: str, inputs: Sequence[Any], dtype: ir.DataType = FLOAT, **attributes: Any
) -> ir.Value:
    """Appends a node with one output, which `tidied` moves into place. Arrays among the inputs become constants."""
    values = [
        each if each is None or isinstance(each, ir.Value) else add_constant(graph, name, np.asarray(each))
        for each in inputs
    ]
    node = ir.node(op_type, values, attributes, name=name)
    graph.append(node)
    node.outputs[0].name = f"{name}_output"
    node.outputs[0].dtype = dtype
    return node.outputs[0]


def tidied(model: ir.Model) -> ir.Model:
    """Puts the nodes in order, makes names unique, infers shapes and drops what is unused."""
    ir.passes.Sequential(
        passes.TopologicalSortPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
        passes.ShapeInferencePass(),
    )(model)
    return model


def serialized(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()


def parsed(graph: bytes) -> ir.Model:
    return ir.from_proto(onnx.load_from_string(graph))
