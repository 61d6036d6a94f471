"""The numbers, flags and outlines that all label formats share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.data.labels import Box, Mark, Paint
from edge.errors import EdgeError

YES, NO = {"1", "1.0", "true", "yes"}, {"", "0", "0.0", "false", "no", "unspecified"}
FARTHEST_CORNER = 1e6  # pixels


class ClipLabels(NamedTuple):
    marks: list[tuple[int, Mark]]  # Each has its frame number, counted from 0.
    first_frame: int = 0  # This is what the file calls the first frame.
    labelled: range | None = None  # The frames that were labelled, if the file says.
    labelled_size: tuple[int, int] | None = None


def number(value: object, place: str) -> float:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        result = math.nan
    if math.isfinite(result):
        return result
    fault = "a number is missing" if value in (None, "") else f"{value!r} is not a number"
    raise EdgeError(f"{place}: {fault}. Correct that line.")


def whole_number(value: object, place: str) -> int:
    result = number(value, place)
    if not result.is_integer():
        raise EdgeError(f"{place}: {value!r} is not a whole number. Correct that line.")
    return int(result)


def flag(value: object, place: str) -> bool:
    word = "" if value is None else str(value).strip().lower()
    if word not in YES | NO:
        raise EdgeError(f"{place}: {value!r} is neither yes nor no. Write 1 or 0.")
    return word in YES


def stated_size(width: object, height: object, place: str) -> tuple[int, int] | None:
    """Some tools leave the size out, or write 0."""
    size = round(number(width or 0, place)), round(number(height or 0, place))
    return size if min(size) > 0 else None


def checked_box(left: float, top: float, width: float, height: float, place: str, track: int | None = None) -> Box:
    if width < 0 or height < 0:
        raise EdgeError(f"{place}: the box has a negative width or height. Correct that line.")
    return Box(left, top, width, height, track)


def corners(values: Sequence[object], place: str, least: int = 3) -> np.ndarray:
    """The points x1, y1, x2, y2 and so on, as a (count, 2) array."""
    if len(values) % 2 or len(values) < 2 * least:
        raise EdgeError(f"{place}: {len(values)} numbers are not {least} or more pairs of x and y. Correct that line.")
    return np.array([number(value, place) for value in values]).reshape(-1, 2)


def box_around(points: np.ndarray, track: int | None = None) -> Box:
    left, top = points.min(axis=0).tolist()
    right, bottom = points.max(axis=0).tolist()
    return Box(left, top, right - left, bottom - top, track)


def polygon_paint(polygons: Sequence[np.ndarray], is_relative: bool = False) -> Paint:
    """The pixels on the outline belong to the object, so that even the smallest polygon leaves a target."""

    def paint(canvas: np.ndarray) -> None:
        for polygon in polygons:
            pixels = polygon * canvas.shape[::-1] if is_relative else polygon
            cv2.fillPoly(canvas, [np.rint(pixels.clip(-FARTHEST_CORNER, FARTHEST_CORNER)).astype(np.int32)], (1,))

    return paint


def run_length_paint(lengths: Sequence[int], box: tuple[int, int, int, int], by_columns: bool, place: str) -> Paint:
    """The runs fill `box` (left, top, width, height), and are in turn background and object."""
    left, top, width, height = box
    misfit = EdgeError(f"{place}: the run-length mask does not fit its frame. Export the labels again.")
    if sum(lengths) != width * height or min(left, top, *lengths) < 0:
        raise misfit

    def paint(canvas: np.ndarray) -> None:
        patch = canvas[top : top + height, left : left + width]
        if patch.shape != (height, width):
            raise misfit
        pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        patch[pixels.reshape((height, width), order="F" if by_columns else "C")] = 1

    return paint
