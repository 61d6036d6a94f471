"""Where `edge run` writes masks and overlays, without replacing an input or another input's result."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from edge.data.images import encode
from edge.errors import EdgeError
from edge.stream.frame import Frame

VIDEO_CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".mov": "mp4v"}
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}


class Destinations:
    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        self._inputs, self._overwrite = {path.resolve() for path in inputs}, overwrite
        self._taken: set[str] = set()
        self._stem = ""

    def stem(self, frame: Frame, is_first: bool) -> str:
        """The source's own stem or, if an earlier one took that, the stem with a number."""
        if is_first:
            self._stem, number = frame.stem, 1
            while self._stem.casefold() in self._taken:
                self._stem = f"{frame.stem}-{(number := number + 1)}"
            self._taken.add(self._stem.casefold())
        return self._stem

    def claim(self, path: Path) -> Path:
        if path.exists():
            if path.resolve() in self._inputs:
                raise EdgeError(f"{path} is one of the inputs. Write the results to another folder.")
            if not self._overwrite:
                raise EdgeError(f"{path} exists. Write the results elsewhere, or add --overwrite.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def write_mask(folder: Path, destinations: Destinations, stem: str, frame: Frame, mask: np.ndarray) -> Path:
    path = folder / stem / f"{frame.index:06d}.png" if frame.in_sequence else folder / f"{stem}.png"
    destinations.claim(path).write_bytes(encode(mask.view(np.uint8) * np.uint8(255)))
    return path


class OverlayWriter:
    """`path` is one video for all frames, one picture, or a folder with a file for each source."""

    def __init__(self, path: Path, destinations: Destinations) -> None:
        self._path, self._destinations = path, destinations
        self._current: Path | None = None
        self._video: cv2.VideoWriter | None = None
        self._size = 0, 0

    def write(self, stem: str, frame: Frame, picture: np.ndarray) -> None:
        path = self._path
        if path.suffix.lower() not in PICTURE_SUFFIXES | VIDEO_CODECS.keys():
            path = path / f"{stem}{'.mp4' if frame.in_sequence else '.png'}"
        if path.suffix.lower() in PICTURE_SUFFIXES:
            if path == self._current:
                raise EdgeError(f"{path} holds one picture, but there are more. Give --overlay a folder or an .mp4.")
            self.close()
            self._destinations.claim(path).write_bytes(encode(picture, path.suffix))
        else:
            if path != self._current:
                self._open(path, frame.fps, picture.shape)
            assert self._video is not None
            self._video.write(cv2.resize(picture, self._size, interpolation=cv2.INTER_NEAREST))
        self._current = path

    def close(self) -> None:
        if self._video is not None:
            self._video.release()
            self._video = None

    def _open(self, path: Path, fps: float, shape: tuple[int, ...]) -> None:
        self.close()
        self._size = shape[1] // 2 * 2, shape[0] // 2 * 2  # codecs take even sizes
        codec = cv2.VideoWriter.fourcc(*VIDEO_CODECS[path.suffix.lower()])
        self._video = cv2.VideoWriter(str(self._destinations.claim(path).absolute()), codec, fps, self._size)
        if not self._video.isOpened():
            raise EdgeError(f"{path} cannot be written as a video. Check the folder, or use an .avi.")
