"""Starts, confirms, continues and ends the tracks of one camera."""

import math
from collections.abc import Sequence

import numpy as np

from edge.errors import EdgeError
from edge.metrics.components import Detection
from edge.tracking.fragments import join_fragments, with_fragments
from edge.tracking.grid import Grid
from edge.tracking.matching import common_offset, crossings, nearest_pairs, returning, weak_detection
from edge.tracking.track import LEAST_REACH, Followed, Track

CONFIRMING_EVIDENCE = 10.0  # A candidate becomes a track when the evidence of its detections adds up to this.
DOUBT = 1.5  # A detection's evidence is its log odds less this, since false alarms also repeat from frame to frame.
LEAST_EVIDENCE, MOST_EVIDENCE = 0.1, 4.0  # A steady detection is confirmed in the end, and none is at once.
CLOSE_FIT = 1.0  # A detection is evidence only within this many pixels of the candidate's predicted outline.
MISS_EVIDENCE = 1.0  # A frame with no detection takes this much away.
CANDIDATE_MISSES = 2  # A candidate is dropped after more misses in a row than this.
COASTING_SECONDS, COASTING_FRAMES = 0.4, 3  # A track with no detection is reported for the longer of these.
MEMORY_SECONDS, MEMORY_FRAMES = 3.0, 10  # For the longer of these its id is kept, in case the object comes back.
WEAK_SHARE = 0.2  # A track continues on detections above this share of the threshold.
SCENE_SECONDS = 0.1  # The scene's velocity is averaged over this time.
MOST_OBJECTS = 2000  # No more are followed at once, and no more are remembered.

Shift = tuple[float, float]  # pixels, right and down


