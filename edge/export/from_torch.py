"""Turns a network into a static-shape FP32 ONNX graph."""

import io
import warnings

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from edge.networks.base import Network

OPSET = 19  # the first with FP16 scales in Q/DQ; TensorRT 10.3 reads up to 20
INPUT_NAME, OUTPUT_NAME = "frame", "probability"


class _Predictor(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame: Tensor) -> Tensor:
        return self.network.probability(self.network(frame))


def export(network: Network, shape: tuple[int, int, int]) -> ir.Model:
    """`shape` is (channels, height, width). Node names follow the modules' paths."""
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about sizes becoming constants, which is the intent
        torch.onnx.export(
            _Predictor(network).cpu().eval(),
            (torch.zeros(1, *shape),),
            file,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=OPSET,
            dynamo=False,  # the tracing exporter is several times faster, and keeps module names
        )
    model = simplified(ir.from_proto(onnx.load_from_string(file.getvalue())))
    for node in model.graph:
        node.name = (node.name or "").removeprefix("/network/")
    return model


def simplified(model: ir.Model) -> ir.Model:
    """Folds constants, drops dead nodes and fills in every shape and type."""
    onnxscript.optimizer.optimize(model, input_size_limit=1 << 24, output_size_limit=1 << 22)
    return model
