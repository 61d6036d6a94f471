"""The `cpu` target."""

import io
from pathlib import Path

import numpy as np
import openvino

from edge.errors import EdgeError
from edge.runtime.backend import Backend, Runtime
from edge.runtime.processor import processor_name

# Left alone, OpenVINO computes float layers in bfloat16 on some processors and FP16 on others.
SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
WEIGHTED = {"Convolution", "GroupConvolution", "Deconvolution", "FullyConnected"}
PRECISION_NAMES = {"u8": "int8", "i8": "int8", "f32": "fp32", "f16": "fp16"}
# Each core swaps the thread's signal stack. If two are freed out of order, the next signal crashes the process.
CORE = openvino.Core()


class OpenVino(Runtime):
    def __init__(self) -> None:
        self.name, self.device = f"OpenVINO {openvino.get_version().rsplit('-', 2)[0]}, FP32 floats", processor_name()

    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        engine = io.BytesIO()
        try:
            CORE.compile_model(CORE.read_model(graph), "CPU", SETTINGS).export_model(engine)
        except (RuntimeError, openvino.frontend.OpConversionFailure) as error:
            cause = " ".join(line.strip() for line in str(error).splitlines() if line and " src/" not in line)
            raise EdgeError(f"OpenVINO cannot run this graph: {cause[:300]} Try --target onnxruntime.") from None
        return engine.getvalue()

    def load(self, engine: bytes) -> Backend:
        return OpenVinoBackend(CORE.import_model(io.BytesIO(engine), "CPU", SETTINGS))


class OpenVinoBackend(Backend):
    def __init__(self, model: openvino.CompiledModel) -> None:
        self._model, self._request = model, model.create_infer_request()
        self.input = self._request.get_input_tensor().data
        self.input[...] = 0
        self._output = self._request.get_output_tensor().data

    def infer(self) -> np.ndarray:
        self._request.infer(share_outputs=True)
        return self._output

    def layer_precisions(self) -> dict[str, str]:
        return weighted_precisions(self._model)


def weighted_precisions(model: openvino.CompiledModel) -> dict[str, str]:
    """OpenVINO does not list the layers inside a branch."""
    precisions = {}
    for layer in model.get_runtime_model().get_ordered_ops():
        facts = layer.get_rt_info()
        if facts["layerType"].astype(str) in WEIGHTED:
            precision = facts["runtimePrecision"].astype(str)
            name = layer.get_friendly_name().removesuffix("/WithoutBiases")
            precisions[name] = PRECISION_NAMES.get(precision, precision)
    return precisions
