"""Decides which detection belongs to which object, by distance: the boxes of few-pixel targets seldom overlap."""

import math
from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from edge.metrics.components import Detection, find_detections
from edge.tracking.fragments import gap
from edge.tracking.grid import Grid
from edge.tracking.track import Followed

LARGEST_JOLT, JOLT_TOLERANCE = 48, 3  # These are in pixels.
MOST_VOTERS, LEAST_VOTE_SHARE = 24, 0.6
CROSSING_SPEED = 15.0  # Two tracks in one blob are crossing if their velocities differ by this many pixels a second.
WEAK_REACH = 4.0  # A weak detection must lie this near to the predicted place, in pixels.
RETURN_REACH, RETURN_SPEED = 16.0, 20.0  # An object may come back this many pixels away, and more for each second.


def nearest_pairs(objects: Sequence[Followed], grid: Grid, taken: Container[int], step: float) -> dict[int, Followed]:
    """The object for each detection's number. One that was seen lately goes before one that was not."""
    pairs = []
    for place, followed in enumerate(objects):
        reach = followed.reach(step)
        for number in grid.near(followed.x, followed.y, reach):
            distance = followed.distance_to(grid.detections[number])
            if distance <= reach and number not in taken:
                pairs.append((distance + followed.misses, place, number))
    return _cheapest_first(pairs, objects)


def returning(missing: Sequence[Followed], candidates: Sequence[Followed], step: float) -> dict[int, Followed]:
    """The missing track that each candidate is, by the candidate's number. It went on, or stayed where it was."""
    grid = Grid([candidate.first for candidate in candidates])
    then = max(candidate.born for candidate in candidates)
    pairs = []
    for place, track in enumerate(missing):
        reach = RETURN_REACH + RETURN_SPEED * max(then - track.seen, 0) + track.length / 2
        for x, y in (track.position_at(then), track.position_at(track.seen)):
            for number in grid.near(x, y, max(reach, LARGEST_JOLT)):
                first, absence = candidates[number].first, candidates[number].born - track.seen
                distance = math.hypot(first.x - x, first.y - y)
                # If one object vanishes just as another appears, the camera was most likely jolted.
                is_jolt = absence < 1.5 * step and distance <= LARGEST_JOLT
                if absence > 0 and (distance <= reach or is_jolt):
                    pairs.append((distance, place, number))
    return _cheapest_first(pairs, missing)


def crossings(tracks: Sequence[Followed], owners: dict[int, Followed], grid: Grid) -> dict[int, list[Followed]]:
    """For each blob that several objects have merged into, the tracks besides its owner."""
    on_course = {track for number, track in owners.items() if _is_inside(track, grid.detections[number])}
    merged: dict[int, list[Followed]] = {}
    for track in tracks:
        if track in on_course or track.misses:
            continue
        for number in grid.near(track.x, track.y, 2 * track.length):
            owner = owners.get(number)
            is_apart = owner and math.hypot(owner.vx - track.vx, owner.vy - track.vy) > CROSSING_SPEED
            if is_apart and _is_inside(track, grid.detections[number]):
                merged.setdefault(number, []).append(track)
    return merged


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
    if count < max(2, LEAST_VOTE_SHARE * len(voters)):
        return None
    errors = np.abs(np.array(offsets) - JOLT_TOLERANCE * np.array(winner))
    dx, dy = np.median(np.array(offsets)[errors.max(axis=1) <= JOLT_TOLERANCE], axis=0).tolist()
    return dx, dy


def weak_detection(followed: Followed, grid: Grid, probability: np.ndarray, threshold: float) -> Detection | None:
    """The nearest blob above `threshold` around the object, if no detection has it. Only that patch is read."""
    reach = WEAK_REACH + followed.length / 2
    left, top = max(round(followed.x - reach), 0), max(round(followed.y - reach), 0)
    right, bottom = max(round(followed.x + reach) + 1, 0), max(round(followed.y + reach) + 1, 0)
    patch = probability[top:bottom, left:right]
    if not patch.size or patch.max() <= threshold:
        return None
    x, y = followed.x - left, followed.y - top
    blob = min(find_detections(patch > threshold, patch), key=lambda blob: math.hypot(blob.x - x, blob.y - y))
    box = blob.box[0] + left, blob.box[1] + top, blob.box[2], blob.box[3]
    neighbours = grid.near(followed.x, followed.y, reach + LARGEST_JOLT)
    if any(gap(box, grid.detections[number].box) <= 0 for number in neighbours):
        return None
    return blob._replace(x=blob.x + left, y=blob.y + top, box=box)


def _cheapest_first(pairs: list[tuple[float, int, int]], objects: Sequence[Followed]) -> dict[int, Followed]:
    """Each pair is a cost, an object's place and a number. No object and no number is used twice."""
    owners: dict[int, Followed] = {}
    served = set()
    for _, place, number in sorted(pairs):
        if place not in served and number not in owners:
            owners[number] = objects[place]
            served.add(place)
    return owners


def _is_inside(track: Followed, detection: Detection) -> bool:
    left, top, width, height = detection.box
    return left - 1 <= track.x <= left + width and top - 1 <= track.y <= top + height
