"""A target profile: what a kind of device runs, and what suits it."""

from typing import Literal

from pydantic import Field, PositiveInt

from edge.settings import Settings

Precision = Literal["int8", "fp16", "fp32"]
BackendName = Literal["openvino", "onnxruntime", "tensorrt"]
EXTRA_FOR_BACKEND = {"openvino": "cpu", "onnxruntime": "onnxruntime", "tensorrt": "jetson"}  # on a device


class Target(Settings):
    backend: BackendName
    precisions: tuple[Precision, ...] = Field(min_length=1)  # that `--precision auto` considers, fastest first
    channel_multiple: PositiveInt
    weight_bits: Literal[7, 8] = 8
    least_int8_channels: PositiveInt = 1  # narrower layers stay float
    # TensorRT only: the GPUs that count as this target (any, if empty), and the builder's memory limit.
    compute_capabilities: tuple[str, ...] = ()
    workspace_mb: PositiveInt = 1024

    @property
    def is_nvidia(self) -> bool:
        return self.backend == "tensorrt"
