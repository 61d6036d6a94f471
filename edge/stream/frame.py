"""A frame on its way from a source to the engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge.data.video import DEFAULT_FPS


@dataclass(frozen=True, eq=False)
class Recording:
    """The frames that share one history, one set of tracks and one name for their output files."""

    stem: str
    is_sequence: bool = True  # as opposed to one still picture


@dataclass(frozen=True)
class Frame:
    source: str  # It holds no password, so it is safe to show.
    recording: Recording
    index: int | None  # This and `pixels` are None when a live source has nothing to give.
    pixels: np.ndarray | None
    seconds: float = 0.0  # A file's clock starts at its first frame, and a live source's anywhere.
    fps: float = DEFAULT_FPS
    live: dict[str, Any] = field(default_factory=dict)  # time, dropped and state
