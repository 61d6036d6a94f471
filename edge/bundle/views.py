"""Other views of the same frame: flipped, shifted, darker or flatter.

Each view makes an engine round differently, so a mean over views shows its drift with less noise.
"""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from edge.settings import Settings

MID_GREY = 128
LARGEST_SHIFT = 15  # A network that halves its maps four times meets every alignment within this many pixels.
DIM_GAIN = 0.5
DIM_EVERY = 6  # Of this many views, one is dark and one is low in contrast.


class View(Settings):
    name: Literal["plain", "varied", "dark", "low contrast"] = "plain"
    flip_x: bool = False
    flip_y: bool = False
    shift_x: int = Field(default=0, ge=0, le=LARGEST_SHIFT)
    shift_y: int = Field(default=0, ge=0, le=LARGEST_SHIFT)
    brightness: float = 1.0  # This gain leaves black where it is.
    contrast: float = 1.0  # This gain leaves mid grey where it is.

    @property
    def is_dim(self) -> bool:
        return self.name in ("dark", "low contrast")

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Returns the frame in this view, with the same size and type."""
        if self.name == "plain":
            return frame
        height, width = frame.shape[:2]
        flipped = np.ascontiguousarray(self._flipped(self._exposed(frame)))
        shifted = cv2.copyMakeBorder(flipped, self.shift_y, 0, self.shift_x, 0, cv2.BORDER_REFLECT_101)
        return np.ascontiguousarray(shifted[:height, :width])

    def restore(self, probability: np.ndarray) -> np.ndarray:
        """Moves a prediction back onto the frame's own pixels, where its labels are. What was shifted out is 0."""
        if self.name == "plain":
            return probability
        kept = probability[self.shift_y :, self.shift_x :]
        return np.ascontiguousarray(self._flipped(np.pad(kept, ((0, self.shift_y), (0, self.shift_x)))))

    def _flipped(self, picture: np.ndarray) -> np.ndarray:
        return picture[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]

    def _exposed(self, frame: np.ndarray) -> np.ndarray:
        if frame.dtype == np.uint8:
            table = self._mapped(np.arange(256.0), 0, MID_GREY)
            return cv2.LUT(frame, np.rint(table).clip(0, 255).astype(np.uint8))
        # Counts have no fixed black or grey, so the frame's own values stand in for them.
        values = frame[np.isfinite(frame)][::7]
        if not values.size:
            return frame
        black, grey = np.quantile(values, (0.01, 0.5), method="lower").tolist()
        exposed = self._mapped(frame.astype(np.float64), black, grey)
        if frame.dtype.kind != "f":
            exposed = np.rint(exposed).clip(0, np.iinfo(frame.dtype).max)
        return exposed.astype(frame.dtype)

    def _mapped(self, values: np.ndarray, black: float, grey: float) -> np.ndarray:
        flattened = grey + self.contrast * (values - grey)
        return black + self.brightness * (flattened - black)


PLAIN = View()
CALIBRATION_VIEWS = View(name="dark", brightness=DIM_GAIN), View(name="low contrast", contrast=DIM_GAIN)
# Every gate scores these. Bundles store FP32's predictions for them, so the pixels that they give must never change.
FIRST_VIEWS = PLAIN, *CALIBRATION_VIEWS


def first_views(count: int) -> tuple[View, ...]:
    """Returns the start of one endless series, which begins with `FIRST_VIEWS`."""
    views, random = list(FIRST_VIEWS), np.random.default_rng(0)
    for number in range(len(views), count):
        shift_x, shift_y = random.integers(LARGEST_SHIFT + 1, size=2).tolist()
        brightness, contrast = random.uniform(0.9, 1.05, size=2).round(3).tolist()
        exposure = View(name="varied", brightness=brightness, contrast=contrast)
        if number % DIM_EVERY in (1, 2):
            exposure = FIRST_VIEWS[number % DIM_EVERY]
        geometry = {"flip_x": number % 2 == 1, "flip_y": number % 4 < 2, "shift_x": shift_x, "shift_y": shift_y}
        views.append(exposure.model_copy(update=geometry))
    return tuple(views[:count])
