"""Turns a network into a static-shape FP32 ONNX graph."""

import io
import logging
import warnings

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from edge.graph.edit import constant
from edge.networks.base import Network

OPSET = 19  # the first with FP16 scales in Q/DQ; TensorRT 10.3 reads up to 20
INPUT_NAME, OUTPUT_NAME = "frame", "probability"
logging.getLogger("onnxscript").setLevel(logging.ERROR)  # it warns of each node that it leaves as it is


class _Predictor(nn.Module):
    def __init__(self, network: Network, screen: bool) -> None:
        super().__init__()
        self.network, self.screen = network, screen

    def forward(self, frame: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if not self.screen:
            return self.network.probability(self.network(frame))
        logits = self.network(frame, screen=True)
        return self.network.probability(logits), logits[-1]


def export(network: Network, shape: tuple[int, int, int], screen: bool = False) -> ir.Model:
    """`shape` is (channels, height, width). Node names follow the modules' paths. The screen is a second output."""
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about sizes becoming constants, which is the intent
        torch.onnx.export(
            _Predictor(network, screen).cpu().eval(),
            (torch.zeros(1, *shape),),
            file,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME, "screen"][: 1 + screen],
            opset_version=OPSET,
            dynamo=False,  # the tracing exporter is several times faster, and keeps module names
        )
    model = simplified(ir.from_proto(onnx.load_from_string(file.getvalue())))
    for node in model.graph:
        node.name = (node.name or "").removeprefix("/network/")
    return model


def simplified(model: ir.Model) -> ir.Model:
    """Folds constants, drops dead nodes and fills in every shape and type."""
    onnxscript.optimizer.fold_constants(  # by itself it leaves the filled tensors from which pads are computed
        model, onnx_shape_inference=True, should_fold=lambda node: True if _is_small_fill(node) else None
    )
    onnxscript.optimizer.optimize(model, input_size_limit=1 << 24, output_size_limit=1 << 24)
    return model


def _is_small_fill(node: ir.Node) -> bool:
    shape = constant(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return shape is not None and shape.prod() <= 1 << 20
