"""Starts, confirms, continues and ends the tracks of one camera."""

import math
from collections.abc import Sequence

import numpy as np

from edge.errors import EdgeError
from edge.metrics.components import Detection
from edge.tracking.fragments import gap, join_fragments, joined
from edge.tracking.grid import Grid
from edge.tracking.matching import common_offset, nearest_pairs, weak_detection
from edge.tracking.track import Followed, Track

CONFIRMING_HITS = 4  # A candidate becomes a track after this many detections.
CANDIDATE_MISSES = 2  # It is dropped after more misses in a row than this.
COASTING_SECONDS, COASTING_FRAMES = 0.4, 3  # A track with no detection is reported for the longer of these.
MEMORY_SECONDS, MEMORY_FRAMES = 3.0, 10  # After that its id is kept, in case the object comes back.
RETURN_REACH, RETURN_SPEED = 16.0, 20.0  # It may come back this many pixels away, and this many more for each second.
WEAK_SHARE = 0.2  # A track continues on detections above this share of the threshold.
CROSSING_SPEED = 15.0  # Two tracks in one blob are crossing if their velocities differ by this many pixels a second.
SCENE_SECONDS = 0.1  # The scene's velocity is averaged over this time.
MOST_OBJECTS = 2000


class Tracker:
    """Give it the detections of one camera, frame by frame. `threshold` is the one that they were found with."""

    def __init__(self, fps: float = 30.0, threshold: float = 0.5) -> None:
        if not 0 < fps < math.inf:
            raise EdgeError(f"The frame rate is {fps}. Give the camera's frames a second, such as 30.")
        self.fps, self.threshold = fps, threshold
        self._followed: list[Followed] = []
        self._lost: dict[int, Followed] = {}  # They are kept by id, in the order in which they were lost.
        self._now: float | None = None
        self._scene_velocity = 0.0, 0.0
        self._last_id = 0

    def update(
        self,
        detections: Sequence[Detection],
        probability: np.ndarray | None = None,
        seconds: float | None = None,
        shift: tuple[float, float] = (0.0, 0.0),
    ) -> list[Track]:
        """The tracks after one more frame, in the order of their ids.

        `probability` is the map that the detections came from; with it, tracks continue on weaker detections.
        `seconds` is the frame's time on any steady clock; without it, frames are 1 / fps apart.
        `shift` is how far the scene moved since the last frame, right and down, if that is known.
        """
        now, step = self._tick(seconds)
        for followed in self._followed:
            followed.predict(step)
        self._shift(*shift)
        grid = Grid(join_fragments(detections))
        owners, jolt = self._match_tracks(grid, step)
        self._average_scene_velocity(shift[0] + jolt[0], shift[1] + jolt[1], step)

        for followed in self._followed:
            followed.misses += 1
        taken = self._continue_tracks(owners, grid, now)
        taken |= self._continue_candidates(grid, taken, now, step)
        if probability is not None:
            self._continue_weakly(probability, now)
        self._retire(now, None if probability is None else probability.shape)
        self._confirm(now)
        self._start([blob for number, blob in enumerate(grid.detections) if number not in taken], now)
        return sorted(followed.track(*self._scene_velocity) for followed in self._followed if followed.id)

    def reset(self) -> None:
        """Forgets every object. Ids go on counting, so that an old one never names a new object."""
        self._followed, self._lost, self._now, self._scene_velocity = [], {}, None, (0.0, 0.0)

    def _tick(self, seconds: float | None) -> tuple[float, float]:
        """The frame's time, and the seconds since the last frame."""
        if seconds is None:
            seconds = 0.0 if self._now is None else self._now + 1 / self.fps
        elif not math.isfinite(seconds):
            raise EdgeError(f"The frame's time is {seconds}. Give seconds on a steady clock, or none.")
        step = 1 / self.fps if self._now is None else seconds - self._now
        if abs(step) > self._memory_seconds():
            self.reset()
            step = 1 / self.fps
        elif step <= 0:  # Some sources repeat a time, or step back a little.
            step = 1 / self.fps
            for followed in (*self._followed, *self._lost.values()):
                followed.seen += seconds - step - (self._now or 0.0)
        self._now = seconds
        return seconds, step

    def _memory_seconds(self) -> float:
        return max(MEMORY_SECONDS, MEMORY_FRAMES / self.fps)

    def _shift(self, dx: float, dy: float) -> None:
        if dx or dy:
            for followed in (*self._followed, *self._lost.values()):
                followed.shift(dx, dy)

    def _average_scene_velocity(self, dx: float, dy: float, step: float) -> None:
        vx, vy = self._scene_velocity
        share = min(step / SCENE_SECONDS, 1)
        self._scene_velocity = vx + share * (dx / step - vx), vy + share * (dy / step - vy)

    def _match_tracks(self, grid: Grid, step: float) -> tuple[dict[int, Followed], tuple[float, float]]:
        """Also returns any shift of the scene that the tracks reveal, by all missing their detections alike."""
        tracks = [followed for followed in self._followed if followed.id]
        owners = nearest_pairs(tracks, grid, (), step)
        expected = [track for track in tracks if not track.misses]
        if len(expected) < 2:
            return owners, (0.0, 0.0)
        exact = sum(_distance(track, grid.detections[number]) < 4 for number, track in owners.items())
        offset = common_offset(expected, grid) if 2 * exact < len(expected) else None
        if offset is None:
            return owners, (0.0, 0.0)
        self._shift(*offset)
        return nearest_pairs(tracks, grid, (), step), offset

    def _continue_tracks(self, owners: dict[int, Followed], grid: Grid, now: float) -> set[int]:
        """Returns the numbers of the detections that are used up."""
        taken = set(owners)
        crossings = self._crossings(owners, grid)
        for number, track in owners.items():
            if number in crossings:
                # The blob's centroid is on neither object, so both go straight on.
                for each in (track, *crossings[number]):
                    each.seen, each.misses = now, 0
                continue
            whole = grid.detections[number]
            if len(taken) < len(grid.detections) and track.length >= 8:
                for other in grid.near(track.x, track.y, track.length):
                    if other not in taken and _distance(track, grid.detections[other]) <= 0.8 * track.length:
                        whole = joined(whole, grid.detections[other])
                        taken.add(other)
            track.see(whole, now)
        return taken

    def _crossings(self, owners: dict[int, Followed], grid: Grid) -> dict[int, list[Followed]]:
        """For each blob that several objects have merged into, the tracks beside its owner."""
        served = {track.id for track in owners.values()}
        crossings: dict[int, list[Followed]] = {}
        for track in self._followed:
            if not track.id or track.id in served or track.misses > 1:
                continue
            for number in grid.near(track.x, track.y, 2 * track.length):
                owner = owners.get(number)
                if owner is None or gap((track.x, track.y, 1, 1), grid.detections[number].box) > 0:
                    continue
                if math.hypot(owner.vx - track.vx, owner.vy - track.vy) > CROSSING_SPEED:
                    crossings.setdefault(number, []).append(track)
        return crossings

    def _continue_candidates(self, grid: Grid, taken: set[int], now: float, step: float) -> set[int]:
        candidates = [followed for followed in self._followed if not followed.id]
        owners = nearest_pairs(candidates, grid, taken, step)
        for number, candidate in owners.items():
            candidate.see(grid.detections[number], now)
            candidate.evidence += 1
        return set(owners)

    def _continue_weakly(self, probability: np.ndarray, now: float) -> None:
        for followed in self._followed:
            if followed.misses and followed.id:
                blob = weak_detection(followed, probability, WEAK_SHARE * self.threshold)
                if blob and blob.score <= self.threshold:  # A stronger blob belongs to another track.
                    followed.see(blob, now)

    def _retire(self, now: float, shape: tuple[int, ...] | None) -> None:
        kept = []
        for followed in self._followed:
            if not followed.misses:
                kept.append(followed)
            elif not followed.id:
                if followed.misses <= CANDIDATE_MISSES:
                    kept.append(followed)
            elif self._is_coasting(followed, now, shape):
                kept.append(followed)
            else:
                self._lost[followed.id] = followed
        self._followed = kept
        while self._lost:
            oldest = next(iter(self._lost.values()))
            if now - oldest.seen <= self._memory_seconds() and len(self._lost) <= MOST_OBJECTS:
                break
            del self._lost[oldest.id]

    def _is_coasting(self, track: Followed, now: float, shape: tuple[int, ...] | None) -> bool:
        if shape and not (-1 < track.x < shape[1] and -1 < track.y < shape[0]):
            return False
        return now - track.seen <= COASTING_SECONDS or track.misses <= COASTING_FRAMES

    def _confirm(self, now: float) -> None:
        ready = [each for each in self._followed if not each.id and each.evidence + 1 >= CONFIRMING_HITS]
        if not ready:
            return
        grid = Grid([candidate.last for candidate in ready])
        missing = [track for track in (*self._followed, *self._lost.values()) if track.id and track.misses]
        pairs = []
        for place, track in enumerate(missing):
            reach = RETURN_REACH + RETURN_SPEED * (now - track.seen) + track.length / 2
            ahead = max(now - track.seen - COASTING_SECONDS, 0) if track.id in self._lost else 0
            behind = min(now - track.seen, COASTING_SECONDS)
            for seconds in (ahead, -behind):
                x, y = track.x + track.vx * seconds, track.y + track.vy * seconds
                for number in grid.near(x, y, reach):
                    distance = math.hypot(ready[number].x - x, ready[number].y - y)
                    if distance <= reach and ready[number].born > track.seen:
                        pairs.append((distance, place, number))
        for _, place, number in sorted(pairs):
            if missing[place].id and not ready[number].id:
                ready[number].id, missing[place].id = missing[place].id, 0
                if self._lost.pop(ready[number].id, None) is None:
                    self._followed.remove(missing[place])
        for candidate in ready:
            if not candidate.id:
                self._last_id += 1
                candidate.id = self._last_id

    def _start(self, detections: list[Detection], now: float) -> None:
        room = MOST_OBJECTS - len(self._followed)
        if len(detections) > room:
            detections = sorted(detections, key=lambda detection: -detection.score)[:room]
        self._followed += [Followed(detection, now) for detection in detections]


def _distance(followed: Followed, detection: Detection) -> float:
    return math.hypot(detection.x - followed.x, detection.y - followed.y)
