"""Gathers frames that have no masks, from folders, videos and multi-frame files."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edge.data.images import IMAGE_SUFFIXES, list_files, read_pages
from edge.data.roles import hold_out
from edge.data.samples import Sample, Splits
from edge.data.video import VIDEO_SUFFIXES, read_video
from edge.errors import EdgeError
from edge.progress import tracked

MOST_FRAMES_PER_FILE = 256  # evenly spaced; closer ones are near copies
HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 400  # for testing, and again for tuning
STACK_SUFFIXES = {".tif", ".tiff", ".npy"}


def scratch_folder() -> Path:
    """Private, and removed when the process ends: the frames are the user's."""
    folder = Path(tempfile.mkdtemp(prefix="edge-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def load_unlabelled(roots: Sequence[Path]) -> list[Sample]:
    samples = []
    for root in roots:
        if not root.exists():
            raise EdgeError(f"{root} does not exist. Give --unlabelled a folder of frames or a video.")
        files = list_files(root, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if root.is_dir() else [root]
        if not files:
            raise EdgeError(f"{root} holds no images or videos. Put the frames there.")
        for path in tracked(files, "Listing frames"):
            relative = Path(root.resolve().name) / path.relative_to(root)
            recording = relative.parent.as_posix() if len(relative.parts) > 2 else None
            samples += _samples_in(path, relative.as_posix(), recording)
    return samples


def split_unlabelled(samples: list[Sample], has_labels: bool) -> Splits:
    """The same for pruning and building, so that a build has frames left that the model has not seen."""
    test, tune, train = hold_out(samples, [HELD_OUT_SHARE, 0 if has_labels else HELD_OUT_SHARE])
    return Splits(train, *(part[:: -(-len(part) // MOST_HELD_OUT) or 1] for part in (tune, test)))


def _samples_in(path: Path, name: str, recording: str | None) -> list[Sample]:
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return _unpacked(read_video(path), name)
    if suffix in STACK_SUFFIXES:
        pages = read_pages(path)
        next(pages)
        if next(pages, None) is not None:
            return _unpacked(read_pages(path), name)
    return [Sample(name, path, None, recording, scene=recording)]


def _unpacked(frames: Iterator[np.ndarray], name: str) -> list[Sample]:
    """Writes frames out as files, thinning them by half whenever there are too many."""
    folder, stride = scratch_folder(), 1
    samples: list[Sample] = []
    for index, frame in enumerate(frames):
        if index % stride:
            continue
        np.save(path := folder / f"{index}.npy", frame)
        samples.append(Sample(f"{name}#{index}", path, None, name, scene=name))
        if len(samples) > MOST_FRAMES_PER_FILE:
            for dropped in samples[1::2]:
                dropped.image.unlink()
            samples, stride = samples[::2], 2 * stride
    return samples
