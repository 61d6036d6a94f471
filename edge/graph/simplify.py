"""The form that every FP32 graph takes, whether it was exported here or came from a user."""

import logging

import numpy as np
import onnx_ir as ir
import onnxscript.optimizer

from edge.graph.edit import FLOAT, constant, set_constant, weighted_layers

OPSET = 19  # This is the first with FP16 scales in Q/DQ. TensorRT 10.3 reads up to 20.
INPUT_NAME, OUTPUT_NAME = "frame", "probability"
# Smaller weights change no result, but they or their products are subnormal numbers, on which processors crawl.
SMALLEST_WEIGHT = 1e-20
logging.getLogger("onnxscript").setLevel(logging.ERROR)  # It warns of each node that it leaves as it is.


def simplified(model: ir.Model) -> ir.Model:
    """Folds constants, drops dead nodes and vanishing weights, and fills in every shape and type."""
    onnxscript.optimizer.fold_constants(  # By itself it leaves the filled tensors from which pads are computed.
        model, onnx_shape_inference=True, should_fold=lambda node: True if _is_small_fill(node) else None
    )
    onnxscript.optimizer.optimize(model, input_size_limit=1 << 24, output_size_limit=1 << 24)
    return without_vanishing_weights(model)


def without_vanishing_weights(model: ir.Model) -> ir.Model:
    for layer in weighted_layers(model).values():
        for index, value in enumerate(layer.inputs):
            array = constant(value)
            if array is None or array.dtype != FLOAT.numpy():
                continue
            is_vanishing = np.abs(array) < SMALLEST_WEIGHT
            if array[is_vanishing].any():
                set_constant(layer, index, np.where(is_vanishing, np.float32(0), array))
    return model


def _is_small_fill(node: ir.Node) -> bool:
    shape = constant(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return shape is not None and shape.prod() <= 1 << 20
