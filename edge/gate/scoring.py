"""Scores any predictor on labelled frames, clean and under added noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge.data.images import to_grey
from edge.data.samples import Sample
from edge.errors import GateFailed
from edge.metrics.curve import Curve
from edge.metrics.task import Task
from edge.progress import tracked
from edge.runtime.predictor import Predictor


def evaluate(predictor: Predictor, task: Task, samples: Sequence[Sample], snr: float | None = None) -> dict[str, Any]:
    """The task's metrics and, where it has targets, the Pd against Fa curve."""
    scores, curve = [], Curve() if task.unit == "targets" else None
    for number, sample in enumerate(tracked(samples, "Scoring" if snr is None else f"Scoring at {snr:g} dB")):
        frame, truth = sample.read()
        assert truth is not None
        probability = predictor.probability(frame if snr is None else with_noise(frame, snr, seed=number))
        if not np.isfinite(probability).all():
            raise GateFailed(f"The model gave NaN or infinity on {sample.name}. Build it with --precision fp32.")
        scores.append(task.score(probability, truth, predictor.threshold))
        if curve:
            curve.add(probability, scores[-1].targets)
    points = {"curve": [point.model_dump() for point in curve.points()]} if curve else {}
    return task.summary(scores) | points


def with_noise(frame: np.ndarray, snr: float, seed: int) -> np.ndarray:
    """Gaussian noise, `snr` decibels below the frame's mean power. Deep frames' power is taken above their floor."""
    grey = to_grey(frame).astype(np.float64)
    signal = grey if frame.dtype == np.uint8 else grey - np.nanmin(grey)
    noise = np.random.default_rng(seed).normal(0, np.sqrt(np.nanmean(signal**2) / 10 ** (snr / 10)), grey.shape)
    noisy = frame + (noise if frame.ndim == 2 else noise[..., None])
    return (noisy if frame.dtype.kind == "f" else np.rint(noisy).clip(0, np.iinfo(frame.dtype).max)).astype(frame.dtype)
