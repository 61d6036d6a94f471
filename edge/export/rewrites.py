"""Rewrites that leave a graph's function as it is and make it faster."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from edge.export.graph import add_constant, bias, constant, only_reader, operand, set_constant, tidied, weights


def rewritten(model: ir.Model, channel_multiple: int) -> ir.Model:
    model = model.clone()
    for node in list(model.graph):
        if node.op_type == "DepthToSpace":
            _shuffle_whole_pixels(node)
        elif node.op_type == "Relu":
            _merge_heads(node.outputs[0], channel_multiple)
    return tidied(model)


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
    if (offsets := bias(conv)) is not None:
        set_constant(conv, 2, offsets[order])
    shuffle.attributes["mode"] = ir.AttrString("mode", "DCR")


def _merge_heads(features: ir.Value, lanes: int) -> None:
    """Two branches of convolution, ReLU and 1x1 convolution become one, if they fit the same vector lanes."""
    branches = [branch for node in features.consumers() if (branch := _head(node))]
    for first, second in itertools.combinations(branches, 2):
        kernels = [weights(branch[0]) for branch in (first, second)]
        side = max(kernel.shape[2] for kernel in kernels)
        apart = sum(kernel.shape[2] ** 2 * math.ceil(len(kernel) / lanes) for kernel in kernels)
        if side**2 * math.ceil(sum(map(len, kernels)) / lanes) < apart:
            _merge(first, second, side)
            return


def _head(conv: ir.Node) -> tuple[ir.Node, ir.Node, ir.Node] | None:
    relu = only_reader(conv, "Relu") if _keeps_size(conv) else None
    last = relu and only_reader(relu, "Conv")
    if not relu or not last or not _keeps_size(last) or weights(last).shape[2] != 1:
        return None
    return None if last.outputs[0].is_graph_output() else (conv, relu, last)


def _merge(kept: tuple[ir.Node, ...], gone: tuple[ir.Node, ...], side: int) -> None:
    (conv, relu, last), (other_conv, _, other_last) = kept, gone
    graph, top, bottom = conv.graph, weights(last), weights(other_last)
    assert graph is not None
    margins = [(weights(node), (side - weights(node).shape[2]) // 2) for node in (conv, other_conv)]
    set_constant(conv, 1, np.concatenate([np.pad(w, [(0, 0), (0, 0), (m, m), (m, m)]) for w, m in margins]))
    conv.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", [side] * 2)
    conv.attributes["pads"] = ir.AttrInt64s("pads", [side // 2] * 4)
    diagonal = np.zeros((len(top) + len(bottom), top.shape[1] + bottom.shape[1], 1, 1), top.dtype)
    diagonal[: len(top), : top.shape[1]], diagonal[len(top) :, top.shape[1] :] = top, bottom
    set_constant(last, 1, diagonal)
    for node, other in ((conv, other_conv), (last, other_last)):
        set_constant(node, 2, np.concatenate([weights(node, 2), weights(other, 2)]))

    readers = [list(node.outputs[0].uses()) for node in (last, other_last)]
    sizes = add_constant(graph, f"{last.name}/sizes", np.array([len(top), len(bottom)], np.int64))
    split = ir.node("Split", [last.outputs[0], sizes], {"axis": 1}, num_outputs=2, name=f"{last.name}/Split")
    graph.append(split)
    for part, uses in zip(split.outputs, readers, strict=True):
        for reader, index in uses:
            reader.replace_input_with(index, part)
    for node in (conv, relu, last):
        node.outputs[0].shape = None


def _is_plain(node: ir.Node) -> bool:
    if node.op_type != "Conv" or node.attributes.get_int("group", 1) != 1:
        return False
    return all(constant(value) is not None for value in node.inputs[1:])


def _keeps_size(node: ir.Node) -> bool:
    if not _is_plain(node) or bias(node) is None or weights(node).ndim != 4:
        return False
    height, width = weights(node).shape[2:]
    steps = [*node.attributes.get_ints("strides", []), *node.attributes.get_ints("dilations", [])]
    pads = list(node.attributes.get_ints("pads", []))
    return height == width and height % 2 == 1 and set(steps) <= {1} and pads == [height // 2] * 4
