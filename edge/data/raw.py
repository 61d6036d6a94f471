"""Reads frames that have no header, from a file or a pipe."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import RawIOBase

import numpy as np

from edge.data.images import LARGEST_SIDE, SIZE_LIMITS, SMALLEST_SIDE, checked_frame
from edge.errors import EdgeError

PIXEL_TYPES = {"u8": "u1", "u16": "<u2", "u16be": ">u2", "i16": "<i2", "f32": "<f4"}


@dataclass(frozen=True)
class RawFormat:
    width: int
    height: int
    dtype: np.dtype

    @classmethod
    def parse(cls, text: str) -> "RawFormat":
        match = re.fullmatch(rf"(\d+)x(\d+):({'|'.join(PIXEL_TYPES)})", text.lower())
        if not match:
            raise EdgeError(f"--raw {text} is not WIDTHxHEIGHT:TYPE. The types are {', '.join(PIXEL_TYPES)}.")
        width, height = int(match[1]), int(match[2])
        if min(width, height) < SMALLEST_SIDE or max(width, height) > LARGEST_SIDE:
            raise EdgeError(f"--raw asks for {width}x{height}. {SIZE_LIMITS}.")
        return cls(width, height, np.dtype(PIXEL_TYPES[match[3]]))

    def read(self, file: RawIOBase, name: str) -> Iterator[np.ndarray]:
        for count in itertools.count():
            frame = np.empty((self.height, self.width), self.dtype)
            filled = _fill(frame.view(np.uint8).ravel().data, file)
            if count and not filled:
                return
            if filled < frame.nbytes:
                raise EdgeError(f"{name} ends {filled} bytes into frame {count}, of {frame.nbytes}. Check --raw.")
            yield checked_frame(frame.astype(self.dtype.newbyteorder("="), copy=False))


def _fill(space: memoryview, file: RawIOBase) -> int:
    """Returns the number of bytes read. A pipe gives a frame in several pieces."""
    filled = 0
    while filled < len(space):
        size = file.readinto(space[filled:])
        if not size:
            break
        filled += size
    return filled
