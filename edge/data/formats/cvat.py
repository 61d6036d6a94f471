"""CVAT's own XML: one file for all the pictures of a task, or for the tracks in its video."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from edge.data.formats.markup import place_of, text_of
from edge.data.formats.values import (
    YES,
    ClipLabels,
    box_around,
    checked_box,
    corners,
    flag,
    number,
    polygon_paint,
    run_length_paint,
    stated_size,
    whole_number,
)
from edge.data.labels import Annotation, Box, Mark, Paint
from edge.errors import EdgeError

IGNORING_ATTRIBUTES = {"difficult", "ignore", "ignored", "iscrowd", "is_crowd"}


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations"


def cvat_pictures(root: Element) -> Iterator[tuple[str, str, Annotation]]:
    """Each picture's name, its place in the file, and its labels."""
    for image in root.findall("image"):
        place = place_of(image)
        marks = tuple(mark for shape in image for mark in _marks(shape, shape.get("label"), None))
        size = stated_size(image.get("width"), image.get("height"), place)
        yield image.get("name", ""), place, Annotation(marks, labelled_size=size)


def cvat_clip(root: Element) -> ClipLabels:
    """The labels by frame number. CVAT writes a track's shape in every frame, so nothing is interpolated here."""
    marks = []
    for track in root.findall("track"):
        shapes = [each for each in track if each.tag != "attribute" and not flag(each.get("outside"), place_of(each))]
        # CVAT exports a lone shape as a track of one frame. Its id does not name an object.
        track_id = whole_number(track.get("id"), place_of(track)) if len(shapes) > 1 else None
        for shape in shapes:
            frame = whole_number(shape.get("frame"), place_of(shape))
            marks += [(frame, mark) for mark in _marks(shape, track.get("label"), track_id)]
    for image, (_, place, annotation) in zip(root.findall("image"), cvat_pictures(root), strict=True):
        marks += [(whole_number(image.get("id"), place), mark) for mark in annotation.marks]
    width, height = text_of(root, "meta//original_size/width"), text_of(root, "meta//original_size/height")
    return ClipLabels(marks, 0, _labelled_frames(root), stated_size(width, height, place_of(root)))


def _labelled_frames(root: Element) -> range | None:
    """A task may cover a part of the video, or every n-th frame."""
    place, last = place_of(root), text_of(root, "meta/*/stop_frame")
    if not last:
        return None
    first = text_of(root, "meta/*/start_frame") or 0
    step = text_of(root, "meta/*/frame_filter").removeprefix("step=") or 1
    return range(whole_number(first, place), whole_number(last, place) + 1, max(whole_number(step, place), 1))


def _marks(shape: Element, class_name: str | None, track: int | None) -> list[Mark]:
    place = place_of(shape)
    if shape.tag == "tag":
        return []
    switched_on = {each.get("name", "").lower() for each in shape if (each.text or "").strip().lower() in YES}
    is_ignored = bool(switched_on & IGNORING_ATTRIBUTES)
    return [Mark(box._replace(track=track), class_name, place, is_ignored, paint) for box, paint in _objects(shape)]


def _objects(shape: Element) -> list[tuple[Box, Paint | None]]:
    place = place_of(shape)
    listed = shape.get("points", "").replace(";", ",").split(",")
    angle = number(shape.get("rotation", 0), place)
    if shape.tag == "points":
        return [(Box(x, y), None) for x, y in corners(listed, place, least=1).tolist()]
    if shape.tag == "polygon":
        outline = corners(listed, place)
        return [(box_around(outline), polygon_paint([outline]))]
    if shape.tag == "box":
        left, top, right, bottom = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
        box = checked_box(left, top, right - left, bottom - top, place)
        if angle:
            box = box_around(cv2.boxPoints((((left + right) / 2, (top + bottom) / 2), (box.width, box.height), angle)))
        return [(box, None)]
    if shape.tag == "ellipse":
        x, y, across, down = map(round, _numbers(shape, "cx", "cy", "rx", "ry"))
        outline = np.array(cv2.ellipse2Poly((x, y), (across, down), round(angle), 0, 360, 5))
        return [(box_around(outline), polygon_paint([outline]))]
    if shape.tag == "mask":
        left, top, width, height = map(round, _numbers(shape, "left", "top", "width", "height"))
        lengths = [whole_number(length, place) for length in shape.get("rle", "").split(",")]
        return [(Box(left, top, width, height), run_length_paint(lengths, (left, top, width, height), False, place))]
    raise EdgeError(f"{place}: <{shape.tag}> cannot be a target. Use boxes, points, polygons, ellipses or masks.")


def _numbers(shape: Element, *names: str) -> list[float]:
    return [number(shape.get(name), f"{place_of(shape)}, {name}") for name in names]
