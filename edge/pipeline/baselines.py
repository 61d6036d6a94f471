"""Writes a bundle's validation frames, with what the FP32 models predict on the first views of them."""

import gzip
import hashlib
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edge.bundle.manifest import Role, ValidationFrame
from edge.bundle.packing import pack_frames, pack_maps, pack_truth
from edge.bundle.validation import TRAINED_ON, Validation, baseline_key
from edge.bundle.views import FIRST_VIEWS, PLAIN, View
from edge.data.cases import Case, read_cases
from edge.data.samples import Sample
from edge.errors import EdgeError
from edge.gate.agreement import near_threshold
from edge.gate.evidence import own_baseline
from edge.gate.sampling import RUN_LENGTH, short_runs
from edge.gate.scoring import view_probabilities
from edge.metrics.curve import FAINTEST
from edge.metrics.tasks import TASKS
from edge.pipeline.cache import cached
from edge.pipeline.models import Model
from edge.progress import tracked
from edge.runtime.predictor import Predictor

# Video is thinned to this many pixels, which for the test frames is 768 frames of 320x256.
MOST_VIDEO_PIXELS: dict[Role, float] = {"test": 63e6, "tune": 21e6, "unlabelled": 21e6}
MOST_VIDEO_FRAMES: dict[Role, int] = {"test": 768, "tune": 256, "unlabelled": 256}
LEAST_VIDEO_FRAMES = 4 * RUN_LENGTH
# These limit the views, and so the time that an engine very near its budget takes to judge.
MOST_VIEWS, VIEWS_OF_A_LARGE_SET = 128, 6
MOST_FRAME_VIEWS: dict[Role, int] = {"test": 2048, "tune": 768, "unlabelled": 0}
MOST_MULTIPLY_ADDS = 8e12


def write_validation(
    folder: Path, samples: Mapping[Role, Sequence[Sample]], models: Mapping[str, Model], threshold: float
) -> Validation:
    kept = {role: _thinned(group, role) for role, group in samples.items() if group}
    views = {role: _most_views(group, role, models[own_baseline(models)]) for role, group in kept.items()}
    baselines = {stage: _Baseline(model, threshold) for stage, model in models.items()}
    (folder / TRAINED_ON).parent.mkdir(exist_ok=True)
    frames: list[ValidationFrame] = []
    for role, group in kept.items():
        for run in _runs(read_cases(tracked(group, f"Running FP32 on the {role} frames"))):
            arrays = pack_frames([case.frame for case in run])
            for number, case in enumerate(run):
                arrays |= pack_truth(case.truth, number)
            for stage, baseline in baselines.items():
                # Dim views test quantization alone, so a pruned model's reference skips them.
                stored_views = FIRST_VIEWS[: views[role]] if stage == own_baseline(models) else [PLAIN]
                arrays |= baseline.predictions(run, stage, stored_views)
            file = f"validation/{role}{len(frames)}.npz"
            (folder / file).write_bytes(_archive(arrays))
            frames += [_entry(case, role, file) for case in run]
    keys = sorted(frozenset[str]().union(*(model.trained_on for model in models.values())))
    (folder / TRAINED_ON).write_bytes(gzip.compress("\n".join(keys).encode(), mtime=0))
    return Validation(folder, tuple(frames), views)


def most_views(frames: int, role: Role) -> int:
    return min(max(MOST_FRAME_VIEWS[role] // frames, VIEWS_OF_A_LARGE_SET), MOST_VIEWS)


class _Baseline:
    """An FP32 model, which is loaded only if the cache lacks one of its predictions."""

    def __init__(self, model: Model, threshold: float) -> None:
        self._model, self._threshold = model, threshold

    def predictions(self, run: Sequence[Case], stage: str, views: Sequence[View]) -> dict[str, np.ndarray]:
        def compute() -> bytes:
            return _archive({baseline_key(stage, n): pack_maps(self._maps(run, view)) for n, view in enumerate(views)})

        settings = self._model.digest, self._model.preprocessing.model_dump(), self._threshold
        frames = [(case.place_in_run, _digest(case.frame)) for case in run]
        with np.load(io.BytesIO(cached("predictions", (settings, frames, stage, len(views)), compute))) as archive:
            return dict(archive)

    @cached_property
    def _predictor(self) -> Predictor:
        return self._model.predictor()

    def _maps(self, run: Sequence[Case], view: View) -> list[np.ndarray]:
        # The curve is drawn from the plain view. The others need only what lies near or above the threshold.
        floor = near_threshold(self._threshold)
        if view == PLAIN:
            floor = min(floor, FAINTEST)
        maps = []
        for case, probability in zip(run, view_probabilities(self._predictor, run, view), strict=True):
            if not np.isfinite(probability).all():
                name = self._model.name
                raise EdgeError(f"{name} gives NaN or infinity on {case.name}, in FP32. Train or export it again.")
            maps.append(TASKS[self._model.task].compact(probability, floor))
        return maps


def _thinned(samples: Sequence[Sample], role: Role) -> list[Sample]:
    areas = [math.prod(sample.identity().size) for sample in samples if sample.index is not None]
    affordable = int(MOST_VIDEO_PIXELS[role] / max(areas, default=1))
    return short_runs(samples, max(LEAST_VIDEO_FRAMES, min(affordable, MOST_VIDEO_FRAMES[role])))


def _most_views(samples: Sequence[Sample], role: Role, model: Model) -> int:
    """Few frames may get many views. One large camouflaged object averages out its own rounding noise."""
    if model.task == "camouflage":
        return 1
    affordable = int(MOST_MULTIPLY_ADDS / max(_multiply_adds(model, samples), 1))
    return max(min(most_views(len(samples), role), affordable), len(FIRST_VIEWS))


def _multiply_adds(model: Model, samples: Sequence[Sample]) -> float:
    tiles = float(len(samples))
    if model.preprocessing.fit == "native":
        tile_area = math.prod(model.preprocessing.size)
        tiles = sum(max(1, math.prod(sample.identity().size) / tile_area) for sample in samples)
    return tiles * (model.facts().multiply_adds or 0)


def _runs(cases: Iterator[Case]) -> Iterator[list[Case]]:
    """Runs that happen to touch are cut apart again, so that no file holds more than one."""
    run: list[Case] = []
    for case in cases:
        place = None if case.place_in_run is None else case.place_in_run % RUN_LENGTH
        if run and not place:
            yield run
            run = []
        run.append(replace(case, place_in_run=place))
    yield run


def _entry(case: Case, role: Role, file: str) -> ValidationFrame:
    return ValidationFrame(
        name=case.name, role=role, file=file, recording=case.recording, place_in_run=case.place_in_run, fps=case.fps
    )


def _archive(arrays: Mapping[str, np.ndarray]) -> bytes:
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def _digest(frame: np.ndarray) -> str:
    return hashlib.sha256(f"{frame.shape} {frame.dtype}".encode() + frame.tobytes()).hexdigest()
