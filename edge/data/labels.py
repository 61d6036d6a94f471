"""What is known about the targets in one frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """It covers the pixels from `left` up to, but not including, `left + width`. A point has no width or height."""

    left: float
    top: float
    width: float = 0.0
    height: float = 0.0
    track: int | None = None  # The object's id, where the labels give one.


@dataclass(frozen=True)
class Truth:
    """A mask, or else boxes and points. A frame with no target has an empty mask or no box."""

    mask: np.ndarray | None = None  # bool (height, width)
    boxes: tuple[Box, ...] = ()
    void: np.ndarray | None = None  # bool (height, width): pixels and don't-care boxes that count neither way
