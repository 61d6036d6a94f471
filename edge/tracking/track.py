"""One followed object: what is reported of it, and what is remembered."""

import math
from typing import NamedTuple

from edge.metrics.components import Detection
from edge.tracking.motion import Motion

CENTROID_NOISE, NOISE_PER_LENGTH = 0.5, 0.08  # A centroid is off by this many pixels, and by more in a large blob.
LEAST_REACH, MOST_REACH = 4.0, 40.0  # These bound the distance at which a detection is matched, in pixels.
SHRINKING_SECONDS = 0.5  # The remembered length falls slowly, since parts of a large object come and go.
SCORE_SHARE = 0.2  # The newest detection has this share in the score.
MOVING_PIXELS, MOVING_SECONDS = 2.0, 1.0  # A target is moving if it covers about this distance in this time.


class Track(NamedTuple):
    id: int  # It counts from 1, and is never given to a second object.
    x: float
    y: float
    vx: float  # Velocities are in pixels a second, in the frame.
    vy: float
    box: tuple[int, int, int, int]  # left, top, width, height
    score: float  # This is a running mean of its detections' scores.
    moving: bool  # It moves against the scene, whatever the camera does.


class Followed(Motion):
    """What is known of one object. It is a candidate, with no id, until it has been seen in enough frames."""

    def __init__(self, detection: Detection, now: float, evidence: float) -> None:
        self.length: float = max(detection.box[2:])
        super().__init__(detection.x, detection.y, self._noise())
        self.id = self.misses = 0
        self.first = self.last = detection
        self.score, self.evidence = detection.score, evidence
        self.born = self.seen = self.time = now  # `time` is the moment for which the position holds.
        self.is_moving = False
        self._anchor = detection.x, detection.y  # This point of the scene trails behind a moving target.

    def advance(self, now: float) -> None:
        self.predict(now - self.time)
        self.time = now

    def position_at(self, moment: float) -> tuple[float, float]:
        return self.x + self.vx * (moment - self.time), self.y + self.vy * (moment - self.time)

    def distance_to(self, detection: Detection) -> float:
        return math.hypot(detection.x - self.x, detection.y - self.y)

    def shift(self, dx: float, dy: float) -> None:
        """The whole scene moved."""
        self.x += dx
        self.y += dy
        self._anchor = self._anchor[0] + dx, self._anchor[1] + dy

    def reach(self, step: float) -> float:
        """How far from its predicted place the object may be. A track may have stopped dead `step` seconds ago."""
        doubt = 3 * math.sqrt(self.variance) + (self.speed * step if self.id else 0)
        return min(LEAST_REACH + doubt, MOST_REACH) + self.length / 2

    def see(self, detection: Detection) -> None:
        elapsed = self.time - self.seen
        self.length = max(*detection.box[2:], self.length * math.exp(-elapsed / SHRINKING_SECONDS))
        self.correct(detection.x, detection.y, self._noise())
        self.score += SCORE_SHARE * (detection.score - self.score)
        self.last, self.seen, self.misses = detection, self.time, 0
        self._judge_movement(elapsed)

    def box(self) -> tuple[int, int, int, int]:
        """The last detection's box, moved to where the object is now."""
        left, top, width, height = self.last.box
        return round(left + self.x - self.last.x), round(top + self.y - self.last.y), width, height

    def track(self, scene_vx: float, scene_vy: float) -> Track:
        vx, vy = self.vx + scene_vx, self.vy + scene_vy
        return Track(self.id, self.x, self.y, vx, vy, self.box(), self.score, self.is_moving)

    def _noise(self) -> float:
        return CENTROID_NOISE**2 + (NOISE_PER_LENGTH * self.length) ** 2

    def _judge_movement(self, elapsed: float) -> None:
        """Distance covered is used rather than speed, which jitter alone can raise."""
        dx, dy = self._anchor[0] - self.x, self._anchor[1] - self.y
        distance, needed = math.hypot(dx, dy), MOVING_PIXELS + 2 * NOISE_PER_LENGTH * self.length
        self.is_moving = distance > (0.7 * needed if self.is_moving else needed)
        kept = math.exp(-elapsed / MOVING_SECONDS)
        if distance > 1.5 * needed:  # On a short lead, the anchor soon reaches a target that has stopped.
            kept *= 1.5 * needed / distance
        self._anchor = self.x + kept * dx, self.y + kept * dy
