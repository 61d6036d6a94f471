"""Opens the frames and the models that `edge eval` and `edge compare` score."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.bundle.validation import trained_on
from edge.data.datasets import load_datasets
from edge.data.preprocess import Polarity
from edge.data.samples import Sample, TrainedOn, identify
from edge.errors import EdgeError
from edge.gate.evaluation import Subject
from edge.metrics.task import TaskName
from edge.pipeline.loading import load_model, runtime_or_simulation, usual_size
from edge.progress import say
from edge.settings import ONE_OR_SEVERAL, Settings, changed

Paths = str | Path | Sequence[str | Path]
Split = Literal["test", "tune", "train", "all"]


class ScoringOptions(Settings):
    data: Annotated[tuple[Path, ...], ONE_OR_SEVERAL] = ()
    empty: Annotated[tuple[Path, ...], ONE_OR_SEVERAL] = ()
    classes: Annotated[tuple[str, ...], ONE_OR_SEVERAL] = ()
    split: Split = "test"
    graph: str | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)
    size: tuple[int, int] | None = None
    window: tuple[float, float] | None = None
    polarity: Polarity | None = None
    mean: Annotated[tuple[float, ...] | None, ONE_OR_SEVERAL] = None
    std: Annotated[tuple[float, ...] | None, ONE_OR_SEVERAL] = None
    fit: Literal["resize", "native"] | None = None
    output: Literal["logits", "probabilities"] | None = None
    output_name: str | None = None
    task: TaskName | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return self.model_dump(include=set(names), exclude_none=True)


@dataclass(frozen=True)
class ScoredFrames:
    samples: list[Sample]
    every_role: list[Sample]  # A model is sized for all of these, as `edge build` sizes it.


def load_frames(options: ScoringOptions) -> ScoredFrames:
    if not options.data and not options.empty:
        raise EdgeError("Scoring needs labelled frames. Give --data.")
    splits = load_datasets(options.data, options.classes, options.empty)
    every_role = splits.train + splits.tune + splits.test
    samples = every_role if options.split == "all" else getattr(splits, options.split)
    if not samples:
        raise EdgeError(f"The data has no {options.split} frames. Use --split all.")
    identify(samples)
    say(f"Scoring {len(samples)} frames (--split {options.split}).")
    return ScoredFrames(samples, every_role)


@contextmanager
def open_subject(source: str | Path, frames: ScoredFrames, options: ScoringOptions) -> Iterator[Subject]:
    subject = _bundle(Path(source), frames, options) if Path(source).is_dir() else _model(source, frames, options)
    subject.predictor.threshold = options.threshold or subject.predictor.threshold
    for warning in subject.warnings:
        say(warning)
    with subject.predictor.backend:
        yield subject


def _bundle(path: Path, frames: ScoredFrames, options: ScoringOptions) -> Subject:
    bundle = Bundle(path)
    manifest = bundle.manifest
    wanted = options.graph or bundle.last_report()["precision"]
    precision = next((precision for precision in manifest.graphs if precision == wanted), None)
    if precision is None:
        raise EdgeError(f"{path} has no {wanted} graph. Use --graph {' or '.join(manifest.graphs)}.")
    if options.size and options.size != manifest.preprocessing.size:
        say("A bundle's input size is fixed, so {} runs at {}x{}.".format(path, *manifest.preprocessing.size))
    bundle.warn_if_demo()
    runtime = runtime_or_simulation(manifest.target)
    predictor = Engines(bundle, runtime).predictor(precision)
    predictor.preprocessing = changed(predictor.preprocessing, options.given("window", "polarity"))
    calibrated = [tile.pixels for tile in manifest.calibration]  # Formats 1 and 2 record only these.
    seen = _count_seen([*trained_on(bundle), *calibrated], frames.samples)
    return Subject(bundle.folder.name, predictor, manifest.task, seen, precision, runtime.is_simulated)


def _model(source: str | Path, frames: ScoredFrames, options: ScoringOptions) -> Subject:
    """The options that describe an ONNX model pass a checkpoint by, so that the two can be compared."""
    is_onnx = Path(source).suffix.lower() == ".onnx"
    onnx = options.given("mean", "std", "fit", "output", "output_name", "task") if is_onnx else {}
    identify(frames.every_role)
    model = load_model(source, options.given("size", "window", "polarity"), usual_size(frames.every_role), onnx)
    return Subject(model.name, model.predictor(), model.task, _count_seen(list(model.trained_on), frames.samples))


def _count_seen(keys: Sequence[str], samples: Sequence[Sample]) -> int:
    seen = TrainedOn(keys)
    return sum(sample in seen for sample in samples)
