"""Rewrites that leave a graph's function as it is and make it faster."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from edge.graph.edit import add_node, bias, constant, only_reader, operand, set_constant, tidied, weights
from edge.targets import Target

PLAIN_NORM = "/plain_norm/"  # This is in the name of each node of a layer norm that is written out.


def rewritten(model: ir.Model, target: Target) -> ir.Model:
    model = model.clone()
    for node in list(model.graph):
        if node.op_type == "DepthToSpace":
            _shuffle_whole_pixels(node)
            _shuffle_by_transposing(node)
        elif node.op_type == "Relu":
            _merge_heads(node.outputs[0], target.channel_multiple)
        elif node.op_type == "LayerNormalization" and target.tensorrt_rules:
            _write_out_layer_norm(node)
    for node in list(tidied(model).graph):
        _merge_pointwise_readers(node.outputs[0], target.channel_multiple)
    return tidied(model)


def _write_out_layer_norm(norm: ir.Node) -> None:
    """The parser of some TensorRT 10 releases sets this operator's precision, which strong typing refuses."""
    graph, source = norm.graph, operand(norm, 0)
    if graph is None or source.shape is None or any(extra.uses() for extra in norm.outputs[1:]):
        return

    def step(op_type: str, name: str, *inputs: object) -> ir.Value:
        return add_node(graph, op_type, f"{norm.name}{PLAIN_NORM}{name}", inputs)

    rank = len(source.shape)
    axes = list(range(norm.attributes.get_int("axis", -1) % rank, rank))
    epsilon = np.float32(norm.attributes.get_float("epsilon", 1e-5))
    centred = step("Sub", "centred", source, step("ReduceMean", "mean", source, axes))
    variance = step("ReduceMean", "variance", step("Mul", "squares", centred, centred), axes)
    deviation = step("Sqrt", "deviation", step("Add", "guarded", variance, epsilon))
    result = step("Mul", "scaled", step("Div", "normalized", centred, deviation), operand(norm, 1))
    if len(norm.inputs) > 2 and norm.inputs[2] is not None:
        result = step("Add", "shifted", result, norm.inputs[2])
    norm.outputs[0].replace_all_uses_with(result)


def _shuffle_whole_pixels(shuffle: ir.Node) -> None:
    """Orders a convolution's outputs so that a channels-last runtime moves runs of channels, not single ones."""
    conv = operand(shuffle, 0).producer()
    if shuffle.attributes.get_string("mode") != "CRD" or not conv or not _is_plain(conv):
        return
    if only_reader(conv, "DepthToSpace") is None:
        return
    block = (shuffle.attributes.get_int("blocksize") or 1) ** 2
    order = np.arange(len(weights(conv))).reshape(-1, block).T.ravel()
    set_constant(conv, 1, weights(conv)[order])
    offsets = bias(conv)
    if offsets is not None:
        set_constant(conv, 2, offsets[order])
    shuffle.attributes["mode"] = ir.AttrString("mode", "DCR")


