"""Paired differences between two models that were scored on the same frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.metrics.checks import Check
from edge.metrics.intervals import binomial_interval, bootstrap_interval, resampled_totals, trials_to_resolve
from edge.metrics.task import FrameScore, Task, ratio

LEAST_EVIDENCE = 20  # No budget counts as resolved on fewer targets.
LEAST_VIEWS = 4  # Fewer do not show how much views differ.
Views = Sequence[Sequence[FrameScore]]  # For each view, the score of each frame.


class Difference(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # One recording gives none.


class Comparison:
    """Counts are averaged over the views, so views add no targets. Whole recordings are resampled."""

    def __init__(self, task: Task, baseline: Views, candidate: Views, recordings: Sequence[str]) -> None:
        self.task = task
        names, self._recording_of = np.unique(recordings, return_inverse=True)
        self.recordings = len(names)
        self.objects = count_objects(task, baseline[0], recordings)

        # Each is (views, frames, counts).
        before = np.array([[score.counts for score in view] for view in baseline], float)
        after = np.array([[score.counts for score in view] for view in candidate], float)
        losses = np.array(
            [list(map(_lost_and_found, *views)) for views in zip(baseline, candidate, strict=True)], float
        )
        self._before_by_view, self._after_by_view = (
            task.metrics(before.sum(axis=1).T),
            task.metrics(after.sum(axis=1).T),
        )
        self._lost_by_view = losses[..., 0].sum(axis=1)

        before, after, losses = map(self._by_recording, (before, after, losses))
        self.before, self.after = task.metrics(before.sum(axis=0)), task.metrics(after.sum(axis=0))
        self.lost, self.found = losses.sum(axis=0).tolist()

        draws = resampled_totals(np.hstack([before, after, losses]))
        before_draws, after_draws = np.split(draws[:-2], 2)
        self._before_draws, self._after_draws = task.metrics(before_draws), task.metrics(after_draws)
        self._lost_share_draws = ratio(draws[-2], draws[-1])

    def knows(self, metric: str) -> bool:
        return not math.isnan(self.after[metric] - self.before[metric])

    def difference(self, metric: str, sign: int = 1) -> Difference:
        """The candidate's value less the baseline's, times `sign`."""
        value = sign * float(self.after[metric] - self.before[metric]) + 0.0
        draws = sign * (self._after_draws[metric] - self._before_draws[metric])
        return Difference(value, bootstrap_interval(value, draws, self.recordings))

    def fall(self, metric: str, limit: float) -> Check:
        return self._check(metric, f"{self.task.labels[metric]} falls by", self.difference(metric, -1), limit)

    def rise(self, metric: str, label: str, allowance: float, share: float = 0) -> Check:
        limit = max(allowance, share * float(self.before[metric]))
        return self._check(metric, f"{label} rises by", self.difference(metric), limit)

    def losses(self, allowance: float, share: float) -> Check:
        """Holds the targets that the baseline finds and the candidate does not. Gains do not offset them."""
        lost_share = self.lost / self.found if self.found else 0.0
        found_share = float(np.nan_to_num(self.before["pd"])) / 100
        # An object that is seen in many frames is one trial, and a bootstrap knows nothing of losses not yet seen.
        trials = math.ceil(round(self.objects * found_share, 6))
        low, high = binomial_interval(lost_share * trials, trials)
        if resampled := bootstrap_interval(lost_share, self._lost_share_draws, self.recordings):
            high = min(max(high, resampled[1]), 1)
        return Check(
            name="lost",
            label="Targets lost",
            value=self.lost,
            limit=max(allowance, share * self.found),
            interval=(low * self.found, high * self.found),
            view_noise=_standard_error(self._lost_by_view),
            needed=math.ceil(trials_to_resolve(share, lost_share) / (found_share or 1)),
        )

    def _check(self, metric: str, label: str, change: Difference, limit: float) -> Check:
        needed = LEAST_EVIDENCE
        if change.interval and limit:
            # An interval narrows with the square root of the evidence. Very near the limit, no amount is enough.
            room = max(abs(limit - change.value), limit / 4)
            reach = change.interval[1] - change.value if change.value <= limit else change.value - change.interval[0]
            needed = max(needed, math.ceil(self.objects * (reach / room) ** 2))
        return Check(
            name=metric,
            label=label,
            value=change.value,
            limit=limit,
            interval=change.interval,
            needed=needed,
            view_noise=_standard_error(self._after_by_view[metric] - self._before_by_view[metric]),
        )

    def _by_recording(self, counts: np.ndarray) -> np.ndarray:
        """Takes (views, frames, counts) to (recordings, counts)."""
        frames = np.mean(counts, axis=0)
        totals = np.zeros((self.recordings, frames.shape[1]))
        np.add.at(totals, self._recording_of, frames)
        return totals


def count_objects(task: Task, scores: Sequence[FrameScore], recordings: Sequence[str]) -> int:
    """A recording holds as many objects as its labels name, or else as its fullest frame shows."""
    if task.unit != "targets":
        return len(set(recordings))
    fullest: dict[str, int] = {}
    named: dict[str, set[int]] = {}
    for score, recording in zip(scores, recordings, strict=True):
        fullest[recording] = max(fullest.get(recording, 0), len(score.targets))
        named.setdefault(recording, set()).update(score.track_ids)
    return sum(max(count, len(named[recording])) for recording, count in fullest.items())


def _standard_error(by_view: np.ndarray) -> float | None:
    known = by_view[np.isfinite(by_view)]
    return float(known.std(ddof=1) / math.sqrt(known.size)) if known.size >= LEAST_VIEWS else None


def _lost_and_found(before: FrameScore, after: FrameScore) -> tuple[int, int]:
    lost = sum(was_found and not is_found for was_found, is_found in zip(before.found, after.found, strict=True))
    return lost, sum(before.found)
