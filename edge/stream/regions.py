"""Parts of the picture: the one to keep, and those in which nothing is a target."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.data.images import check_size
from edge.data.masks import read_region
from edge.errors import EdgeError


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def parse(cls, text: str) -> "Rectangle | None":
        if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", text):
            return None
        return cls(*map(int, text.split(",")))

    def of(self, picture: np.ndarray) -> np.ndarray:
        return picture[self.top : self.top + self.height, self.left : self.left + self.width]


class Crop:
    def __init__(self, text: str) -> None:
        rectangle = Rectangle.parse(text)
        if rectangle is None:
            raise EdgeError(f"--crop {text} is not left,top,width,height. Write it like 0,0,160,120.")
        check_size(rectangle.width, rectangle.height, "--crop")
        self._text, self._rectangle = text, rectangle

    def __call__(self, pixels: np.ndarray, source: str) -> np.ndarray:
        kept = self._rectangle.of(pixels)
        if kept.shape[:2] != (self._rectangle.height, self._rectangle.width):
            size = f"{pixels.shape[1]}x{pixels.shape[0]}"
            raise EdgeError(f"--crop {self._text} reaches outside {source}, which is {size}. Make it smaller.")
        return np.ascontiguousarray(kept)


class Ignored:
    """Burnt-in text, logos and the vehicle itself. Each entry is `left,top,width,height` or a mask's file."""

    def __init__(self, entries: Sequence[str] = ()) -> None:
        self.files: list[Path] = []
        self._rectangles: list[Rectangle] = []
        self._mask: np.ndarray | None = None
        for entry in entries:
            rectangle = Rectangle.parse(entry)
            if rectangle:
                self._rectangles.append(rectangle)
            elif Path(entry).is_file():
                self.files.append(Path(entry))
            else:
                raise EdgeError(f"--ignore {entry} is neither a mask's file nor left,top,width,height. Correct it.")

    def mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        if not self._rectangles and not self.files:
            return None
        if self._mask is None or self._mask.shape != shape[:2]:
            self._mask = np.zeros(shape[:2], bool)
            for rectangle in self._rectangles:
                rectangle.of(self._mask)[...] = True
            for path in self.files:
                self._mask |= read_region(path, shape)
        return self._mask