def _shuffle_by_transposing(shuffle: ir.Node) -> None:
    """For one output plane, a channels-last runtime then moves short rows, where it would move single pixels."""
    graph, source, result = shuffle.graph, operand(shuffle, 0), shuffle.outputs[0]
    if graph is None or result.shape is None or not result.shape.is_static() or result.is_graph_output():
        return
    batch, planes, height, width = result.shape.numpy()
    if planes > 1:
        return
    side = shuffle.attributes.get_int("blocksize") or 1
    pixels = add_node(graph, "Transpose", f"{shuffle.name}/channels_last", [source], perm=[0, 2, 3, 1])
    blocks = add_node(graph, "Reshape", f"{shuffle.name}/blocks", [pixels, [-1, width // side, side, side]])
    rows = add_node(graph, "Transpose", f"{shuffle.name}/rows", [blocks], perm=[0, 2, 1, 3])
    result.replace_all_uses_with(add_node(graph, "Reshape", f"{shuffle.name}/plane", [rows, [batch, 1, height, width]]))


def _merge_heads(features: ir.Value, lanes: int) -> None:
    """Two branches of convolution, ReLU and 1x1 convolution share their first, if they fit the same vector lanes."""
    branches = list(filter(None, map(_head, features.consumers())))
    for first, second in itertools.combinations(branches, 2):
        kernels = [weights(branch[0]) for branch in (first, second)]
        side = max(kernel.shape[2] for kernel in kernels)
        apart = sum(kernel.shape[2] ** 2 * math.ceil(len(kernel) / lanes) for kernel in kernels)
        if side**2 * math.ceil(sum(map(len, kernels)) / lanes) < apart:
            _merge(first, second, side)
            return


def _head(conv: ir.Node) -> tuple[ir.Node, ir.Node, ir.Node] | None:
    relu = only_reader(conv, "Relu")
    if relu is None or not _keeps_size(conv):
        return None
    last = only_reader(relu, "Conv")
    return (conv, relu, last) if last is not None and _is_pointwise(last) else None


def _merge(kept: tuple[ir.Node, ...], gone: tuple[ir.Node, ...], side: int) -> None:
    (conv, relu, last), (other_conv, _, other_last) = kept, gone
    kernels = [weights(conv), weights(other_conv)]
    padded = [np.pad(kernel, [(0, 0)] * 2 + [((side - kernel.shape[2]) // 2,) * 2] * 2) for kernel in kernels]
    set_constant(conv, 1, np.concatenate(padded))
    set_constant(conv, 2, np.concatenate([weights(conv, 2), weights(other_conv, 2)]))
    conv.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", [side] * 2)
    conv.attributes["pads"] = ir.AttrInt64s("pads", [side // 2] * 4)
    conv.name = f"{conv.name}+{other_conv.name}"  # A recipe may name either of them.
    conv.outputs[0].shape = relu.outputs[0].shape = None
    # Each last layer reads all the channels and ignores the other's, which is faster than splitting them.
    for node, ignored in ((last, (0, len(kernels[1]))), (other_last, (len(kernels[0]), 0))):
        set_constant(node, 1, np.pad(weights(node), [(0, 0), ignored, (0, 0), (0, 0)]))
        node.replace_input_with(0, relu.outputs[0])


def _merge_pointwise_readers(features: ir.Value, lanes: int) -> None:
    """Two 1x1 convolutions of one tensor become one, if the narrower fits into lanes that the wider leaves empty.

    A GPU then launches one kernel, and needs no second stream with scratch memory of its own.
    """
    readers = [node for node in features.consumers() if _is_pointwise(node)]
    if len(readers) != 2 or any(node.outputs[0].is_graph_output() for node in readers):
        return
    wide, narrow = sorted(readers, key=lambda node: -len(weights(node)))
    seam, total = len(weights(wide)), len(weights(wide)) + len(weights(narrow))
    if seam == 1 or math.ceil(total / lanes) > math.ceil(seam / lanes) or wide.graph is None:
        return
    parameters = [np.concatenate([weights(wide, index), weights(narrow, index)]) for index in (1, 2)]
    merged = add_node(wide.graph, "Conv", f"{wide.name}+{narrow.name}", [features, *parameters], kernel_shape=[1, 1])
    for node, start, end in ((wide, 0, seam), (narrow, seam, total)):
        part = add_node(wide.graph, "Slice", f"{node.name}/part", [merged, [start], [end], [1]])
        node.outputs[0].replace_all_uses_with(part)


def _is_plain(node: ir.Node) -> bool:
    if node.op_type != "Conv" or node.attributes.get_int("group", 1) != 1:
        return False
    return all(constant(value) is not None for value in node.inputs[1:])


def _is_pointwise(node: ir.Node) -> bool:
    return _keeps_size(node) and weights(node).shape[2] == 1


def _keeps_size(node: ir.Node) -> bool:
    if not _is_plain(node) or bias(node) is None or weights(node).ndim != 4:
        return False
    height, width = weights(node).shape[2:]
    steps = [*node.attributes.get_ints("strides", []), *node.attributes.get_ints("dilations", [])]
    pads = list(node.attributes.get_ints("pads", []))
    return height == width and height % 2 == 1 and set(steps) <= {1} and pads == [height // 2] * 4
