"""The frames that a bundle carries, with their labels and FP32's predictions, so that a device can gate alone."""

import gzip
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from edge.bundle.folder import Bundle, graph_file
from edge.bundle.manifest import Baseline, Role, ValidationFrame
from edge.bundle.packing import Arrays, unpack_frames, unpack_maps, unpack_picture, unpack_truth
from edge.bundle.views import FIRST_VIEWS, View, first_views
from edge.data.cases import Case
from edge.data.labels import Truth
from edge.progress import tracked

TIMING_FRAMES = 8
TRAINED_ON = "validation/trained-on.txt.gz"
SPARE_FP32_GRAPH = "validation/fp32.onnx"  # The extra views need it in a bundle that offers no FP32 graph.


class Run:
    """One file of format 3: a still, or consecutive frames."""

    def __init__(self, entries: Sequence[ValidationFrame], stored: Arrays) -> None:
        self.file, self._stored = entries[0].file, stored
        frames = unpack_frames(stored, len(entries))
        self.cases = [
            Case(entry.name, frame, unpack_truth(stored, number), entry.recording, entry.place_in_run, entry.fps)
            for number, (entry, frame) in enumerate(zip(entries, frames, strict=True))
        ]

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.cases[0].frame.shape[:2]
        return len(self.cases), height, width

    def baselines(self, view_number: int) -> dict[str, np.ndarray]:
        """Returns each FP32 model's probabilities for one of the first views, on the frames' own pixels."""
        keys = {stage: baseline_key(stage, view_number) for stage in get_args(Baseline)}
        packed = {stage: self._stored[key] for stage, key in keys.items() if key in self._stored}
        return {stage: unpack_maps(maps, self.shape) for stage, maps in packed.items()}


class _ReleasedRun(Run):
    """One file of format 1 or 2: a still with a mask or none, in the plain view."""

    def __init__(self, entries: Sequence[ValidationFrame], stored: Arrays) -> None:
        self.file, self._stored = entries[0].file, stored
        truth = Truth(unpack_picture(stored["truth"]).view(bool)) if "truth" in stored else None
        self.cases = [Case(entries[0].name, unpack_picture(stored["frame"]), truth)]

    def baselines(self, view_number: int) -> dict[str, np.ndarray]:
        stages = [stage for stage in get_args(Baseline) if stage in self._stored]
        return {stage: unpack_picture(self._stored[stage])[None] for stage in stages}


@dataclass(frozen=True)
class Validation:
    folder: Path
    frames: tuple[ValidationFrame, ...]
    views: Mapping[Role, int]

    @classmethod
    def of(cls, bundle: Bundle) -> "Validation":
        return cls(bundle.folder, bundle.manifest.validation, bundle.manifest.views)

    @property
    def files(self) -> list[str]:
        """The files that a new bundle's manifest must list."""
        return [*dict.fromkeys(frame.file for frame in self.frames), TRAINED_ON]

    @property
    def has_extra_views(self) -> bool:
        return any(count > len(FIRST_VIEWS) for count in self.views.values())

    def count(self, role: Role) -> int:
        return sum(frame.role == role for frame in self.frames)

    def views_of(self, role: Role) -> tuple[View, ...]:
        return first_views(self.views.get(role, 1))

    def runs(self, role: Role, title: str) -> Iterator[Run]:
        entries = [frame for frame in self.frames if frame.role == role]
        by_file = [list(run) for _, run in itertools.groupby(entries, key=lambda frame: frame.file)]
        for run in tracked(by_file, title):
            with np.load(self.folder / run[0].file) as archive:
                stored = dict(archive)
            yield _ReleasedRun(run, stored) if "frame" in stored else Run(run, stored)


def fp32_graph_file(bundle: Bundle) -> str | None:
    return next((name for name in (graph_file("fp32"), SPARE_FP32_GRAPH) if name in bundle.manifest.files), None)


def baseline_key(stage: str, view_number: int) -> str:
    return f"{stage}.{view_number}"


def trained_on(bundle: Bundle) -> list[str]:
    """The keys of the frames that the bundle's models were trained on. Formats 1 and 2 record none."""
    if TRAINED_ON not in bundle.manifest.files:
        return []
    bundle.check_files(TRAINED_ON)
    return gzip.decompress((bundle.folder / TRAINED_ON).read_bytes()).decode().split()


def timing_frames(bundle: Bundle) -> list[np.ndarray]:
    """Returns real frames at the sensor's size or, if the data has many sizes, at the engine's."""
    manifest = bundle.manifest
    cases = (case for run in Validation.of(bundle).runs("tune", "Reading frames") for case in run.cases)
    frames = [case.frame for case in itertools.islice(cases, TIMING_FRAMES)]
    if manifest.data.frame_size or manifest.preprocessing.fit == "resize":
        return frames
    return [_fitted(frame, *manifest.input_shape[2:]) for frame in frames]


def _fitted(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    corner = frame[:height, :width]
    return cv2.copyMakeBorder(corner, 0, height - corner.shape[0], 0, width - corner.shape[1], cv2.BORDER_REFLECT_101)
