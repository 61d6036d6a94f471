"""`edge doctor`: what this machine can build and run, and how to get the rest."""

import platform
from importlib.util import find_spec
from typing import NamedTuple

from edge import catalog
from edge.device.board import Board
from edge.errors import EdgeError
from edge.runtime import cuda, tensor_rt
from edge.runtime.processor import processor_name
from edge.runtime.registry import LibraryMissing, NotTheTarget, runtime_for
from edge.targets import Target

BUILD_MODULES = ("torch", "nncf", "onnx", "onnxscript", "onnxruntime", "safetensors")
OLDEST_L4T = (36, 4)
NEWER_JETPACK = "flash JetPack 6.1 or later"


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str = ""  # pip commands are for edge's folder


def examine(board: Board) -> list[Finding]:
    return [
        Finding("Python", platform.python_version()),
        Finding("Processor", processor_name()),
        *_board(board),
        _cuda(board),
        _tensorrt(board),
        _desktop_side(),
        *map(_target, catalog.names("targets")),
    ]


def _board(board: Board) -> list[Finding]:
    l4t = board.l4t()
    if l4t is None and platform.machine() == "aarch64":
        state = f"{board.model() or 'an Arm board'}, not a Jetson"
        return [Finding("Board", state, "build with --target arm: the cpu target does not compute in INT8 on Arm")]
    if l4t is None:
        return [Finding("Board", "not a Jetson")]
    is_too_old = _l4t_version(board) < OLDEST_L4T
    return [
        Finding("Board", f"{board.model()}, power mode {board.power_mode() or 'unknown'}"),
        Finding("JetPack", f"{board.jetpack() or 'unknown'} (L4T {l4t})", NEWER_JETPACK if is_too_old else ""),
    ]


def _cuda(board: Board) -> Finding:
    try:
        return Finding("CUDA", str(cuda.gpu()))
    except cuda.CudaError as error:
        return Finding("CUDA", error.cause, _jetson_cuda_fix(error, board) if board.l4t() else _desktop_cuda_fix(error))


def _jetson_cuda_fix(error: cuda.CudaError, board: Board) -> str:
    bindings = f"pip install '.[jetpack{6 if _is_jetpack6(board) else 7}]'"
    if isinstance(error, cuda.BindingsMissing):
        return bindings
    if isinstance(error, cuda.DriverMissing):
        return f"sudo apt install nvidia-jetpack, and {bindings} for the bindings that fit it"
    return "sudo usermod -aG video,render $USER, and log in again; start a container with --runtime nvidia"


def _desktop_cuda_fix(error: cuda.CudaError) -> str:
    if isinstance(error, cuda.BindingsMissing):
        return "pip install '.[rtx]'"
    if isinstance(error, cuda.DriverMissing):
        return "install NVIDIA's driver, and cuda-bindings of the CUDA major version that nvidia-smi shows"
    return "check that nvidia-smi lists the GPU, and that CUDA_VISIBLE_DEVICES does not hide it"


def _tensorrt(board: Board) -> Finding:
    try:
        return Finding("TensorRT", tensor_rt.imported().__version__)
    except tensor_rt.TensorRtUnusable as error:
        fix = _jetson_tensorrt_fix(error, board) if board.l4t() else "pip install --upgrade '.[rtx]'"
        return Finding("TensorRT", error.cause, fix)


def _jetson_tensorrt_fix(error: tensor_rt.TensorRtUnusable, board: Board) -> str:
    if isinstance(error, tensor_rt.TensorRtMissing):
        return "sudo apt install python3-libnvinfer, and make the venv with --system-site-packages"
    if isinstance(error, tensor_rt.TensorRtTooOld):
        return NEWER_JETPACK
    # Some JetPack 6 images lack the DLA compiler, which TensorRT loads even on a board with no DLA.
    packages = "nvidia-jetpack nvidia-l4t-dla-compiler" if _is_jetpack6(board) else "nvidia-jetpack"
    return f"sudo apt install {packages}, then sudo ldconfig"


def _desktop_side() -> Finding:
    missing = ", ".join(module for module in BUILD_MODULES if find_spec(module) is None)
    if not missing:
        return Finding("Train and build", "ready")
    fix = "pip install -c constraints.txt '.[build,onnxruntime]' (on a desktop)"
    return Finding("Train and build", f"needs {missing}", fix)


def _target(name: str) -> Finding:
    subject = f"Target {name}"
    try:
        runtime = runtime_for(catalog.load(Target, "targets", name))
    except LibraryMissing as error:
        return Finding(subject, f"cannot run here: {error.cause}", error.fix)
    except NotTheTarget as error:  # The rows above give its fix, if it has one.
        return Finding(subject, f"cannot run here: {error.cause}")
    except (EdgeError, ImportError) as error:
        return Finding(subject, f"cannot run here: {error}")
    return Finding(subject, f"runs here, on {runtime.name}")


def _l4t_version(board: Board) -> tuple[int, ...]:
    return tuple(int(part) for part in (board.l4t() or "0").split(".")[:2])


def _is_jetpack6(board: Board) -> bool:
    return _l4t_version(board)[0] == OLDEST_L4T[0]
