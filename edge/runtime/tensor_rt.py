"""The NVIDIA targets, on TensorRT 10.3 to 11."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edge.errors import EdgeError
from edge.files import write_whole
from edge.progress import say
from edge.runtime.backend import Backend, Runtime
from edge.runtime.cuda import CudaPipeline

OLDEST_VERSION = (10, 3)
WEAK_TYPING_REMOVED = (11, 0)
# The inspector's layer types that multiply by weights, such as CaskConvolution, CaskDeconvolutionV2 and gemm.
WEIGHTED = re.compile("conv|gemm|matrixmultiply|correlation", re.IGNORECASE)
PRECISION_NAMES = {"int8": "int8", "fp16": "fp16", "half": "fp16", "fp32": "fp32", "float": "fp32"}


class TensorRtUnusable(EdgeError):
    """Importing TensorRT fails. The subclasses are the causes that have a fix of their own."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"TensorRT {cause}. Run `edge doctor` for the fix.")
        self.cause = cause


class TensorRtMissing(TensorRtUnusable):
    pass


class TensorRtTooOld(TensorRtUnusable):
    pass


def imported() -> Any:
    """The `tensorrt` module, with its libraries loaded."""
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorrt":
            raise TensorRtMissing("is not installed") from None
        raise TensorRtUnusable(f"is installed, but does not load: {error}") from None
    if version(tensorrt) < OLDEST_VERSION:
        raise TensorRtTooOld(f"is version {tensorrt.__version__}, and edge needs 10.3 or later")
    return tensorrt


class TensorRt(Runtime):
    def __init__(self, trt: Any, device: str, workspace_mb: int) -> None:
        """`trt` is the `tensorrt` module."""
        # Stored engines are keyed by this name, and those of earlier releases were built with TF32 on.
        self.name, self.device = f"TensorRT {trt.__version__}, no TF32", device
        self._trt, self._workspace_mb, self.log = trt, workspace_mb, _logger(trt)

    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        try:
            return self._build(graph, cache, strongly_typed=True)
        except EdgeError as error:
            if not OLDEST_VERSION <= version(self._trt) < WEAK_TYPING_REMOVED:
                raise
            say(f"{error} Trying again with weak typing.")
            return self._build(graph, cache, strongly_typed=False)

    def load(self, engine: bytes) -> Backend:
        self.log.errors.clear()
        runtime = self._trt.Runtime(self.log)
        loaded = runtime.deserialize_cuda_engine(engine)
        context = None if loaded is None else loaded.create_execution_context()
        if context is None:
            raise self._failure("load the engine")
        return TensorRtBackend(self._trt, runtime, loaded, context)

    def _build(self, graph: bytes, cache: Path | None, strongly_typed: bool) -> bytes:
        trt = self._trt
        self.log.errors.clear()
        builder = trt.Builder(self.log)
        typing = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if strongly_typed else 0
        network = builder.create_network(typing)
        parser = trt.OnnxParser(network, self.log)
        if not parser.parse(graph):
            self.log.errors[:] = [parser.get_error(index).desc() for index in range(parser.num_errors)]
            raise self._failure("read the graph")
        config = builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, self._workspace_mb << 20)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # or the inspector tells no precisions
        config.clear_flag(trt.BuilderFlag.TF32)  # or FP32 layers would round to FP16's mantissa
        if not strongly_typed:
            _pin_precisions(trt, network, config)
        timings = config.create_timing_cache(cache.read_bytes() if cache and cache.exists() else b"")
        if timings is None:  # the file is damaged
            timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise self._failure("build the engine")
        learned = config.get_timing_cache()
        if cache and learned is not None:
            write_whole(cache, bytes(learned.serialize()))
        return bytes(engine)

    def _failure(self, action: str) -> EdgeError:
        cause = self.log.errors[0].splitlines()[0][:300] if self.log.errors else "it gave no reason"
        return EdgeError(f"{self.name} could not {action}: {cause}.")


class TensorRtBackend(Backend):
    def __init__(self, trt: Any, runtime: Any, engine: Any, context: Any) -> None:
        self._trt, self._owners = trt, [runtime, engine, context]
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        source, result = sorted(names, key=lambda name: engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT)
        self.pipeline = CudaPipeline(*(tuple(engine.get_tensor_shape(name)) for name in (source, result)))
        self.input = self.pipeline.input
        addresses = {source: self.pipeline.device_input, result: self.pipeline.device_output}
        if not all(context.set_tensor_address(name, address) for name, address in addresses.items()):
            raise EdgeError("TensorRT refused the engine's buffers. Run `edge verify` to build it again.")
        owners = self._owners

        def enqueue(stream: int) -> None:
            if not owners[-1].execute_async_v3(stream):
                raise EdgeError("TensorRT could not run the engine. Run `edge doctor`.")

        self.pipeline.prepare(enqueue)

    def infer(self) -> np.ndarray:
        self.pipeline.run()
        return self.pipeline.output

    def layer_precisions(self) -> dict[str, str]:
        inspector = self._owners[1].create_engine_inspector()
        return inspected_precisions(inspector.get_engine_information(self._trt.LayerInformationFormat.JSON))

    def gpu_memory(self) -> int:
        return self._owners[1].device_memory_size_v2

    def close(self) -> None:
        self.pipeline.close()
        while self._owners:  # the context must go before its engine, and that before its runtime
            self._owners.pop()


def version(trt: Any) -> tuple[int, ...]:
    return tuple(int(part) for part in trt.__version__.split(".")[:2])


def inspected_precisions(information: str) -> dict[str, str]:
    """Each weighted layer's precision, read from the type of its first input. Reformats and the like are left out."""
    precisions = {}
    for layer in json.loads(information)["Layers"]:
        if not isinstance(layer, dict) or not layer.get("Inputs") or not WEIGHTED.search(layer.get("LayerType", "")):
            continue
        first_input = layer["Inputs"][0]
        described = " ".join(str(value) for key, value in first_input.items() if "type" in key.lower())
        found = re.search("|".join(PRECISION_NAMES), described.lower())
        if found:
            precisions[layer["Name"]] = PRECISION_NAMES[found[0]]
    return precisions


def _pin_precisions(trt: Any, network: Any, config: Any) -> None:
    """Under weak typing, lets the builder use the precisions that the graph holds, and only where it holds them."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    if any(layer.num_outputs and layer.get_output(0).dtype == trt.float16 for layer in layers):
        config.set_flag(trt.BuilderFlag.FP16)
    # With no Q/DQ to give it ranges, this flag would fail the build.
    if any(layer.type == trt.LayerType.QUANTIZE for layer in layers):
        config.set_flag(trt.BuilderFlag.INT8)
    for layer in layers:
        is_typed = layer.type in (trt.LayerType.CAST, trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE)
        if not is_typed and layer.num_outputs and layer.get_output(0).dtype == trt.float32:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


@cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class Log(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)

    return Log()
