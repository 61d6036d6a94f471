"""Pinned buffers, one stream and graph replay, through cuda-bindings."""

import ctypes
import math
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from edge.errors import EdgeError

DRIVER_ERRORS = ("cudaErrorInsufficientDriver", "cudaErrorStubLibrary", "cudaErrorSystemDriverMismatch")


class CudaError(EdgeError):
    def __init__(self, cause: str, fix: str = "Run `edge doctor`.") -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause = cause


class BindingsMissing(CudaError):
    """cuda-bindings cannot be imported."""


class DriverMissing(CudaError):
    """NVIDIA's driver or CUDA's library is absent, or is older than cuda-bindings needs."""


class Gpu(NamedTuple):
    name: str
    compute_capability: str
    memory_gb: int
    multiprocessors: int
    cuda: str

    def __str__(self) -> str:
        size = f"{self.multiprocessors} multiprocessors, {self.memory_gb} GB"
        return f"{self.name} (SM {self.compute_capability}, {size}, CUDA {self.cuda})"


def call(function: str, *arguments: Any) -> Any:
    """A CUDA runtime call with its return code checked."""
    try:
        code, *results = getattr(_runtime(), function)(*arguments)
    except RuntimeError as error:  # cuda-bindings looks for CUDA's library on the first call.
        raise DriverMissing(f"CUDA does not load: {str(error).splitlines()[0]}") from None
    if int(code):
        kind = DriverMissing if code.name in DRIVER_ERRORS else CudaError
        raise kind(f"{function} failed with {code.name}")
    return results[0] if results else None


def gpu() -> Gpu:
    """The GPU that engines run on."""
    device = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    version = call("cudaDriverGetVersion")
    return Gpu(
        device.name.rstrip(b"\0").decode(),
        f"{device.major}.{device.minor}",
        round(device.totalGlobalMem / 2**30),
        device.multiProcessorCount,
        f"{version // 1000}.{version % 1000 // 10}",
    )


class CudaPipeline:
    """Copies the input up, runs the work and copies the output down, as one graph launch where it can."""

    def __init__(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> None:
        self._resources = ExitStack()
        self.close = weakref.finalize(self, self._resources.close)
        self.stream = self._own(
            call("cudaStreamCreateWithFlags", _runtime().cudaStreamNonBlocking), "cudaStreamDestroy"
        )
        self.input, self.device_input = self._buffers(input_shape)
        self.output, self.device_output = self._buffers(output_shape)
        self._work: Callable[[int], None] | None = None
        self._graph = None

    @property
    def replays_graph(self) -> bool:
        return self._graph is not None

    def prepare(self, work: Callable[[int], None]) -> None:
        """`work` enqueues its kernels on the stream that it is given."""
        self._work = work
        self.run()  # TensorRT finishes setting up in its first run, which cannot be captured
        call("cudaStreamBeginCapture", self.stream, _runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
        try:
            try:
                self._enqueue()
            finally:
                graph = self._own(call("cudaStreamEndCapture", self.stream), "cudaGraphDestroy")
            self._graph = self._own(call("cudaGraphInstantiate", graph, 0), "cudaGraphExecDestroy")
        except EdgeError:  # loops and conditionals cannot be captured; they still run on the GPU, launch by launch
            _runtime().cudaGetLastError()

    def run(self) -> None:
        if not self.close.alive:
            raise CudaError("This engine has been closed", "Open the bundle again.")
        if self._graph is None:
            self._enqueue()
        else:
            call("cudaGraphLaunch", self._graph, self.stream)
        call("cudaStreamSynchronize", self.stream)

    def _enqueue(self) -> None:
        assert self._work is not None
        kind = _runtime().cudaMemcpyKind
        up = self.device_input, self.input.ctypes.data, self.input.nbytes, kind.cudaMemcpyHostToDevice
        down = self.output.ctypes.data, self.device_output, self.output.nbytes, kind.cudaMemcpyDeviceToHost
        call("cudaMemcpyAsync", *up, self.stream)
        self._work(int(self.stream))
        call("cudaMemcpyAsync", *down, self.stream)

    def _buffers(self, shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
        count = math.prod(shape)
        address = call("cudaMallocHost", 4 * count)
        memory = (ctypes.c_float * count).from_address(address)
        weakref.finalize(memory, call, "cudaFreeHost", address)  # not on closing: an array may still point at it
        host = np.ctypeslib.as_array(memory).reshape(shape)
        host[...] = 0
        return host, self._own(call("cudaMalloc", 4 * count), "cudaFree")

    def _own(self, resource: Any, release: str) -> Any:
        self._resources.callback(call, release, resource)
        return resource


@cache
def _runtime() -> Any:
    try:
        from cuda.bindings import runtime
    except ModuleNotFoundError:
        raise BindingsMissing("cuda-bindings is not installed") from None
    except ImportError as error:
        raise BindingsMissing(f"cuda-bindings does not load: {error}") from None
    return runtime
