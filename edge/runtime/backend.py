"""The contracts that every inference library meets."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

WHOLE_FRAME_MARK = 1e9  # as an input's first value, makes a format 2 screened graph take its slowest path


class Backend(ABC):
    """Runs one static-shape graph. It is a context manager, and is not safe to share between threads."""

    input: np.ndarray  # (1, channels, height, width) float32; owned by the backend, filled by the caller

    @abstractmethod
    def infer(self) -> np.ndarray:
        """Probabilities (1, 1, height, width) for `input`, valid until the next call."""

    def layer_precisions(self) -> dict[str, str]:
        """The precision that each convolution really runs in, where the runtime tells."""
        return {}

    def gpu_memory(self) -> int | None:
        """Bytes of GPU memory that running takes, where the runtime tells."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what garbage collection would not."""

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


class Runtime(ABC):
    """An inference library on one device. An engine is good only for the same `name` and `device`."""

    name: str  # with its version
    device: str
    is_simulated = False

    @abstractmethod
    def compile(self, graph: bytes, cache: Path | None = None) -> bytes:
        """An engine for an ONNX graph. `cache` is a file that may speed up the next call."""

    @abstractmethod
    def load(self, engine: bytes) -> Backend: ...
