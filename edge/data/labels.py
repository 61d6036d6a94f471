"""What is known about the targets in one frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.errors import EdgeError

SHARE_PRECISION = 1e-5

Paint = Callable[[np.ndarray], None]  # It sets an object's pixels to 1 in a uint8 picture of the frame's size.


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


class Mark(NamedTuple):
    """One labelled object, as a label file gives it."""

    box: Box
    class_name: str | None
    place: str  # The file and the line, for messages.
    is_ignored: bool = False  # Don't-care, difficult and crowd objects count neither way.
    paint: Paint | None = None  # A label with an outline has it.


class Annotation(NamedTuple):
    """The labelled objects of one frame. It becomes a Truth once the frame's size is known."""

    marks: tuple[Mark, ...] = ()
    is_mask: bool = False  # Every target of the data set has an outline, so the truth is a mask.
    is_relative: bool = False  # The boxes are given as shares of the frame's width and height.
    labelled_size: tuple[int, int] | None = None  # The frame's width and height, if the label file states them.

    def boxes(self, width: int, height: int) -> list[Box]:
        """Each mark's box in pixels. A box may reach past the frame's edge, but must not lie wholly outside."""
        if self.marks and self.labelled_size and self.labelled_size != (width, height):
            raise EdgeError(
                f"{self.marks[0].place}: the label was drawn on a {self.labelled_size[0]}x{self.labelled_size[1]} "
                f"frame, but the frame is {width}x{height}. Use the frames at the size that was labelled."
            )
        boxes = [mark.box for mark in self.marks]
        if self.is_relative:
            boxes = [_scaled(box, width, height) for box in boxes]
        for mark, box in zip(self.marks, boxes, strict=True):
            if _is_outside(box.left, box.width, width) or _is_outside(box.top, box.height, height):
                raise EdgeError(
                    f"{mark.place}: the label at x={box.left:g}, y={box.top:g}, w={box.width:g}, h={box.height:g} is "
                    f"outside its {width}x{height} frame. Correct it, or use the frames at the size that was labelled."
                )
        return boxes

    def truth(self, width: int, height: int) -> Truth:
        mask = np.zeros((height, width), np.uint8) if self.is_mask else None
        void = np.zeros((height, width), np.uint8) if any(mark.is_ignored for mark in self.marks) else None
        targets = []
        for mark, box in zip(self.marks, self.boxes(width, height), strict=True):
            canvas = void if mark.is_ignored else mask
            if canvas is None:
                targets.append(box)
            elif mark.paint:
                mark.paint(canvas)
            else:
                canvas[_pixels(box.top, box.height), _pixels(box.left, box.width)] = 1
        return Truth(_as_bool(mask), tuple(targets), _as_bool(void))


def _scaled(box: Box, width: int, height: int) -> Box:
    left, box_width = _in_pixels(box.left, width), _in_pixels(box.width, width)
    top, box_height = _in_pixels(box.top, height), _in_pixels(box.height, height)
    return Box(left, top, box_width, box_height, box.track)


def _in_pixels(share: float, side: int) -> float:
    """Shares are stored with few digits, so rounding gives back the whole pixel or the hundredth that was labelled."""
    pixels = share * side
    return round(pixels, 0 if abs(pixels - round(pixels)) < SHARE_PRECISION * side else 2)


def _is_outside(start: float, length: float, frame_length: int) -> bool:
    if not length:
        return not 0 <= start <= frame_length
    return start >= frame_length or start + length <= 0 or length > 2 * frame_length


def _pixels(start: float, length: float) -> slice:
    first = math.floor(start)
    return slice(max(first, 0), max(math.ceil(start + length), first + 1, 0))


def _as_bool(canvas: np.ndarray | None) -> np.ndarray | None:
    return None if canvas is None else canvas.view(bool)
