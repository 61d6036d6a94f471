"""Draws detections and tracks so that a three-pixel target can be seen."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from edge.data.preprocess import Preprocessing
from edge.metrics.components import Detection
from edge.tracking import Track

AMBER, GREEN, BLACK = (40, 220, 255), (120, 255, 80), (0, 0, 0)  # These are BGR, and stand out on grey.
MARGIN = 7  # Boxes and trails stand this many pixels clear of their targets, so as not to hide them.
TRAIL_FRAMES = 45
FONT = cv2.FONT_HERSHEY_SIMPLEX
_DISPLAY = Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))


class Painter:
    """It remembers the trails of one recording."""

    def __init__(self) -> None:
        self._trails: dict[int, deque[tuple[int, int]]] = {}

    def draw(self, frame: np.ndarray, detections: Sequence[Detection], tracks: Sequence[Track] = ()) -> np.ndarray:
        """A track is green, with its id and trail. A detection outside every track is amber, with its score."""
        picture: np.ndarray = _DISPLAY.levels(frame).clip(0, 255).astype(np.uint8)
        if picture.ndim == 2:
            picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
        weight = max(1, min(frame.shape[:2]) // 400)
        self._trails = {track.id: self._trails.get(track.id, deque(maxlen=TRAIL_FRAMES)) for track in tracks}

        is_tracked = np.zeros(frame.shape[:2], np.uint8)
        trails = np.zeros(frame.shape[:2], np.uint8)
        for track in tracks:
            trail = self._trails[track.id]
            trail.append((round(track.x), round(track.y)))
            cv2.polylines(trails, [np.array(trail, np.int32)], False, 1, weight)
            cv2.rectangle(is_tracked, *_corners(track.box, weight), 1, cv2.FILLED)
        if tracks:
            picture[trails > is_tracked] = GREEN

        for detection in detections:
            if not is_tracked[round(detection.y), round(detection.x)]:
                _draw_box(picture, detection.box, f"{detection.score:.2f}", AMBER, weight)
        for track in tracks:
            _draw_box(picture, track.box, f"#{track.id}", GREEN, weight)
        return picture


def _corners(box: Sequence[float], weight: int) -> tuple[tuple[int, int], tuple[int, int]]:
    left, top, width, height = map(round, box)
    margin = MARGIN * weight
    return (left - margin, top - margin), (left + width - 1 + margin, top + height - 1 + margin)


def _draw_box(picture: np.ndarray, box: Sequence[float], label: str, colour: tuple[int, int, int], weight: int) -> None:
    (left, top), (right, bottom) = _corners(box, weight)
    cv2.rectangle(picture, (left, top), (right, bottom), BLACK, weight + 2)
    cv2.rectangle(picture, (left, top), (right, bottom), colour, weight)
    has_room_above = top > 14 * weight
    baseline = top - 4 * weight if has_room_above else bottom + 13 * weight
    cv2.putText(picture, label, (max(left, 0), baseline), FONT, 0.4 * weight, colour, weight)
