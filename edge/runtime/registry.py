"""Finds the runtime for a target on this machine. Nothing falls back to another one."""

import platform
from importlib.util import find_spec

from edge.errors import EdgeError
from edge.runtime.backend import Runtime
from edge.targets import EXTRA_FOR_BACKEND, Target

SEE_DOCTOR = "Run `edge doctor` for the fix."


class NotTheTarget(EdgeError):
    """This machine lacks the target's hardware or its library."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause, self.fix = cause, fix


class LibraryMissing(NotTheTarget):
    """The hardware is here, and one pip command installs what is missing."""


def runtime_for(target: Target) -> Runtime:
    if target.machine not in (None, platform.machine()):
        cause = f"This target is an {target.machine} processor, and this machine is {platform.machine()}"
        raise NotTheTarget(cause, "Deploy the bundle, or build for --target cpu.")
    if target.backend == "tensorrt":
        return _tensorrt(target)
    if find_spec(target.backend) is None:
        extra = EXTRA_FOR_BACKEND[target.backend]
        raise LibraryMissing(f"{target.backend} is not installed", f"In edge's folder, run: pip install '.[{extra}]'")
    if target.backend == "openvino":
        from edge.runtime.open_vino import OpenVino

        return OpenVino()
    from edge.runtime.onnx_runtime import OnnxRuntime

    return OnnxRuntime(may_use_cuda=target.machine is None)


def _tensorrt(target: Target) -> Runtime:
    from edge.runtime import cuda, tensor_rt

    try:
        gpu = cuda.gpu()
    except cuda.CudaError as error:
        raise NotTheTarget(f"This target needs an NVIDIA GPU, and {error.cause}", SEE_DOCTOR) from None
    if target.compute_capabilities and gpu.compute_capability not in target.compute_capabilities:
        wanted = " or ".join(target.compute_capabilities)
        raise NotTheTarget(f"This target is a GPU with SM {wanted}, not {gpu}", "Build for this one instead.")
    try:
        trt = tensor_rt.imported()
    except tensor_rt.TensorRtUnusable as error:
        raise NotTheTarget(f"TensorRT {error.cause}", SEE_DOCTOR) from None
    return tensor_rt.TensorRt(trt, str(gpu), target.workspace_mb)
