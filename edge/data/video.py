"""Reads video files."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edge.data.images import checked_frame
from edge.errors import EdgeError

VIDEO_SUFFIXES = {".mp4", ".avi", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".webm", ".wmv"}
GREY_16_BIT = cv2.VideoWriter.fourcc(*"Y1\0\x10")  # FFmpeg's tag for gray16le


def open_video(path: Path) -> cv2.VideoCapture:
    # Absolute, so that FFmpeg cannot take a name with a colon for a protocol. One thread leaves the
    # processor to the engine.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    if not capture.isOpened():
        raise EdgeError(f"{path} is not a readable video. Replace or remove it.")
    if int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) == GREY_16_BIT:
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # which would cut it to 8 bits
    return capture


def read_video(path: Path) -> Iterator[np.ndarray]:
    capture, count = open_video(path), 0
    try:
        while (frame := capture.read()[1]) is not None:
            count += 1
            yield checked_frame(frame, str(path))
    finally:
        capture.release()
    if not count:
        raise EdgeError(f"{path} holds no frame that can be decoded. Replace or remove it.")


def frame_rate(path: Path) -> float:
    """0 if the file does not say."""
    return max(0.0, open_video(path).get(cv2.CAP_PROP_FPS))
