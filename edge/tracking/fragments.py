"""A network made for small targets sees a large object as several blobs. These are put together again."""

from collections.abc import Sequence

from edge.metrics.components import Detection
from edge.tracking.grid import Grid
from edge.tracking.track import Followed

SMALLEST_BODY = 8  # A blob with no side this long is a whole target, however near the next one is.
GAP_SHARE, WIDEST_GAP = 0.6, 24  # A fragment lies within this share of the body's length, and this many pixels.
BODY_SHARE = 0.8  # A track takes in what lies within this share of its length from its centre.


def join_fragments(detections: Sequence[Detection]) -> list[Detection]:
    """Each large blob takes in the blobs beside it, the largest first."""
    bodies = [number for number, detection in enumerate(detections) if max(detection.box[2:]) >= SMALLEST_BODY]
    if not bodies or len(detections) == 1:
        return list(detections)
    grid, whole = Grid(detections), dict(enumerate(detections))
    for number in sorted(bodies, key=lambda number: -detections[number].area):
        if number not in whole:
            continue
        body = detections[number]
        length = max(body.box[2:])
        widest_gap = min(GAP_SHARE * length, WIDEST_GAP)
        for other in grid.near(body.x, body.y, 2 * length + widest_gap):
            if other != number and other in whole and gap(body.box, detections[other].box) <= widest_gap:
                whole[number] = joined(whole[number], whole.pop(other))
    return list(whole.values())


def with_fragments(track: Followed, body: Detection, grid: Grid, taken: set[int]) -> Detection:
    """`body` joined with the free detections within the size that the object had lately. They are added to `taken`."""
    if track.length < SMALLEST_BODY:
        return body
    for number in grid.near(track.x, track.y, track.length):
        if number not in taken and track.distance_to(grid.detections[number]) <= BODY_SHARE * track.length:
            body = joined(body, grid.detections[number])
            taken.add(number)
    return body


def gap(first: Sequence[float], second: Sequence[float]) -> float:
    """The distance between two boxes along the axis on which they lie further apart. It is negative if they overlap."""
    across = max(first[0] - second[0] - second[2], second[0] - first[0] - first[2])
    down = max(first[1] - second[1] - second[3], second[1] - first[1] - first[3])
    return max(across, down)


def joined(first: Detection, second: Detection) -> Detection:
    area = first.area + second.area
    x = (first.x * first.area + second.x * second.area) / area
    y = (first.y * first.area + second.y * second.area) / area
    left, top = min(first.box[0], second.box[0]), min(first.box[1], second.box[1])
    right = max(first.box[0] + first.box[2], second.box[0] + second.box[2])
    bottom = max(first.box[1] + first.box[3], second.box[1] + second.box[3])
    return Detection(x, y, (left, top, right - left, bottom - top), area, max(first.score, second.score))
