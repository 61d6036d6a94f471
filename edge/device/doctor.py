"""`edge doctor`: what this machine can build and run, and how to get the rest."""

import platform
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

from edge import catalog
from edge.device.board import Board
from edge.errors import EdgeError
from edge.runtime import cuda
from edge.runtime.processor import processor_name
from edge.runtime.registry import NotTheTarget, runtime_for
from edge.targets import Target

BUILD_MODULES = ("torch", "nncf", "onnx", "onnxscript", "onnxruntime", "safetensors")


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str = ""  # pip commands are for edge's folder


def examine(board: Board) -> list[Finding]:
    findings = [Finding("Python", platform.python_version()), Finding("Processor", processor_name())]
    if l4t := board.l4t():
        is_old = tuple(map(int, l4t.split(".")[:2])) < (36, 4)
        findings.append(Finding("Board", f"{board.model()}, power mode {board.power_mode() or 'unknown'}"))
        findings.append(
            Finding("JetPack", f"{board.jetpack() or 'unknown'} (L4T {l4t})", "flash JetPack 6.1 or later" * is_old)
        )
    else:
        findings.append(Finding("Board", "not a Jetson"))
    missing = ", ".join(module for module in BUILD_MODULES if find_spec(module) is None)
    fix = "pip install -c constraints.txt '.[build,onnxruntime]' (on a desktop)"
    building = Finding("Train and build", f"needs {missing}", fix) if missing else Finding("Train and build", "ready")
    return [*findings, _cuda(board), _tensorrt(board), building, *map(_target, catalog.names("targets"))]


def _cuda(board: Board) -> Finding:
    if not find_spec("cuda") or not find_spec("cuda.bindings"):
        major = 12 if (board.l4t() or "").startswith("36.") else 13
        return Finding("CUDA", "cuda-bindings is not installed", f"pip install 'cuda-bindings=={major}.*'")
    try:
        return Finding("CUDA", str(cuda.gpu()))
    except (EdgeError, RuntimeError):
        fix = "install NVIDIA's driver" if not board.l4t() else "sudo apt install nvidia-jetpack"
        return Finding("CUDA", "no usable GPU", f"{fix}, and cuda-bindings of the same CUDA major version")


def _tensorrt(board: Board) -> Finding:
    if find_spec("tensorrt"):
        return Finding("TensorRT", next((d.version for d in metadata.distributions(name="tensorrt")), "installed"))
    on_jetson = "sudo apt install python3-libnvinfer, and make the venv with --system-site-packages"
    return Finding("TensorRT", "not installed", on_jetson if board.l4t() else "pip install '.[rtx]'")


def _target(name: str) -> Finding:
    target = catalog.load(Target, "targets", name)
    try:
        return Finding(f"Target {name}", f"runs here, on {runtime_for(target).name}")
    except NotTheTarget as error:
        state, _, fix = str(error).partition(". ")
        return Finding(f"Target {name}", f"cannot run here: {state}", "" if target.is_nvidia else fix)
    except EdgeError as error:
        return Finding(f"Target {name}", f"cannot run here: {error}")
