"""Covers a frame of any size with engine-sized tiles, at native scale."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

OVERLAP = 32  # least pixels that neighbouring tiles share; each keeps the half nearer its own centre


class Stretch(NamedTuple):
    """One tile along one axis."""

    source: slice  # of the frame, read
    padding: tuple[int, int]  # before and after it
    kept: slice  # of the tile's output
    target: slice  # of the frame, written


class Tile(NamedTuple):
    pixels: np.ndarray
    kept: tuple[slice, slice]
    target: tuple[slice, slice]


def tiles(levels: np.ndarray, height: int, width: int) -> Iterator[Tile]:
    """Every pixel of the frame is the target of exactly one tile."""
    for rows, columns in product(_stretches(levels.shape[0], height), _stretches(levels.shape[1], width)):
        pixels = levels[rows.source, columns.source]
        if pixels.shape[:2] != (height, width):
            pixels = cv2.copyMakeBorder(pixels, *rows.padding, *columns.padding, cv2.BORDER_REFLECT_101)
        yield Tile(pixels, (rows.kept, columns.kept), (rows.target, columns.target))


@lru_cache(maxsize=64)
def _stretches(length: int, size: int) -> list[Stretch]:
    if length <= size:
        before = (size - length) // 2
        whole = slice(0, length)
        return [Stretch(whole, (before, size - length - before), slice(before, before + length), whole)]
    overlap = min(OVERLAP, size // 2)
    count = -(-(length - overlap) // (size - overlap))
    starts = [index * (length - size) // (count - 1) for index in range(count)]
    seams = [0, *((left + size + right) // 2 for left, right in pairwise(starts)), length]
    return [
        Stretch(slice(start, start + size), (0, 0), slice(first - start, last - start), slice(first, last))
        for start, first, last in zip(starts, seams, seams[1:], strict=False)
    ]
