"""The checks that look at the engine alone: the floors, the false-alarm limit and the speed."""

from edge.bundle.manifest import Manifest
from edge.gate.evidence import Evidence, own_baseline
from edge.gate.report import Unchecked
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.runtime.timing import Speed

FIRST_FORMAT_WITH_FLOODING_FLOORS = 3  # An older bundle is held to the budgets that it was built with.


def floors(evidence: Evidence, stage: str, manifest: Manifest) -> list[Check]:
    task, scores = evidence.task, evidence.views[0].stages[stage]
    checks = [task.blindness_floor(task.summary(scores), manifest.budgets)]
    if manifest.format >= FIRST_FORMAT_WITH_FLOODING_FLOORS:
        checks += task.flooding_floors(scores, manifest.budgets, evidence.is_labelled)
    return checks


def false_alarm_limit(evidence: Evidence, manifest: Manifest) -> list[Check]:
    """The engine's rate on the test frames.

    A few short runs of video cannot measure a rare event. There the rate is FP32's on every test frame, plus the
    engine's rise on the runs if that is more than noise.
    """
    limit, point = manifest.budgets.alarm_rate, manifest.operating_point
    if limit is None or point is None:
        return []
    if len(evidence.recordings) == manifest.data.test_frames:
        rate = evidence.summaries["engine"][limit.metric] or 0.0
    else:
        rise = evidence.comparison(own_baseline(manifest.models)).difference(limit.metric)
        is_more_than_noise = rise.interval is None or rise.interval[0] > 0
        rate = point.test_false_alarms + (max(rise.value, 0) if is_more_than_noise else 0)
    return [Check(name="max_false_alarms", label=f"False alarms a {limit.per}", value=rate, limit=limit.most)]


def speed_limits(budgets: Budgets) -> list[Unchecked]:
    limits = []
    if budgets.min_fps:
        limits.append(Unchecked(name="min_fps", label="Frames a second", limit=budgets.min_fps, is_floor=True))
    if budgets.max_p99_ms:
        limits.append(Unchecked(name="max_p99_ms", label="p99 latency, ms", limit=budgets.max_p99_ms))
    return limits


def speed_checks(speed: Speed, budgets: Budgets) -> list[Check]:
    """A sensor must keep up in any scene, so the slower case counts."""
    timings = [timing for timing in (speed.end_to_end, speed.worst_case) if timing]
    measured = {
        "min_fps": min(timing.fps for timing in timings),
        "max_p99_ms": max(timing.p99_ms for timing in timings),
    }
    return [Check(value=measured[limit.name], **dict(limit)) for limit in speed_limits(budgets)]
