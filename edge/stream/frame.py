"""A frame on its way from a source to the engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

DEFAULT_FPS = 25.0


@dataclass(frozen=True)
class Frame:
    source: str  # safe to show: it holds no password
    stem: str  # for naming output files
    index: int | None  # None when a live source has nothing to give
    pixels: np.ndarray | None
    in_sequence: bool = True  # as opposed to a still picture
    fps: float = DEFAULT_FPS
    live: dict[str, Any] = field(default_factory=dict)  # time, dropped and state
