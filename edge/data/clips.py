"""Files that hold many frames: videos, multi-page TIFFs and NumPy stacks."""

import itertools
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
        """Damage is reported at the end of a file, so the end is looked at before the last frame is given."""
        frames = read_video(self.path) if is_video(self.path) else read_pages(self.path)
        for decoded in range(self.count):
            frame = next(frames, None)
            if frame is None:
                raise EdgeError(f"{self.path} gives only {decoded} of its {self.count} frames. Encode it again.")
            if decoded == self.count - 1:
                next(frames, None)
            yield frame


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_clip(path: Path) -> Clip:
    """Of a video only the first frame is decoded."""
    if is_video(path):
        facts = video_facts(path)
        return Clip(path, facts.count, facts.size, facts.fps, _digest(path))
    shapes = [page.shape for page in read_pages(path)]
    return Clip(path, len(shapes), (shapes[0][1], shapes[0][0]), None, _digest(path))


def as_clip(path: Path) -> Clip | None:
    """None if the file is a single picture."""
    if is_video(path):
        return open_clip(path)
    is_stack = path.suffix.lower() in STACK_SUFFIXES and len(list(itertools.islice(read_pages(path), 2))) > 1
    return open_clip(path) if is_stack else None


def _digest(path: Path) -> str:
    return file_digest(path)[:16]
