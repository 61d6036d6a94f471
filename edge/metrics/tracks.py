"""Scores tracks against the labels of a clip."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from edge.data.labels import Box, Truth
from edge.metrics.components import find_detections
from edge.metrics.matching import box_holds, is_void


class Located(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def x(self) -> float: ...
    @property
    def y(self) -> float: ...


class TrackCounts(NamedTuple):
    boxes: int
    covered: int  # These boxes had a track on them.
    targets: int
    true_tracks: int
    false_tracks: int
    seconds: float


class TrackScorer:
    """Give it every frame of one clip in order. A track is true if it is on a target in at least half of its frames."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._frames = self._boxes = self._covered = self._most_boxes = 0
        self._labelled_ids: set[int] = set()
        self._on_target: Counter[int] = Counter()
        self._off_target: Counter[int] = Counter()

    def add(self, truth: Truth, tracks: Sequence[Located]) -> None:
        boxes = truth.boxes if truth.mask is None else [Box(*target.box) for target in find_detections(truth.mask)]
        covered: set[int] = set()
        for track in tracks:
            under = {number for number, box in enumerate(boxes) if box_holds(box, track.x, track.y)}
            covered |= under
            if under:
                self._on_target[track.id] += 1
            elif not is_void(truth, track.x, track.y):
                self._off_target[track.id] += 1
        self._frames += 1
        self._boxes += len(boxes)
        self._covered += len(covered)
        self._most_boxes = max(self._most_boxes, len(boxes))
        self._labelled_ids.update(box.track for box in boxes if box.track is not None)

    def counts(self) -> TrackCounts:
        """Where the labels have no ids, the clip's targets are the most boxes in one frame."""
        ids = self._on_target.keys() | self._off_target.keys()
        true = sum(self._on_target[number] >= self._off_target[number] for number in ids)
        targets = max(len(self._labelled_ids), self._most_boxes)
        return TrackCounts(self._boxes, self._covered, targets, true, len(ids) - true, self._frames / self._fps)


def track_metrics(clips: Iterable[TrackCounts]) -> dict[str, float | None]:
    """The metrics over all the clips. One that they cannot give is None."""
    total = TrackCounts(*map(sum, zip(TrackCounts(0, 0, 0, 0, 0, 0.0), *clips, strict=True)))
    return {
        "track_coverage": 100 * total.covered / total.boxes if total.boxes else None,
        "false_tracks_per_minute": 60 * total.false_tracks / total.seconds if total.seconds else None,
        "tracks_per_target": total.true_tracks / total.targets if total.targets else None,
    }
