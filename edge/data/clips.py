"""Files that hold many frames: videos, multi-page TIFFs and NumPy stacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.data.images import read_pages
from edge.data.video import VIDEO_SUFFIXES, read_video, video_facts
from edge.errors import EdgeError
from edge.files import file_digest

STACK_SUFFIXES = {".tif", ".tiff", ".npy"}


@dataclass(frozen=True)
class Clip:
    path: Path
    count: int
    size: tuple[int, int]  # width, height
    fps: float | None  # A stack has no frame rate.
    digest: str
    labels_digest: str | None = None

    def frames(self) -> Iterator[np.ndarray]:
        decoded = 0
        for frame in read_video(self.path) if is_video(self.path) else read_pages(self.path):
            decoded += 1
            yield frame
        if decoded < self.count:
            raise EdgeError(f"{self.path} breaks off after {decoded} of {self.count} frames. Copy it again.")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_clip(path: Path) -> Clip:
    """Of a video only the first frame is decoded."""
    if is_video(path):
        facts = video_facts(path)
        return Clip(path, facts.count, facts.size, facts.fps, _digest(path))
    shapes = [page.shape for page in read_pages(path)]
    return Clip(path, len(shapes), (shapes[0][1], shapes[0][0]), None, _digest(path))


def _digest(path: Path) -> str:
    return file_digest(path)[:16]
