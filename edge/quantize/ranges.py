"""Decides which layers may be INT8, and has NNCF calibrate them."""

import contextlib
import io
import logging

import numpy as np
import onnx_ir as ir

from edge.graph.edit import constant, operand, output_axis, weights
from edge.quantize.calibration import CalibrationRecipe, CalibrationSet
from edge.quantize.qdq import LayerScales
from edge.quantize.rounding import input_moments, rounded
from edge.targets import Target

WEIGHTED = ("Conv", "ConvTranspose", "MatMul", "Gemm")
LIMITS = {7: 64, 8: 127}  # two products of 255 and 64 still add up within 16 bits


def weighted_layers(model: ir.Model) -> list[ir.Node]:
    return [
        n for n in model.graph if n.op_type in WEIGHTED and [constant(v) is None for v in n.inputs[:2]] == [True, False]
    ]


def unsuited_to_int8(model: ir.Model, recipe: CalibrationRecipe, target: Target) -> dict[str, str]:
    """The layers that stay float whatever the tune frames say, each with the reason."""
    reasons = {}
    for layer in weighted_layers(model):
        name, kernel = layer.name or "", weights(layer)
        if any(part in name for part in recipe.float_layers + recipe.fp32_layers):
            reasons[name] = "named in the calibration recipe"
        elif layer.op_type == "MatMul" and kernel.ndim != 2:
            reasons[name] = "not a plain linear layer"
        elif layer.op_type == "ConvTranspose" and (target.is_nvidia or layer.attributes.get_int("group", 1) > 1):
            reasons[name] = "this transposed convolution does not build reliably in INT8"
        elif min(kernel.shape[:2]) < target.least_int8_channels:
            reasons[name] = "too narrow to gain from INT8 on this target"
        elif operand(layer, 0).is_graph_input() and kernel.shape[1] == 1:
            reasons[name] = "reads the frame, which may be deeper than 8 bits"
    return reasons


def calibrate(
    model: ir.Model, layers: set[str], frames: CalibrationSet, recipe: CalibrationRecipe, weight_bits: int
) -> dict[str, LayerScales]:
    """NNCF measures the ranges. Its own placement is not kept: it is wrong for TensorRT."""
    import nncf
    from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, OverflowFix
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Ranges

    nncf.set_log_level(logging.ERROR)
    advanced = AdvancedQuantizationParameters(
        overflow_fix=OverflowFix.ENABLE if weight_bits == 7 else OverflowFix.DISABLE,
        disable_bias_correction=True,  # it fits the mean background, and moved targets' edges more than it mended
        activations_range_estimator_params=Ranges.MINMAX if recipe.ranges == "extremes" else Ranges.MEAN_QUANTILE,
    )
    input_name = model.graph.inputs[0].name
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars would land among our results
        calibrated = nncf.quantize(
            ir.to_proto(model),
            nncf.Dataset(frames, lambda frame: {input_name: frame}),
            preset=nncf.QuantizationPreset.PERFORMANCE,
            subset_size=len(frames),
            ignored_scope=nncf.IgnoredScope([n.name for n in model.graph if n.name not in layers], validate=False),
            advanced_parameters=advanced,
        )
    theirs = {node.name: node for node in ir.from_proto(calibrated).graph}
    moments = input_moments(model, layers, frames)
    found = {}
    for layer in (node for node in model.graph if node.name in layers):
        name, kernel = layer.name or "", weights(layer)
        source, quantized = (operand(theirs[name], index).producer() for index in (0, 1))
        if not source or not quantized or {source.op_type, quantized.op_type} != {"DequantizeLinear"}:
            continue
        steps = np.broadcast_to(np.abs(weights(quantized)).ravel(), kernel.shape[output_axis(layer)]).astype(np.float32)
        if name in moments:
            levels = rounded(kernel.reshape(len(kernel), -1) / steps[:, None], moments[name], LIMITS[weight_bits])
            kernel = (levels * steps[:, None]).reshape(kernel.shape)
        input_scale = float(weights(source).max())  # a depthwise layer has one for each channel
        found[name] = LayerScales(input_scale, weights(source, 2).dtype == np.uint8, steps, kernel)
    return found
