"""Reads video files."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edge.data.images import checked_frame
from edge.errors import EdgeError
from edge.files import as_text

VIDEO_SUFFIXES = {".mp4", ".avi", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".webm", ".wmv"}
COUNTED_SUFFIXES = {".mp4", ".avi", ".mov", ".m4v"}  # other containers only estimate their length
GREY_16_BIT = cv2.VideoWriter.fourcc(*"Y1\0\x10")  # FFmpeg's tag for gray16le


def ffmpeg_name(path: Path) -> str:
    """Absolute, so that a name with a colon is not taken for a protocol."""
    name = str(path.absolute())
    if name != as_text(name):  # OpenCV would crash
        raise EdgeError(f"{as_text(name)} has a name that is not UTF-8. Rename it.")
    return name


def open_video(path: Path) -> cv2.VideoCapture:
    # One thread leaves the processor to the engine.
    capture = cv2.VideoCapture(ffmpeg_name(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    if not capture.isOpened():
        raise EdgeError(f"{path} is not a readable video. Replace or remove it.")
    if int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) == GREY_16_BIT:
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # which would cut it to 8 bits
    return capture


def read_video(path: Path) -> Iterator[np.ndarray]:
    capture, count = open_video(path), 0
    promised = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) if path.suffix.lower() in COUNTED_SUFFIXES else 0
    try:
        while (frame := capture.read()[1]) is not None:
            count += 1
            yield checked_frame(frame, str(path))
    finally:
        capture.release()
    if not count:
        raise EdgeError(f"{path} holds no frame that can be decoded. Replace or remove it.")
    if count < 0.9 * promised - 2:  # an edit list may hide a few
        raise EdgeError(f"{path} breaks off after {count} of {promised} frames. Copy it again.")


def frame_rate(path: Path) -> float:
    """0 if the file does not say."""
    return max(0.0, open_video(path).get(cv2.CAP_PROP_FPS))
