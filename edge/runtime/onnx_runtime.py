"""The `onnxruntime` target: on CUDA where onnxruntime-gpu is installed, otherwise on the processor."""

from pathlib import Path

import numpy as np
import onnxruntime

from edge.errors import EdgeError
from edge.runtime.backend import Backend, Runtime
from edge.runtime.processor import processor_name, usable_cores

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def runtime_version() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}"


def cpu_session(graph: bytes, fuse_int8: bool = True) -> onnxruntime.InferenceSession:
    """Unfused, Q/DQ is computed as written, free of this processor's own INT8 quirks."""
    options = _options()
    options.add_session_config_entry("session.disable_quant_qdq", "0" if fuse_int8 else "1")
    return onnxruntime.InferenceSession(graph, options, providers=[CPU])


class OnnxRuntime(Runtime):
    def __init__(self) -> None:
        self.name, self.device = runtime_version(), processor_name()
        self.uses_cuda = CUDA in onnxruntime.get_available_providers()
        if self.uses_cuda:
            from edge.runtime.cuda import gpu

            self.device = str(gpu())

    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        return graph  # it optimizes as it loads

    def load(self, engine: bytes) -> Backend:
        if not self.uses_cuda:
            return OnnxRuntimeBackend(cpu_session(engine))
        onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(engine, _options(), providers=[CUDA], enable_fallback=False)
        if CUDA not in session.get_providers():
            raise EdgeError(
                "onnxruntime-gpu is installed but cannot start CUDA. Install the CUDA and cuDNN versions that it "
                "needs, or replace it with onnxruntime to run on the processor."
            )
        return OnnxRuntimeBackend(session)


class OnnxRuntimeBackend(Backend):
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self.session = session
        self.input = np.zeros(session.get_inputs()[0].shape, np.float32)
        self.feed = {session.get_inputs()[0].name: self.input}

    def infer(self) -> np.ndarray:
        return self.session.run(None, self.feed)[0]


def _options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # faults arrive as exceptions
    options.intra_op_num_threads = usable_cores()  # by default it ignores a container's limit
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others between runs
    return options
