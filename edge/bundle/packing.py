"""Packs a run's frames, labels and predictions into named arrays, without loss."""

import zlib
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from edge.data.images import encode
from edge.data.labels import Box, Truth

Arrays = Mapping[str, np.ndarray]


def pack_frames(frames: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """A frame is stored as its change from the one before wherever that is smaller."""
    packed = {}
    for number, frame in enumerate(frames):
        forms = {f"frame.{number}": pack_picture(frame)}
        if number and frame.dtype.kind == "u":
            forms[f"change.{number}"] = pack_picture(frame - frames[number - 1] + _half_range(frame))
        name = min(forms, key=lambda form: forms[form].size)
        packed[name] = forms[name]
    return packed


def unpack_frames(stored: Arrays, count: int) -> list[np.ndarray]:
    frames: list[np.ndarray] = []
    for number in range(count):
        if f"change.{number}" in stored:
            change = unpack_picture(stored[f"change.{number}"])
            frames.append(frames[-1] + change - _half_range(change))  # Unsigned numbers wrap, there and back.
        else:
            frames.append(unpack_picture(stored[f"frame.{number}"]))
    return frames


def pack_truth(truth: Truth | None, number: int) -> dict[str, np.ndarray]:
    if truth is None:
        return {}
    packed = {f"boxes.{number}": np.array(truth.boxes, float)}  # A box with no track id gets NaN.
    for name, pixels in (("mask", truth.mask), ("void", truth.void)):
        if pixels is not None:
            packed[f"{name}.{number}"] = pack_picture(pixels.astype(np.uint8))
    return packed


def unpack_truth(stored: Arrays, number: int) -> Truth | None:
    def pixels(name: str) -> np.ndarray | None:
        key = f"{name}.{number}"
        return unpack_picture(stored[key]).view(bool) if key in stored else None

    if f"boxes.{number}" not in stored:
        return None
    boxes = [
        Box(left, top, width, height, None if np.isnan(track) else int(track))
        for left, top, width, height, track in stored[f"boxes.{number}"].tolist()
    ]
    return Truth(pixels("mask"), tuple(boxes), pixels("void"))


def pack_maps(probabilities: Sequence[np.ndarray]) -> np.ndarray:
    """Stores one bit for each pixel, and then the values that are not 0."""
    maps = np.stack(probabilities)
    is_set = maps != 0
    content = np.packbits(is_set).tobytes() + maps[is_set].astype("<f4").tobytes()
    return np.frombuffer(zlib.compress(content, 1), np.uint8)


def unpack_maps(packed: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """`shape` is (frames, height, width)."""
    content, maps = zlib.decompress(packed.tobytes()), np.zeros(shape, np.float32)
    bits = np.frombuffer(content, np.uint8, count=-(-maps.size // 8))
    is_set = np.unpackbits(bits, count=maps.size).view(bool).reshape(shape)
    maps[is_set] = np.frombuffer(content, "<f4", offset=bits.size)
    return maps


def pack_picture(picture: np.ndarray) -> np.ndarray:
    """Returns the bytes of a PNG, or for floats of a TIFF. These pack and unpack faster than zip's compression."""
    if picture.dtype != np.float32:
        return np.frombuffer(encode(picture), np.uint8)
    deflate = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_ADOBE_DEFLATE]
    return cv2.imencode(".tiff", picture, deflate)[1]


def unpack_picture(packed: np.ndarray) -> np.ndarray:
    picture = cv2.imdecode(packed, cv2.IMREAD_UNCHANGED)
    assert picture is not None
    return picture


def _half_range(frame: np.ndarray) -> np.ndarray:
    return np.array(np.iinfo(frame.dtype).max // 2 + 1, frame.dtype)
