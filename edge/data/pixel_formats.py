"""Turns FFmpeg's decoded frames into arrays, at their own depth and with one channel where they are grey."""

import re
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from av import VideoFrame

PLANAR = re.compile(r"(?P<model>gray|yuvj?4\d\dp)(?:(?P<bits>9|1\d)(?P<order>le|be))?")
FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
NEUTRAL_TOLERANCE = 1  # Lossy codecs move the chroma of a grey picture by this many 8-bit steps.
# Most video stores black as 16 and white as 235. The table rounds down, as FFmpeg's own conversion does.
TO_FULL_RANGE = np.clip((np.arange(256) - 16) * 255 // 219, 0, 255).astype(np.uint8)


def frame_pixels(frame: "VideoFrame") -> np.ndarray:
    """Returns grey (height, width) or BGR (height, width, 3) pixels, the way up that a player shows them."""
    pixels = _grey_from_luma(frame)
    if pixels is None:
        pixels = _converted(frame)
    quarter_turns = round(frame.rotation / 90)
    return np.ascontiguousarray(np.rot90(pixels, quarter_turns)) if quarter_turns else pixels


def _grey_from_luma(frame: "VideoFrame") -> np.ndarray | None:
    """Skips the colour conversion, which costs as much as decoding. Returns None for a frame that needs it."""
    layout = PLANAR.fullmatch(frame.format.name)
    if layout is None:
        return None
    bits = int(layout["bits"] or 8)
    dtype = np.dtype({None: "u1", "le": "<u2", "be": ">u2"}[layout["order"]])
    luma, *chroma = (
        np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=(plane.line_size, dtype.itemsize))
        for plane in frame.planes
    )
    neutral, tolerance = 1 << (bits - 1), NEUTRAL_TOLERANCE << (bits - 8)
    if any(plane.min() < neutral - tolerance or plane.max() > neutral + tolerance for plane in chroma):
        return None
    if bits > 8:
        return luma.astype(np.uint16)  # These are the sensor's counts, so no range is expanded.
    if layout["model"].startswith(("gray", "yuvj")) or frame.color_range == FULL_RANGE:
        return luma.copy()
    return cv2.LUT(luma, TO_FULL_RANGE)


def _converted(frame: "VideoFrame") -> np.ndarray:
    if max(component.bits for component in frame.format.components) > 8:
        bgr = cv2.cvtColor(frame.to_ndarray(format="rgb48le"), cv2.COLOR_RGB2BGR)
    else:
        bgr = frame.to_ndarray(format="bgr24")
    blue, green, red = cv2.split(bgr)
    return green if np.array_equal(blue, green) and np.array_equal(green, red) else np.ascontiguousarray(bgr)
