"""Gathers frames that have no labels, from folders, videos and multi-frame files."""

import atexit
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.data.clips import as_clip
from edge.data.datasets import distinct_names
from edge.data.images import list_files
from edge.data.layout import MEDIA_SUFFIXES
from edge.data.roles import hold_out
from edge.data.samples import Sample, Splits, runs
from edge.errors import EdgeError
from edge.progress import tracked

RUNS_PER_FILE, RUN_LENGTH = 8, 32  # Frames come in runs, so that a model with history has some.
HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 400  # These hold for testing, and again for tuning.


def scratch_folder() -> Path:
    """Private, and removed when the process ends: the frames are the user's."""
    folder = Path(tempfile.mkdtemp(prefix="edge-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def load_unlabelled(roots: Sequence[Path]) -> list[Sample]:
    samples = []
    roots = list({root.resolve(): root for root in roots}.values())
    for root, name in zip(roots, distinct_names(roots), strict=True):
        if not root.exists():
            raise EdgeError(f"{root} does not exist. Give --unlabelled a folder of frames or a video.")
        files = list_files(root, MEDIA_SUFFIXES) if root.is_dir() else [root]
        if not files:
            raise EdgeError(f"{root} holds no images or videos. Put the frames there.")
        for path in tracked(files, "Listing frames"):
            samples += _samples_in(path, Path(name) / path.relative_to(root))
    return samples


def split_unlabelled(samples: list[Sample], has_labels: bool) -> Splits:
    """The same for pruning and building, so that a build has frames left that the model has not seen."""
    test, tune, train = hold_out(samples, [HELD_OUT_SHARE, 0 if has_labels else HELD_OUT_SHARE])
    return Splits(train, _thinned(tune), _thinned(test))


def _samples_in(path: Path, relative: Path) -> list[Sample]:
    name, clip = relative.as_posix(), as_clip(path)
    if clip is None:
        folder = relative.parent.as_posix() if len(relative.parts) > 2 else None
        return [Sample(name, path, recording=folder, scene=folder)]
    return [Sample(f"{name}#{index}", path, None, name, index, clip, scene=name) for index in _spread_runs(clip.count)]


def _spread_runs(count: int) -> Sequence[int]:
    """The frame numbers of evenly spaced runs. The frames between them would be near copies."""
    if count <= RUNS_PER_FILE * RUN_LENGTH:
        return range(count)
    starts = np.linspace(0, count - RUN_LENGTH, RUNS_PER_FILE).astype(int).tolist()
    return [index for start in starts for index in range(start, start + RUN_LENGTH)]


def _thinned(samples: list[Sample]) -> list[Sample]:
    """At most MOST_HELD_OUT of them, evenly spaced, in short runs of consecutive frames."""
    if len(samples) <= MOST_HELD_OUT:
        return samples
    pieces = [run[start : start + RUN_LENGTH] for run in runs(samples) for start in range(0, len(run), RUN_LENGTH)]
    stride = math.ceil(len(samples) / MOST_HELD_OUT)
    return [sample for piece in pieces[::stride] for sample in piece][:MOST_HELD_OUT]
