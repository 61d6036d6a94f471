"""Has NNCF calibrate the layers that are to be INT8."""

import contextlib
import io
import logging
import warnings
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from edge.graph.edit import operand, output_axis, weighted_layers, weights
from edge.graph.probe import peaks_over
from edge.quantize.placement import is_never_negative, written_by
from edge.quantize.qdq import LayerScales, Range
from edge.quantize.recipe import CalibrationRecipe
from edge.quantize.rounding import input_moments, rounded

LIMITS = {7: 64, 8: 127}  # Two products of 255 and 64 still add up within 16 bits.


def calibrate(
    model: ir.Model, layers: Collection[str], tiles: np.ndarray, recipe: CalibrationRecipe, weight_bits: int
) -> dict[str, LayerScales]:
    """Returns the scales of those layers for which NNCF finds a range."""
    if not layers:
        return {}
    theirs = {node.name: node for node in _quantized_by_nncf(model, layers, tiles, recipe, weight_bits).graph}
    moments = input_moments(model, layers, tiles)
    nodes = {name: layer for name, layer in weighted_layers(model).items() if name in layers}
    peaks = peaks_over(model, [written_by(layer) for layer in nodes.values()], tiles)
    found = {}
    for name, layer in nodes.items():
        input_dq, weights_dq = (operand(theirs[name], index).producer() for index in (0, 1))
        if not input_dq or not weights_dq or {input_dq.op_type, weights_dq.op_type} != {"DequantizeLinear"}:
            continue
        kernel = weights(layer)
        channels = kernel.shape[output_axis(layer)]
        weight_scales = np.broadcast_to(np.abs(weights(weights_dq)).ravel(), channels).astype(np.float32)
        if name in moments:
            steps = kernel.reshape(channels, -1) / weight_scales[:, None]
            steps = rounded(steps, moments[name], LIMITS[weight_bits])
            kernel = (steps * weight_scales[:, None]).reshape(kernel.shape)
        output_range = Range(peaks[written_by(layer)], is_never_negative(written_by(layer)))
        found[name] = LayerScales(_range_of(input_dq), output_range, weight_scales, kernel)
    return found


def _quantized_by_nncf(
    model: ir.Model, layers: Collection[str], tiles: np.ndarray, recipe: CalibrationRecipe, weight_bits: int
) -> ir.Model:
    """Only the scales are taken from this graph, since its placement of Q/DQ pairs is wrong for TensorRT."""
    import nncf
    from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, OverflowFix
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Ranges

    nncf.set_log_level(logging.ERROR)
    advanced = AdvancedQuantizationParameters(
        overflow_fix=OverflowFix.ENABLE if weight_bits == 7 else OverflowFix.DISABLE,
        disable_bias_correction=True,  # It fits the mean background, and moved targets' edges more than it mended.
        activations_range_estimator_params=Ranges.MINMAX if recipe.ranges == "extremes" else Ranges.MEAN_QUANTILE,
    )
    input_name = model.graph.inputs[0].name
    # Its progress bars would land among our results, and its warnings concern programmers only.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        calibrated = nncf.quantize(
            ir.to_proto(model),
            nncf.Dataset(list(tiles), lambda tile: {input_name: np.asarray(tile)}),
            preset=nncf.QuantizationPreset.PERFORMANCE,
            subset_size=len(tiles),
            ignored_scope=nncf.IgnoredScope([n.name for n in model.graph if n.name not in layers], validate=False),
            advanced_parameters=advanced,
        )
    return ir.from_proto(calibrated)


def _range_of(dequantizer: ir.Node) -> Range:
    is_unsigned = weights(dequantizer, 2).dtype == np.uint8
    scale = float(weights(dequantizer).max())  # A depthwise layer has one for each channel.
    return Range(scale * (255 if is_unsigned else 127), is_unsigned)
