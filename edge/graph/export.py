"""Turns a network into a static-shape FP32 ONNX graph."""

import io
import warnings

import onnx_ir as ir
import torch
from torch import Tensor, nn

from edge.graph.edit import parsed, tidied
from edge.graph.simplify import INPUT_NAME, OPSET, OUTPUT_NAME, simplified
from edge.networks.base import Network


class _Probability(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame: Tensor) -> Tensor:
        return self.network.probability(self.network(frame))


def export(network: Network, shape: tuple[int, int, int]) -> ir.Model:
    """`shape` is (channels, height, width). Node names follow the modules' paths."""
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # They are about sizes becoming constants, which is the intent.
        torch.onnx.export(
            _Probability(network).cpu().eval(),
            (torch.zeros(1, *shape),),
            file,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=OPSET,
            dynamo=False,  # The tracing exporter is several times faster, and keeps module names.
        )
    model = simplified(parsed(file.getvalue()))
    for node in model.graph:
        node.name = (node.name or "").removeprefix("/network/")
    return tidied(model)
