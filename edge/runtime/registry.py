"""Finds the runtime for a target on this machine. Nothing falls back to another one."""

from importlib.util import find_spec

from edge.errors import EdgeError
from edge.runtime.backend import Runtime
from edge.targets import EXTRA_FOR_BACKEND, Target


class NotTheTarget(EdgeError):
    """This machine lacks the target's hardware or its library."""


def runtime_for(target: Target) -> Runtime:
    if target.backend == "tensorrt":
        return _tensorrt(target)
    if find_spec(target.backend) is None:
        extra = EXTRA_FOR_BACKEND[target.backend]
        raise NotTheTarget(f"{target.backend} is not installed. In edge's folder, run: pip install '.[{extra}]'")
    if target.backend == "openvino":
        from edge.runtime.open_vino import OpenVino

        return OpenVino()
    from edge.runtime.onnx_runtime import OnnxRuntime

    return OnnxRuntime()


def _tensorrt(target: Target) -> Runtime:
    from edge.runtime import cuda, tensor_rt

    try:
        gpu = cuda.gpu()
    except (cuda.CudaError, RuntimeError):  # the second when the CUDA library itself is absent
        raise NotTheTarget("This target needs an NVIDIA GPU, and none is usable here. Run `edge doctor`.") from None
    if target.compute_capabilities and gpu.compute_capability not in target.compute_capabilities:
        wanted = " or ".join(target.compute_capabilities)
        raise NotTheTarget(f"This target is a GPU with SM {wanted}, not {gpu}. Build for this one instead.")
    try:
        import tensorrt
    except ImportError:
        raise NotTheTarget("TensorRT is not installed. Run `edge doctor` for the command.") from None
    if tensor_rt.version(tensorrt) < tensor_rt.OLDEST_VERSION:
        raise NotTheTarget(f"TensorRT {tensorrt.__version__} is too old. Install 10.3 (JetPack 6.1) or later.")
    return tensor_rt.TensorRt(tensorrt, str(gpu), target.workspace_mb)
