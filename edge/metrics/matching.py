"""Decides which detections are a frame's labelled targets, and which are false alarms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.data.labels import Box, Truth
from edge.metrics.components import Detection, find_detections

MATCH_DISTANCE = 3.0  # Centroids must be strictly nearer than this many pixels, as is usual in the field.
BOX_MARGIN = 2  # A centroid may lie this many pixels outside a box.


class Matching(NamedTuple):
    targets: list[Detection]  # A mask's components, or the boxes and points in the same form.
    finders: list[Detection | None]  # For each target, the detection that found it.
    false_alarms: list[Detection]


def match_truth(detections: Sequence[Detection], truth: Truth) -> Matching:
    """A mask's targets pair one to one. A box takes every detection in it, so a second one is no false alarm."""
    if truth.mask is None:
        targets = [_as_target(box) for box in truth.boxes]
        inside = [[found for found in detections if box_holds(box, found.x, found.y)] for box in truth.boxes]
        finders = [max(group, key=lambda found: found.score, default=None) for group in inside]
        explained = {found for group in inside for found in group}
    else:
        targets = find_detections(truth.mask if truth.void is None else truth.mask & ~truth.void)
        finders = [None if index is None else detections[index] for index in match(targets, detections)]
        explained = {found for found in finders if found}
    unexplained = [found for found in detections if found not in explained]
    return Matching(targets, finders, [found for found in unexplained if not is_void(truth, found.x, found.y)])


def match(targets: Sequence[Detection], detections: Sequence[Detection]) -> list[int | None]:
    """Each target in turn takes the first free detection whose centroid is near its own."""
    if not targets or not detections:
        return [None] * len(targets)
    centres = np.array([(found.x, found.y) for found in detections])
    is_free = np.ones(len(detections), bool)
    matches: list[int | None] = []
    for target in targets:
        distances = np.linalg.norm(centres - (target.x, target.y), axis=1)
        near = np.flatnonzero(is_free & (distances < MATCH_DISTANCE))
        is_free[near[:1]] = False
        matches.append(int(near[0]) if near.size else None)
    return matches


def box_holds(box: Box, x: float, y: float) -> bool:
    """Whether a centroid finds this box. A point is found from as far away as a mask's centroid is."""
    if not box.width and not box.height:
        return math.hypot(x - box.left, y - box.top) < MATCH_DISTANCE
    is_within_columns = box.left - BOX_MARGIN <= x <= box.left + box.width + BOX_MARGIN
    return is_within_columns and box.top - BOX_MARGIN <= y <= box.top + box.height + BOX_MARGIN


def is_void(truth: Truth, x: float, y: float) -> bool:
    """Whether a centroid counts neither way. Void pixels have the same margin as a box."""
    if truth.void is None:
        return False
    rows, columns = (slice(max(round(at) - BOX_MARGIN, 0), max(round(at) + BOX_MARGIN + 1, 0)) for at in (y, x))
    return bool(truth.void[rows, columns].any())


def _as_target(box: Box) -> Detection:
    width, height = max(round(box.width), 1), max(round(box.height), 1)
    x, y = box.left + max(box.width - 1, 0) / 2, box.top + max(box.height - 1, 0) / 2
    return Detection(x, y, (round(box.left), round(box.top), width, height), width * height, 1.0)
