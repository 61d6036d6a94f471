"""Decides which layers suit INT8, whatever the tune frames say."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from edge.graph.cost import multiply_adds
from edge.graph.edit import WEIGHTED, constant, is_named, operand, weighted_layers, weights
from edge.quantize.placement import origin_of
from edge.targets import Target

SMALL_SHARE = 0.05  # A layer with less than this share of the multiply-adds is small.


def unsuited_to_int8(
    model: ir.Model, target: Target, float_names: tuple[str, ...], int8_readers: Collection[str] = ()
) -> dict[str, str]:
    """Returns the layers that stay in float, each with the reason. `int8_readers` may read the frame in INT8."""
    layers, reasons = weighted_layers(model), {}
    feeding_others = {source for layer in layers.values() for source in _sources(operand(layer, 0))}
    for name, layer in layers.items():
        kernel, groups = weights(layer), layer.attributes.get_int("group", 1)
        if is_named(layer, float_names):
            reasons[name] = "the network or the calibration recipe keeps it in float"
        elif layer.op_type == "MatMul" and kernel.ndim != 2:
            reasons[name] = "not a plain linear layer"
        elif layer.op_type == "ConvTranspose" and (groups > 1 or not target.int8_transposed_convolutions):
            reasons[name] = "this transposed convolution does not build reliably in INT8"
        elif set(_sources(operand(layer, 0))) == {None} and name not in int8_readers:
            reasons[name] = "reads the frame, which may have more than 8 bits"
        elif min(kernel.shape[:2]) < target.least_int8_channels:
            reasons[name] = "too narrow to gain from INT8 on this target"
        elif target.quantized_outputs and layer not in feeding_others:
            reasons[name] = "gives logits, which this target's INT8 layers would round"
    return reasons


def frame_readers(model: ir.Model) -> list[str]:
    """Returns the layers that read the frame's own values, whole or in patches."""
    return [name for name, layer in weighted_layers(model).items() if origin_of(operand(layer, 0)).is_graph_input()]


def lone_layers(model: ir.Model, int8_layers: Collection[str]) -> dict[str, str]:
    """Returns the small INT8 layers that have only float neighbours. Converting their data costs more than it saves."""
    layers = weighted_layers(model)
    total = sum(map(multiply_adds, layers.values()))
    joined = set()
    for name in int8_layers:
        for source in _sources(operand(layers[name], 0)):
            if source is not None and source.name in int8_layers:
                joined |= {name, source.name}
    lone = [name for name in int8_layers if name not in joined and multiply_adds(layers[name]) < SMALL_SHARE * total]
    return dict.fromkeys(lone, "a small layer between float ones gains nothing from INT8")


def _sources(value: ir.Value) -> Iterator[ir.Node | None]:
    """Yields the nearest layers from which a tensor's values come, and None for the graph's input."""
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().producer()
        if node is None or node.op_type in WEIGHTED:
            yield node
            continue
        for source in node.inputs:
            is_data = source is not None and source.dtype == value.dtype and constant(source) is None
            if source is not None and is_data and source not in seen:
                seen.add(source)
                pending.append(source)
