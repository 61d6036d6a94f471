"""Prepares frames, in the same way for training, calibration, scoring and run time."""

import math
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from edge.data.agc import as_eight_bit, automatic_gain, fixed_window
from edge.data.gaps import filled
from edge.data.history import DIFFERENCE_UNIT, LARGEST_DIFFERENCE, History
from edge.data.images import LARGEST_SIDE, SMALLEST_SIDE, to_grey
from edge.data.stretch import Stretch, fitted_stretch
from edge.errors import EdgeError
from edge.settings import Settings, changed

Polarity = Literal["white-hot", "black-hot"]
Padding = Literal["reflect", "edge"]
LARGEST_INPUT = 4096
HISTORY_PLANES = 2  # The difference from the background, and where that is known.


class Preprocessing(Settings):
    """`mean` and `std` are on the 0 to 1 scale, one value for each input channel (grey, or R, G, B)."""

    mean: tuple[float, ...] = (0.5,)
    std: tuple[PositiveFloat, ...] = (0.25,)
    fit: Literal["native", "resize"] = "native"
    size: tuple[PositiveInt, PositiveInt] = (256, 256)  # width, height
    window: tuple[float, float] | None = None  # For high-bit-depth frames. If unset, the gain is automatic.
    polarity: Polarity = "white-hot"
    padding: Padding = "reflect"  # This fills the part of the input that the frame does not.
    history: bool = False
    most_stretch: float = Field(default=1, ge=1)  # A dull 8-bit frame gets up to this many times its contrast.

    @model_validator(mode="after")
    def _is_consistent(self) -> "Preprocessing":
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise ValueError("mean and std need one value each, or three each")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("the window's low end must lie below its high end")
        if self.history and len(self.mean) > 1:
            raise ValueError("history needs grey frames, so one mean and one std")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The network's input: planes, height and width."""
        return self.channels + HISTORY_PLANES * self.history, self.size[1], self.size[0]

    @property
    def level_step(self) -> float | None:
        """One grey level in the input's units, if 8-bit numbers of that step can hold a frame and its history."""
        step = 1 / (255 * self.std[0])
        is_centred = math.isclose(255 * self.mean[0], 128, abs_tol=0.01)
        holds_history = 128 * step >= LARGEST_DIFFERENCE / DIFFERENCE_UNIT
        return step if self.history and is_centred and holds_history else None

    def adapted(self, changes: dict[str, Any], size_multiple: int) -> "Preprocessing":
        """With a user's changes, and the size rounded up to what the network takes."""
        wanted = changed(self, changes)
        if (
            min(wanted.size) < SMALLEST_SIDE
            or max(wanted.size) > LARGEST_SIDE
            or math.prod(wanted.size) > LARGEST_INPUT**2
        ):
            limits = f"{SMALLEST_SIDE} to {LARGEST_SIDE} a side, and at most {LARGEST_INPUT}x{LARGEST_INPUT} in area"
            raise EdgeError(f"--size must be from {limits}. Larger frames are tiled.")
        return changed(wanted, {"size": [-(-side // size_multiple) * size_multiple for side in wanted.size]})

    def new_history(self) -> History | None:
        """Each camera or recording needs its own. A model that uses none gets None."""
        return History() if self.history else None

    def planes(
        self,
        frame: np.ndarray,
        history: History | None = None,
        ignore: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """The network's input at the frame's size, written into `out` if that fits. It advances `history`."""
        levels = self.levels(frame, ignore)
        shape = (self.shape[0], *levels.shape[:2])
        if out is None or out.shape != shape:
            out = np.empty(shape, np.float32)
        stretch = self.stretch(levels)
        self.normalize(stretch.applied(levels), out[: self.channels])
        if self.history and history:
            history.advance(levels, out[1], out[2], stretch.gain)
        else:
            out[self.channels :] = 0
        return out

    def levels(self, frame: np.ndarray, ignore: np.ndarray | None = None) -> np.ndarray:
        """Grey or BGR on the 0 to 255 scale, with targets bright, and resized if `fit` says so."""
        picture = as_eight_bit(frame) if frame.dtype == np.uint8 or self.window is None else None
        if picture is None:
            levels = self._windowed(to_grey(frame), ignore)
        else:
            levels = filled(to_grey(picture) if self.channels == 1 else picture, ignore)
            levels = 255 - levels if self.polarity == "black-hot" else levels
        if self.fit == "resize" and levels.shape[1::-1] != self.size:
            shrinks = levels.shape[0] * levels.shape[1] > self.size[0] * self.size[1]
            levels = cv2.resize(levels, self.size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
        return levels

    def stretch(self, levels: np.ndarray) -> Stretch:
        """A high-bit-depth frame gets none, since its window has set its gain."""
        is_adjustable = self.most_stretch > 1 and levels.dtype == np.uint8
        return fitted_stretch(levels, self.most_stretch) if is_adjustable else Stretch()

    def normalize(self, levels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The picture's own planes (channels, height, width), written into `out` if given."""
        if out is None:
            out = np.empty((self.channels, *levels.shape[:2]), np.float32)
        for channel, plane in enumerate(out):
            plane[...] = levels if levels.ndim == 2 else levels[..., 2 - channel]
            plane -= 255 * self.mean[channel]
            plane *= 1 / (255 * self.std[channel])
        return out

    def _windowed(self, grey: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
        window = self.window
        if self.polarity == "black-hot":  # This comes first, because windowing treats the bright tail with care.
            top = 65535 if grey.dtype == np.uint16 else 0
            grey, window = top - grey, window and (top - window[1], top - window[0])
        return fixed_window(grey, *window, ignore) if window else automatic_gain(grey, ignore)
