"""Chooses the threshold that keeps false alarms under a limit, on the tune frames."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edge.bundle.manifest import OperatingPoint, Role
from edge.bundle.packing import pack_maps, unpack_maps
from edge.data.cases import read_cases
from edge.data.samples import Sample, identify
from edge.errors import EdgeError, GateFailed
from edge.gate.answers import rounded
from edge.gate.scoring import score_cases, score_samples
from edge.metrics.budgets import AlarmRate, Budgets
from edge.metrics.curve import FAINTEST, Curve
from edge.metrics.tasks import TASKS
from edge.pipeline.cache import cached_json
from edge.pipeline.models import Model
from edge.progress import say, tracked

# Scores crowd towards 1, so the steps shrink there.
THRESHOLDS = (
    *(step / 20 for step in range(2, 18)),
    *(round(1 - gap * 10**-digits, 6) for digits in range(1, 6) for gap in (1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2)),
)
MARGIN = 0.5  # A rate that only just passes on the tune frames fails on the test frames half of the time.
TASK = TASKS["small-target"]


class _Setting(NamedTuple):
    threshold: float
    pd: float | None
    false_alarms: float  # The unit is the limit's.


def choose_operating_point(
    model: Model, samples: Mapping[Role, Sequence[Sample]], budgets: Budgets
) -> OperatingPoint | None:
    """Returns None if the budgets set no limit. If no threshold will do, GateFailed says what is reachable."""
    limit = budgets.alarm_rate
    if limit is None:
        return None
    _check_measurable(model, samples, limit)
    frames = [[identify(samples[role]), [sample.fps for sample in samples[role]]] for role in ("tune", "test")]
    inputs = model.digest, model.preprocessing.model_dump(), model.threshold, limit, budgets.min_pd, frames
    point = OperatingPoint(**cached_json("thresholds", inputs, lambda: dict(_chosen(model, samples, limit, budgets))))
    rate = f"{rounded(point.tune_false_alarms)} false alarms a {limit.per}"
    say(f"The threshold is {point.threshold:g}, which gives {rate} on the tune frames.")
    return point


def _check_measurable(model: Model, samples: Mapping[Role, Sequence[Sample]], limit: AlarmRate) -> None:
    if model.task != "small-target":
        raise EdgeError(f"{model.name} outlines objects, and raises no alarms to count. Leave --max-false-alarms out.")
    if not all(sample.is_labelled for sample in samples["tune"]):
        raise EdgeError(
            "Only labels can tell a false alarm from a target. Give --data, or leave --max-false-alarms out."
        )
    for role in ("tune", "test"):
        if not _exposure(samples[role], limit):
            raise EdgeError(
                f"The {role} frames are stills, which have no minutes. Write --max-false-alarms as N/frame."
            )


def _chosen(
    model: Model, samples: Mapping[Role, Sequence[Sample]], limit: AlarmRate, budgets: Budgets
) -> OperatingPoint:
    tune = _TuneScores(model, samples["tune"], limit)
    setting = _best(tune, model.threshold, MARGIN * limit.most, budgets.min_pd)
    setting = setting or _best(tune, model.threshold, limit.most, budgets.min_pd)
    if setting is None:
        raise GateFailed(_what_is_reachable(tune, model.threshold, limit, budgets.min_pd))
    predictor = model.predictor()
    predictor.threshold = setting.threshold
    return OperatingPoint(
        threshold=setting.threshold,
        tune_pd=setting.pd,
        tune_false_alarms=setting.false_alarms,
        test_false_alarms=score_samples(predictor, TASK, samples["test"])[limit.metric] or 0.0,
        test_exposure=_exposure(samples["test"], limit),
    )


class _TuneScores:
    """Runs the model once. The curve then ranks the thresholds, and the kept maps give a threshold's exact scores."""

    def __init__(self, model: Model, samples: Sequence[Sample], limit: AlarmRate) -> None:
        self._samples, self._metric = samples, limit.metric
        self._maps: list[np.ndarray] = []
        self._exact: dict[float, _Setting] = {}
        curve = Curve(model.threshold, THRESHOLDS)
        for scored in score_cases(model.predictor(), TASK, read_cases(tracked(samples, "Choosing the threshold"))):
            curve.add(scored.probability, scored.truth, scored.score)
            self._maps.append(pack_maps([TASK.compact(scored.probability, FAINTEST)]))
        self.estimates = [_Setting(point.threshold, point.pd, getattr(point, limit.metric)) for point in curve.points()]

    def exact(self, threshold: float) -> _Setting:
        """It can differ from the curve, since another threshold also shrinks, splits or joins the detections."""
        if threshold not in self._exact:
            scores = []
            for sample, packed in zip(self._samples, self._maps, strict=True):
                (width, height), truth = sample.identity().size, sample.truth()
                assert truth is not None
                scores.append(TASK.score(unpack_maps(packed, (1, height, width))[0], truth, threshold, sample.fps))
            summary = TASK.summary(scores)
            self._exact[threshold] = _Setting(threshold, summary["pd"], summary[self._metric] or 0.0)
        return self._exact[threshold]


def _best(tune: _TuneScores, own_threshold: float, most_alarms: float, min_pd: float) -> _Setting | None:
    """Finds the most targets within the limit. Among equals, it takes the threshold nearest to the model's own."""

    def is_allowed(setting: _Setting) -> bool:
        return setting.false_alarms <= most_alarms and (setting.pd is None or setting.pd >= min_pd)

    def rank(setting: _Setting) -> tuple[float, float]:
        return -(setting.pd or 0), abs(setting.threshold - own_threshold)

    best = None
    for estimate in sorted(filter(is_allowed, tune.estimates), key=rank):
        if best and rank(best) <= rank(estimate):
            break
        setting = tune.exact(estimate.threshold)
        if is_allowed(setting) and (best is None or rank(setting) < rank(best)):
            best = setting
    return best


def _what_is_reachable(tune: _TuneScores, own_threshold: float, limit: AlarmRate, min_pd: float) -> str:
    sighted = [estimate for estimate in tune.estimates if estimate.pd is None or estimate.pd >= min_pd]
    quietest_first = sorted(sighted, key=lambda estimate: (estimate.false_alarms, estimate.threshold))
    exact = (tune.exact(estimate.threshold) for estimate in quietest_first)
    best = next((setting for setting in exact if setting.pd is None or setting.pd >= min_pd), None)
    best = best or tune.exact(own_threshold)
    found = "" if best.pd is None else f", finding {best.pd:.0f}% of the targets"
    return (
        f"No threshold gives at most {limit.most:g} false alarms a {limit.per} on the tune frames and still finds "
        f"{min_pd:g}% of the targets. What is reachable is {rounded(best.false_alarms)} a {limit.per}, "
        f"at a threshold of {best.threshold:g}{found}. "
        "Raise --max-false-alarms, or fine-tune on these scenes with `edge train --from`."
    )


def _exposure(samples: Sequence[Sample], limit: AlarmRate) -> float:
    """How many frames, or minutes of video, the samples make."""
    if limit.per == "frame":
        return len(samples)
    return sum(1 / (60 * sample.fps) for sample in samples if sample.fps)
