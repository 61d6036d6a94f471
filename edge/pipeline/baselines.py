"""Writes a bundle's validation frames, with what the FP32 models predict on them."""

from functools import cache
from pathlib import Path

import numpy as np

from edge.bundle.manifest import Role, ValidationFrame
from edge.bundle.validation import Case, Validation, pack, unpack
from edge.data.samples import Sample
from edge.errors import EdgeError
from edge.files import file_digest, write_whole
from edge.metrics.tasks import TASKS
from edge.pipeline.cache import cache_path, code_digest
from edge.pipeline.models import Model
from edge.progress import tracked
from edge.runtime.predictor import Predictor

PREDICTING_CODE = (
    *(
        "networks/*.py",
        "pipeline/onnx_model.py",
        "training/torch_backend.py",
        "runtime/predictor.py",
        "runtime/tiling.py",
    ),
    *("data/images.py", "data/preprocess.py", "data/agc.py"),
)


def write_validation(
    folder: Path, samples: dict[Role, list[Sample]], models: dict[str, Model], threshold: float
) -> Validation:
    @cache
    def predictor(model: Model) -> Predictor:
        return Predictor(model.backend(), model.preprocessing, threshold)

    def prediction(model: Model, sample: Sample, frame: np.ndarray) -> np.ndarray:
        settings = model.digest, model.preprocessing.model_dump(), threshold, code_digest(*PREDICTING_CODE)
        path = cache_path("predictions", settings, file_digest(sample.image), suffix=".tiff")
        if path.exists():
            return unpack(np.fromfile(path, np.uint8))
        probability = predictor(model).probability(frame)
        if not np.isfinite(probability).all():
            raise EdgeError(f"{model.name} gives NaN or infinity on {sample.name}, in FP32. Train or export it again.")
        probability = TASKS[model.task].compact(probability, min(threshold, 0.02))
        write_whole(path, pack(probability).tobytes())
        return probability

    frames: list[ValidationFrame] = []
    for role, sample in tracked([(role, s) for role, group in samples.items() for s in group], "Running FP32"):
        frame, truth = sample.read()
        frames.append(ValidationFrame(name=sample.name, role=role, file=f"validation/{role}{len(frames)}.npz"))
        baselines = {stage: prediction(model, sample, frame) for stage, model in models.items()}
        Case(sample.name, frame, truth, baselines).save(folder / frames[-1].file)
    return Validation(folder, frames)
