"""The contract that every inference backend meets."""

from abc import ABC, abstractmethod

import numpy as np


class Backend(ABC):
    """Runs one static-shape graph. Not safe to share between threads."""

    input: np.ndarray  # (1, channels, height, width) float32; owned by the backend, filled by the caller

    @abstractmethod
    def infer(self) -> np.ndarray:
        """Probabilities (1, 1, height, width) for `input`, valid until the next call."""

    def layer_precisions(self) -> dict[str, str]:
        """The precision that each convolution really runs in, where the runtime tells."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Frees what garbage collection would not."""
