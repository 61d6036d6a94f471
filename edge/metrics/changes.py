"""What one model does on a frame that another does not."""

from collections.abc import Iterator
from typing import Literal

from edge.metrics.components import Detection
from edge.metrics.matching import match
from edge.metrics.task import FrameScore

ChangeKind = Literal["lost", "gained", "false_alarm"]


def changes_between(before: FrameScore, after: FrameScore) -> Iterator[tuple[ChangeKind, Detection]]:
    """Yields the targets that `after` loses or gains, and its new false alarms."""
    if before is after:
        return
    for target, was_found, is_found in zip(after.targets, before.found, after.found, strict=True):
        if was_found != is_found:
            yield "lost" if was_found else "gained", target
    for alarm, earlier in zip(after.false_alarms, match(after.false_alarms, before.false_alarms), strict=True):
        if earlier is None:
            yield "false_alarm", alarm
