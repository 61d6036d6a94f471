"""Parts of the picture in which nothing is a target: burnt-in text, logos, the vehicle itself."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.data.masks import read_region
from edge.errors import EdgeError


class Ignored:
    def __init__(self, entries: Sequence[str]) -> None:
        """Each entry is `left,top,width,height` or a mask's file."""
        self._boxes, self._files = [], []
        self._mask: np.ndarray | None = None
        for entry in entries:
            if re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", entry):
                self._boxes.append([int(number) for number in entry.split(",")])
            elif Path(entry).is_file():
                self._files.append(Path(entry))
            else:
                raise EdgeError(f"--ignore {entry} is neither a mask's file nor left,top,width,height. Correct it.")

    def mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        if (self._boxes or self._files) and (self._mask is None or self._mask.shape != shape[:2]):
            mask = np.zeros(shape[:2], bool)
            for left, top, width, height in self._boxes:
                mask[top : top + height, left : left + width] = True
            for path in self._files:
                mask |= read_region(path, shape)
            self._mask = mask
        return self._mask
