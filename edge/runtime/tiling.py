"""Covers a frame of any size with engine-sized tiles, at native scale."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from edge.data.preprocess import Padding

OVERLAP = 32  # Neighbouring tiles share at least this many pixels, and each keeps the half nearer its own centre.
GRID = 16  # A network's coarsest stage has pixels of this size.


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


def tiles(planes: np.ndarray, height: int, width: int, padding: Padding = "reflect") -> Iterator[Tile]:
    """The last two axes are cut. Every pixel of the frame is the target of exactly one tile."""
    stretches = _centred if padding == "reflect" else _on_grid
    for rows, columns in product(stretches(planes.shape[-2], height), stretches(planes.shape[-1], width)):
        pixels = planes[..., rows.source, columns.source]
        if pixels.shape[-2:] != (height, width):
            untouched = [(0, 0)] * (planes.ndim - 2)
            pixels = np.pad(pixels, [*untouched, rows.padding, columns.padding], padding)
        yield Tile(pixels, (rows.kept, columns.kept), (rows.target, columns.target))


@lru_cache(maxsize=64)
def _centred(length: int, size: int) -> list[Stretch]:
    """A small frame lies in the middle of its tile, and a large one is covered with no padding."""
    if length > size:
        return _stretches(_spread(length, size, 1), length, size)
    before, whole = (size - length) // 2, slice(0, length)
    return [Stretch(whole, (before, size - length - before), slice(before, before + length), whole)]


@lru_cache(maxsize=64)
def _on_grid(length: int, size: int) -> list[Stretch]:
    """Tiles start on the network's grid, so that a frame gives the same result in engines of any size."""
    return _stretches(_spread(length, size, GRID) if length > size else [0], length, size)


def _spread(length: int, size: int, grid: int) -> list[int]:
    """The starts of evenly spread tiles, as multiples of `grid`."""
    last = math.ceil((length - size) / grid)
    longest_stride = (size - min(OVERLAP, size // 2)) // grid
    strides = math.ceil(last / longest_stride)
    return [grid * (index * last // strides) for index in range(strides + 1)]


def _stretches(starts: list[int], length: int, size: int) -> list[Stretch]:
    seams = [0, *((left + size + right) // 2 for left, right in pairwise(starts)), length]
    stretches = []
    for start, (first, last) in zip(starts, pairwise(seams), strict=True):
        source, overhang = slice(start, start + size), max(0, start + size - length)
        stretches.append(Stretch(source, (0, overhang), slice(first - start, last - start), slice(first, last)))
    return stretches
