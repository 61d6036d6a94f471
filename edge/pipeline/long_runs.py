"""Measures what a user can expect on video. The gate's runs are too short for that, and their history never settles."""

import math
from collections.abc import Sequence

from edge.bundle.manifest import LongRuns
from edge.bundle.validation import Validation
from edge.data.cases import read_cases
from edge.data.samples import Sample, identify
from edge.gate.sampling import long_runs
from edge.gate.scoring import score_cases
from edge.metrics.tasks import TASKS
from edge.pipeline.cache import cached_json
from edge.pipeline.models import Model
from edge.progress import tracked

# Both are multiples of the gate's video frames, so that the build's time stays bounded.
FRAMES_READ, FRAMES_SCORED = 20, 2
TASK = TASKS["small-target"]


def score_long_runs(model: Model, test: Sequence[Sample], validation: Validation) -> LongRuns | None:
    """Returns None unless the gate leaves out some labelled video."""
    video = [sample for sample in test if sample.index is not None and sample.is_labelled]
    gated = sum(frame.role == "test" and frame.place_in_run is not None for frame in validation.frames)
    if model.task != "small-target" or len(video) <= gated:
        return None
    samples = long_runs(video, FRAMES_READ * gated)
    stride = math.ceil(len(samples) / (FRAMES_SCORED * gated))
    settings = model.digest, model.preprocessing.model_dump(), model.threshold
    inputs = settings, identify(samples), [sample.fps for sample in samples], stride
    return LongRuns(**cached_json("long-runs", inputs, lambda: dict(_scored(model, samples, stride))))


def _scored(model: Model, samples: Sequence[Sample], stride: int) -> LongRuns:
    cases = read_cases(tracked(samples, "Running FP32 on long runs of video"))
    scores = [scored.score for scored in score_cases(model.predictor(), TASK, cases, stride=stride)]
    summary = TASK.summary(scores)
    return LongRuns(
        frames=len(samples),
        scored_frames=len(scores),
        pd=summary["pd"],
        false_alarms_per_frame=summary["false_alarms_per_frame"] or 0.0,
        false_alarms_per_minute=summary["false_alarms_per_minute"],
    )