class Tracker:
    """Give it the detections of one camera, frame by frame. `threshold` is the one that they were found with."""

    def __init__(self, fps: float = 30.0, threshold: float = 0.5) -> None:
        if not 0 < fps < math.inf:
            raise EdgeError(f"The frame rate is {fps}. Give the camera's frames a second, such as 30.")
        self.fps, self.threshold = fps, threshold
        self._memory_seconds = max(MEMORY_SECONDS, MEMORY_FRAMES / fps)
        self._now = 0.0  # This clock only goes forward, whatever the frames' times do.
        self._last_id = 0
        self.reset()

    def reset(self) -> None:
        """Forgets every object. Ids go on counting, so that an old one never names a new object."""
        self._tracks: list[Followed] = []
        self._candidates: list[Followed] = []
        self._lost: list[Followed] = []
        self._last_seconds: float | None = None
        self._scene_velocity = 0.0, 0.0

    def update(
        self,
        detections: Sequence[Detection],
        probability: np.ndarray | None = None,
        seconds: float | None = None,
        shift: Shift = (0.0, 0.0),
    ) -> list[Track]:
        """The tracks after one more frame, in the order of their ids.

        `probability` is the map that the detections came from; with it, tracks continue on weaker detections.
        `seconds` is the frame's time on any steady clock; without it, frames are 1 / fps apart.
        `shift` is how far the scene moved since the last frame, if that is known.
        """
        step = self._tick(seconds)
        for followed in self._tracks + self._candidates:
            followed.advance(self._now)
        self._shift(shift)

        grid = Grid(join_fragments(detections))
        owners = nearest_pairs(self._tracks, grid, (), step)
        if jolt := self._jolt(owners, grid):
            self._shift(jolt)
            shift = shift[0] + jolt[0], shift[1] + jolt[1]
            owners = nearest_pairs(self._tracks, grid, (), step)
        self._average_scene_velocity(shift, step)

        taken = self._continue_tracks(owners, grid)
        if probability is not None:
            self._continue_weakly(grid, probability)
        self._retire_tracks(None if probability is None else probability.shape)
        self._continue_candidates(grid, taken, step)
        self._confirm_candidates(step)
        self._start_candidates([blob for number, blob in enumerate(grid.detections) if number not in taken])
        return sorted(track.track(*self._scene_velocity) for track in self._tracks)

    def _tick(self, seconds: float | None) -> float:
        """Advances the clock, and returns the seconds since the last frame."""
        if seconds is not None and not math.isfinite(seconds):
            raise EdgeError(f"The frame's time is {seconds}. Give seconds on a steady clock, or none.")
        step = 0.0 if seconds is None or self._last_seconds is None else float(seconds - self._last_seconds)
        if abs(step) > self._memory_seconds:
            self.reset()
        if step <= 0:  # The time is unknown, or the source has repeated a time or stepped back.
            step = 1 / self.fps
        self._last_seconds = seconds
        self._now += step
        return step

    def _shift(self, shift: Shift) -> None:
        if shift[0] or shift[1]:
            for followed in self._tracks + self._candidates + self._lost:
                followed.shift(*shift)

    def _jolt(self, owners: dict[int, Followed], grid: Grid) -> Shift | None:
        """A shift of the scene that shows in most tracks missing their detections by the same offset."""
        expected = [track for track in self._tracks if not track.misses]
        if len(expected) < 2:
            return None
        on_course = sum(track.distance_to(grid.detections[number]) < LEAST_REACH for number, track in owners.items())
        return common_offset(expected, grid) if 2 * on_course <= len(expected) else None

    def _average_scene_velocity(self, shift: Shift, step: float) -> None:
        vx, vy = self._scene_velocity
        share = min(step / SCENE_SECONDS, 1)
        self._scene_velocity = vx + share * (shift[0] / step - vx), vy + share * (shift[1] / step - vy)

    def _continue_tracks(self, owners: dict[int, Followed], grid: Grid) -> set[int]:
        """Returns the numbers of the detections that are used up."""
        merged = crossings(self._tracks, owners, grid) if len(self._tracks) > 1 else {}
        for track in self._tracks:
            track.misses += 1
        for number, others in merged.items():
            for track in (owners[number], *others):  # The blob's centroid is on neither, so they go straight on.
                track.seen, track.misses = self._now, 0
        taken = set(owners)
        for number, owner in owners.items():
            if owner.misses:
                owner.see(with_fragments(owner, grid.detections[number], grid, taken))
        return taken

    def _continue_weakly(self, grid: Grid, probability: np.ndarray) -> None:
        for track in self._tracks:
            if track.misses and (blob := weak_detection(track, grid, probability, WEAK_SHARE * self.threshold)):
                track.see(blob)

    def _retire_tracks(self, shape: tuple[int, ...] | None) -> None:
        tracks, self._tracks = self._tracks, []
        for track in tracks:
            is_reported = not track.misses or self._is_coasting(track, shape)
            (self._tracks if is_reported else self._lost).append(track)
        if self._lost:
            since = self._now - self._memory_seconds
            self._lost = [track for track in self._lost[-MOST_OBJECTS:] if track.seen >= since]

    def _is_coasting(self, track: Followed, shape: tuple[int, ...] | None) -> bool:
        if shape and not (-1 < track.x < shape[1] and -1 < track.y < shape[0]):
            return False
        return self._now - track.seen <= COASTING_SECONDS or track.misses <= COASTING_FRAMES

    def _continue_candidates(self, grid: Grid, taken: set[int], step: float) -> None:
        """The detections that they use are added to `taken`."""
        if not self._candidates:
            return
        owners = nearest_pairs(self._candidates, grid, taken, step)
        for candidate in self._candidates:
            candidate.misses += 1
        for number, candidate in owners.items():
            detection = grid.detections[number]
            # Among many false alarms some line up roughly by chance, so only a close fit is evidence.
            if candidate.distance_to(detection) <= CLOSE_FIT + candidate.length / 2:
                candidate.evidence += self._evidence(detection)
            candidate.see(detection)
        for candidate in self._candidates:
            if candidate.misses:
                candidate.evidence = max(candidate.evidence - MISS_EVIDENCE, 0)
        taken.update(owners)
        self._candidates = [candidate for candidate in self._candidates if candidate.misses <= CANDIDATE_MISSES]

    def _confirm_candidates(self, step: float) -> None:
        """A candidate that turns out to be a missing object takes over that object's id."""
        ready = [candidate for candidate in self._candidates if candidate.evidence >= CONFIRMING_EVIDENCE]
        if not ready:
            return
        missing = [track for track in self._tracks if track.misses] + self._lost
        returned = returning(missing, ready, step)
        for number, candidate in enumerate(ready):
            self._last_id += number not in returned
            candidate.id = returned[number].id if number in returned else self._last_id
        replaced = set(returned.values())
        self._tracks = [track for track in self._tracks if track not in replaced] + ready
        self._lost = [track for track in self._lost if track not in replaced]
        self._candidates = [candidate for candidate in self._candidates if not candidate.id]

    def _start_candidates(self, detections: list[Detection]) -> None:
        room = MOST_OBJECTS - len(self._tracks) - len(self._candidates)
        if len(detections) > room:
            detections = sorted(detections, key=lambda detection: -detection.score)[:room]
        self._candidates += [Followed(detection, self._now, self._evidence(detection)) for detection in detections]

    def _evidence(self, detection: Detection) -> float:
        """A threshold below even odds says that lower scores are to be believed, so they count for more."""
        evidence = _log_odds(detection.score) - _log_odds(min(self.threshold, 0.5)) - DOUBT
        return min(max(evidence, LEAST_EVIDENCE), MOST_EVIDENCE)


def _log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))
