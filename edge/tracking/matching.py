"""Decides which detection belongs to which object, by distance: the boxes of few-pixel targets seldom overlap."""

import math
from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from edge.metrics.components import Detection, find_detections
from edge.tracking.grid import Grid
from edge.tracking.track import Followed

LARGEST_JOLT, JOLT_TOLERANCE = 48, 3  # These are in pixels.
MOST_VOTERS = 24
WEAK_REACH = 4.0  # A weak detection must lie this near to the predicted place, in pixels.


def nearest_pairs(objects: Sequence[Followed], grid: Grid, taken: Container[int], step: float) -> dict[int, Followed]:
    """The object for each detection's number. The nearest pairs are made first."""
    pairs = []
    for place, followed in enumerate(objects):
        x, y, reach = followed.x, followed.y, followed.reach(step)
        for number in grid.near(x, y, reach):
            detection = grid.detections[number]
            distance = math.hypot(detection.x - x, detection.y - y)
            if distance <= reach and number not in taken:
                pairs.append((distance + followed.misses, place, number))
    owners: dict[int, Followed] = {}
    served = set()
    for _, place, number in sorted(pairs):
        if place not in served and number not in owners:
            owners[number] = objects[place]
            served.add(place)
    return owners


def common_offset(objects: Sequence[Followed], grid: Grid) -> tuple[float, float] | None:
    """The one shift that puts most objects on a detection, if there is one. A jolt of the camera gives it."""
    voters = objects[:MOST_VOTERS]
    offsets = []
    for followed in voters:
        for number in grid.near(followed.x, followed.y, LARGEST_JOLT):
            dx, dy = grid.detections[number].x - followed.x, grid.detections[number].y - followed.y
            if max(abs(dx), abs(dy)) <= LARGEST_JOLT:
                offsets.append((dx, dy))
    if not offsets:
        return None
    # Each offset votes in the four bins around it, so that no cluster is cut by a bin's edge.
    votes: Counter[tuple[float, float]] = Counter()
    for dx, dy in offsets:
        column, row = dx // JOLT_TOLERANCE, dy // JOLT_TOLERANCE
        votes.update([(column, row), (column + 1, row), (column, row + 1), (column + 1, row + 1)])
    winner, count = votes.most_common(1)[0]
    if count < max(2, 0.6 * len(voters)):
        return None
    errors = np.abs(np.array(offsets) - JOLT_TOLERANCE * np.array(winner))
    dx, dy = np.median(np.array(offsets)[errors.max(axis=1) <= JOLT_TOLERANCE], axis=0).tolist()
    return dx, dy


def weak_detection(followed: Followed, probability: np.ndarray, threshold: float) -> Detection | None:
    """The nearest blob above `threshold` around the object. Only that patch of the map is read."""
    reach = WEAK_REACH + followed.length / 2
    left, top = max(round(followed.x - reach), 0), max(round(followed.y - reach), 0)
    right, bottom = max(round(followed.x + reach) + 1, 0), max(round(followed.y + reach) + 1, 0)
    patch = probability[top:bottom, left:right]
    if not patch.size or patch.max() <= threshold:
        return None
    x, y = followed.x - left, followed.y - top
    blob = min(find_detections(patch > threshold, patch), key=lambda blob: math.hypot(blob.x - x, blob.y - y))
    box = blob.box[0] + left, blob.box[1] + top, blob.box[2], blob.box[3]
    return blob._replace(x=blob.x + left, y=blob.y + top, box=box)
