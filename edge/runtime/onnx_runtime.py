"""The `arm` and `onnxruntime` targets. The second runs on CUDA where onnxruntime-gpu is installed."""

import json
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from edge.errors import EdgeError
from edge.runtime.backend import Backend, Runtime
from edge.runtime.processor import processor_name, usable_cores

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
WEIGHTED = re.compile("Conv|MatMul|Gemm")  # also within the names of fused and integer operators
PRECISION_NAMES = {"uint8": "int8", "int8": "int8", "float": "fp32", "float16": "fp16"}
# What the optimizer and the profiler append to a node's name.
NAME_SUFFIXES = re.compile(r"(_token_\d+|/\w+Fusion/?|_kernel_time)+$")


def runtime_version() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}"


def cpu_session(graph: bytes, fuse_int8: bool = True) -> onnxruntime.InferenceSession:
    """Unfused, Q/DQ is computed as written, free of this processor's own INT8 quirks."""
    options = _options()
    options.add_session_config_entry("session.disable_quant_qdq", "0" if fuse_int8 else "1")
    return _on_processor(graph, options)


class OnnxRuntime(Runtime):
    def __init__(self, may_use_cuda: bool = True) -> None:
        self.name, self.device = runtime_version(), processor_name()
        self.uses_cuda = may_use_cuda and CUDA in onnxruntime.get_available_providers()
        if self.uses_cuda:
            from edge.runtime.cuda import gpu

            self.device = str(gpu())

    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        return graph  # it optimizes as it loads

    def load(self, engine: bytes) -> Backend:
        return _InspectableBackend(partial(_on_cuda if self.uses_cuda else _on_processor, engine))


class OnnxRuntimeBackend(Backend):
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self.session = session
        self.input = np.zeros(session.get_inputs()[0].shape, np.float32)
        self.feed = {session.get_inputs()[0].name: self.input}

    def infer(self) -> np.ndarray:
        return self.session.run(None, self.feed)[0]


class _InspectableBackend(OnnxRuntimeBackend):
    def __init__(self, open_session: Callable[..., onnxruntime.InferenceSession]) -> None:
        super().__init__(open_session(_options()))
        self._open_session = open_session

    def layer_precisions(self) -> dict[str, str]:
        """Only the profiler tells which kernels run, so a second session is profiled for one frame."""
        with tempfile.TemporaryDirectory() as folder:
            options = _options()
            options.enable_profiling = True
            options.profile_file_prefix = f"{folder}/profile"
            # This optimizer changes float layers' memory layout and their names, but never their precision.
            session = self._open_session(options, disabled_optimizers=["NchwcTransformer"])
            session.run(None, self.feed)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        return _profiled_precisions(events)


def _profiled_precisions(events: list[dict[str, Any]]) -> dict[str, str]:
    """Each weighted layer's precision, read from the type of its kernel's first input."""
    precisions = {}
    for event in events:
        kernel = event.get("args", {})
        if WEIGHTED.search(kernel.get("op_name", "")) and kernel.get("input_type_shape"):
            (input_type,) = kernel["input_type_shape"][0]
            precisions[NAME_SUFFIXES.sub("", event["name"])] = PRECISION_NAMES.get(input_type, input_type)
    return precisions


def _on_processor(graph: bytes, options: onnxruntime.SessionOptions, **extra: Any) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(graph, options, providers=[CPU], **extra)


def _on_cuda(graph: bytes, options: onnxruntime.SessionOptions, **extra: Any) -> onnxruntime.InferenceSession:
    """Every layer runs on the GPU, and FP32 layers keep their full mantissa."""
    onnxruntime.preload_dlls()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(CUDA, {"use_tf32": "0"})]
    try:
        return onnxruntime.InferenceSession(graph, options, providers=providers, enable_fallback=False, **extra)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise EdgeError(
            f"ONNX Runtime cannot run this whole graph on CUDA: {str(error).strip()[:300]} Install the CUDA and cuDNN "
            "versions that onnxruntime-gpu needs, or use the rtx target, or install onnxruntime in its place."
        ) from None


def _options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # faults arrive as exceptions
    options.intra_op_num_threads = usable_cores()  # by default it ignores a container's limit
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others between runs
    return options
