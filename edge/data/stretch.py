"""Stretches the contrast of a dull 8-bit frame, so that a low gain hides no target."""

from typing import NamedTuple

import cv2
import numpy as np

SPAN = 128  # A frame whose darkest and brightest pixels lie at least this far apart is left as it is.


class Stretch(NamedTuple):
    gain: float = 1.0
    offset: float = 0.0

    def applied(self, levels: np.ndarray) -> np.ndarray:
        """The type stays the same, so 8-bit levels stay whole numbers, which an INT8 engine reads exactly."""
        return levels if self.gain == 1 else cv2.addWeighted(levels, self.gain, levels, 0, self.offset)


def fitted_stretch(levels: np.ndarray, most: float) -> Stretch:
    """It clips no pixel, and moves the middle of the frame's range no further than it must."""
    low, high = float(levels.min()), float(levels.max())
    gain = min(most, SPAN / max(high - low, 1))
    if gain <= 1:
        return Stretch()
    middle, reach = (low + high) / 2, gain * (high - low) / 2
    return Stretch(gain, min(max(middle, reach), 255 - reach) - gain * middle)
