"""A target profile: what a kind of device runs, and what suits it."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, model_validator

from edge.settings import Settings

Precision = Literal["int8", "fp16", "fp32"]
BackendName = Literal["openvino", "onnxruntime", "tensorrt"]
EXTRA_FOR_BACKEND = {"openvino": "cpu", "onnxruntime": "onnxruntime"}  # TensorRT's depends on the JetPack

# Where each backend differs from the defaults in `Target`. A target file or a manifest may leave these keys out.
BACKEND_CAPABILITIES: dict[str, dict[str, Any]] = {
    "onnxruntime": {"quantized_outputs": True},
    "tensorrt": {
        "float_precision": "fp16",
        "unsigned_activations": False,
        "int8_transposed_convolutions": False,
        "tensorrt_rules": True,
        "may_simulate": True,
        "system_runtime": True,
    },
}


class Target(Settings):
    backend: BackendName
    precisions: tuple[Precision, ...] = Field(min_length=1)  # that `--precision auto` considers, fastest first
    channel_multiple: PositiveInt
    weight_bits: Literal[7, 8] = 8
    least_int8_channels: PositiveInt = 1  # narrower layers stay float
    machine: Literal["aarch64", "x86_64"] | None = None  # the only kind of processor that counts as this target

    int8_frames: bool = False  # Layers that read the frame are INT8 too, where that keeps every grey level.

    # Capabilities.
    float_precision: Literal["fp16", "fp32"] = "fp32"  # of the layers and scales that are not INT8 in an INT8 graph
    unsigned_activations: bool = True  # otherwise, activations are signed and symmetric
    quantized_outputs: bool = False  # a layer computes in INT8 only if its output is quantized too
    int8_transposed_convolutions: bool = True
    tensorrt_rules: bool = False  # graphs must pass the TensorRT lint
    may_simulate: bool = False  # a machine that lacks the hardware builds against a simulation of it
    system_runtime: bool = False  # the inference library comes from the device's system packages, not from a wheel

    # TensorRT only: the GPUs that count as this target (any, if empty), and the builder's memory limit.
    compute_capabilities: tuple[str, ...] = ()
    workspace_mb: PositiveInt = 1024

    @model_validator(mode="before")
    @classmethod
    def _with_backend_capabilities(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return BACKEND_CAPABILITIES.get(str(values.get("backend")), {}) | values
