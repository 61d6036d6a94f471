"""Checks a graph against TensorRT's rules, including those that its parser breaks in silence."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from edge.graph.edit import constant, operand, output_axis

NEWEST_OPSET = 20  # This is the newest that TensorRT 10.3 reads.
# Of the operators that an image network might hold, TensorRT 10.3's parser imports these.
OPERATOR_NAMES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil
    Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div
    Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min
    Mish Mod Mul Neg NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RNN Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
    Resize ReverseSequence RoiAlign Round Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh
    Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK
    Transpose Trilu Unsqueeze Where Xor
"""
OPERATORS = set(OPERATOR_NAMES.split())
FLOATS = {ir.DataType.FLOAT, ir.DataType.FLOAT16}
REFUSED_TYPES = {ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128}


def unsupported_operators(model: ir.Model) -> list[str]:
    found = set()
    for node in model.graph.all_nodes():
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            found.add(node.op_type)
        elif node.op_type == "Resize" and node.attributes.get_int("antialias"):
            found.add("Resize with antialiasing")
        elif node.op_type == "Resize" and node.attributes.get_string("mode") == "cubic":
            found.add("cubic Resize")
    return sorted(found)


def faults(model: ir.Model) -> list[str]:
    """Returns why TensorRT would refuse this graph, or compute something else than it says."""
    found = [f"{operator} is not supported" for operator in unsupported_operators(model)]
    opset = model.opset_imports[""]
    if opset > NEWEST_OPSET:
        found.append(f"opset {opset} is newer than {NEWEST_OPSET}")
    for node in model.graph:
        found += [f"{node.name}: {fault}" for fault in _node_faults(node, opset)]
    return found


def _node_faults(node: ir.Node, opset: int) -> Iterator[str]:
    types = {value.dtype for value in node.inputs if value is not None}
    if types & REFUSED_TYPES:
        yield "16-bit integers and complex numbers are not supported"
    if types >= FLOATS and node.op_type != "Resize":
        yield "FP16 and FP32 inputs are mixed"
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return
    scale, zero = constant(node.inputs[1]), constant(node.inputs[2]) if len(node.inputs) > 2 else None
    integers = node.outputs[0] if node.op_type == "QuantizeLinear" else operand(node, 0)
    if integers.dtype != ir.DataType.INT8:
        yield f"{integers.dtype} where TensorRT computes signed INT8"
    if zero is not None and zero.any():
        yield "the zero point is not 0"
    if scale is None or not (np.isfinite(scale) & (scale > 0)).all():
        yield "scales must be positive constants"
        return
    if scale.dtype == np.float16 and opset < 19:
        yield "FP16 scales need opset 19"
    if scale.size > 1 and node.op_type == "DequantizeLinear":
        for reader, index in node.outputs[0].uses():
            if index != 1:
                yield "only weights may have a scale for each channel"
            elif node.attributes.get_int("axis", 1) != output_axis(reader):
                yield "the scales do not lie along the output channels"
