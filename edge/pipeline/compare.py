"""`edge compare`: scores two models on the same frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge.data.cases import read_cases
from edge.errors import EdgeError
from edge.gate.differences import Differences, compare_cases
from edge.pipeline.subjects import Paths, ScoringOptions, Split, load_frames, open_subject
from edge.progress import tracked
from edge.settings import validate


def compare(
    a: str | Path,
    b: str | Path,
    data: Paths = (),
    *,
    split: Split = "test",
    classes: str | Sequence[str] = (),
    empty: Paths = (),
    **model_options: Any,
) -> Differences:
    """Gives B less A for each metric, with its interval, and the frames that changed, as `edge compare` does.

    Each of the two is a checkpoint, an ONNX file or a bundle. The keywords are those of `evaluate`.
    """
    values = {"data": data, "split": split, "classes": classes, "empty": empty, **model_options}
    options = validate(ScoringOptions, values, "The options")
    frames = load_frames(options)
    with open_subject(a, frames, options) as first, open_subject(b, frames, options) as second:
        if first.task != second.task:
            raise EdgeError(f"{a} is for {first.task} and {b} is for {second.task}. Compare two models of one task.")
        return compare_cases(first, second, read_cases(tracked(frames.samples, "Scoring both")))
