"""COCO: one JSON file for many pictures, with boxes, polygons, run-length masks or keypoints."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from edge.data.formats.values import (
    box_around,
    checked_box,
    corners,
    flag,
    number,
    polygon_paint,
    run_length_paint,
    stated_size,
)
from edge.data.labels import Annotation, Box, Mark, Paint
from edge.errors import EdgeError
from edge.settings import read_text


def read_coco(path: Path) -> list[tuple[str, str, Annotation]]:
    """Each picture's name, its place in the file, and its labels. Another kind of JSON file gives none."""
    text = read_text(path)
    if '"file_name"' not in text or '"images"' not in text:
        return []
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise EdgeError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Correct it.") from None
    try:
        return _pictures(content, text, path)
    except KeyError as error:
        raise EdgeError(f"{path} is not a whole COCO file: {error} is missing. Export it again.") from None
    except (TypeError, ValueError, AttributeError):
        raise EdgeError(f"{path} is not laid out as a COCO file. Export it again.") from None


def _pictures(content: dict[str, Any], text: str, path: Path) -> list[tuple[str, str, Annotation]]:
    classes = {str(category["id"]): str(category["name"]) for category in content.get("categories") or []}
    marks: dict[str, list[Mark]] = {str(image["id"]): [] for image in content["images"]}
    if len(marks) < len(content["images"]):
        raise EdgeError(f"{path} gives two images the same id. Export it again.")
    entries = content["annotations"]
    # Some tools write each box a second time as a polygon. That is no outline.
    has_outlines = not all(map(_outline_is_box, entries))
    for entry, place in zip(entries, _places(entries, "image_id", text, path), strict=True):
        image, category = str(entry["image_id"]), str(entry.get("category_id"))
        if image not in marks:
            raise EdgeError(f"{place}: image_id {image} is not among the file's images. Add it, or remove the label.")
        if classes and category not in classes:
            raise EdgeError(f"{place}: class {category} is not among the file's categories. Add it, or correct it.")
        is_ignored = flag(entry.get("iscrowd"), place) or flag(entry.get("ignore"), place)
        class_name = classes.get(category, category if "category_id" in entry else None)
        paint = _paint(entry["segmentation"], place) if has_outlines and entry.get("segmentation") else None
        marks[image] += [Mark(box, class_name, place, is_ignored, paint) for box in _boxes(entry, place)]

    pictures = []
    for image, place in zip(content["images"], _places(content["images"], "file_name", text, path), strict=True):
        size = stated_size(image.get("width"), image.get("height"), place)
        annotation = Annotation(tuple(marks[str(image["id"])]), labelled_size=size)
        pictures.append((str(image["file_name"]), place, annotation))
    return pictures


def _places(entries: list[dict[str, Any]], key: str, text: str, path: Path) -> list[str]:
    """The JSON reader gives no lines, but each entry holds `key` once. The id helps where the file is one line."""
    lines = [line for line, row in enumerate(text.split("\n"), 1) for _ in re.finditer(f'"{key}"', row)]
    if len(lines) != len(entries):
        return [f"{path}, id {entry.get('id')}" for entry in entries]
    return [f"{path}, line {line}, id {entry.get('id')}" for line, entry in zip(lines, entries, strict=True)]


def _boxes(entry: dict[str, Any], place: str) -> list[Box]:
    if entry.get("bbox"):
        if len(entry["bbox"]) != 4:
            raise EdgeError(f"{place}: a bbox is four numbers: left, top, width and height. Correct it.")
        left, top, width, height = (number(value, place) for value in entry["bbox"])
        return [checked_box(left, top, width, height, place)]
    if entry.get("segmentation") and isinstance(entry["segmentation"], list):
        return [box_around(np.concatenate([corners(part, place, least=1) for part in entry["segmentation"]]))]
    if entry.get("keypoints"):
        triples = np.array([number(value, place) for value in entry["keypoints"]]).reshape(-1, 3)
        return [Box(x, y) for x, y, visibility in triples.tolist() if visibility]
    raise EdgeError(f"{place}: the label has no bbox, polygon or keypoints. Add one, or remove the label.")


def _outline_is_box(entry: dict[str, Any]) -> bool:
    polygons = entry.get("segmentation")
    if not polygons:
        return True
    if not isinstance(polygons, list) or len(polygons) > 1 or not entry.get("bbox"):
        return False
    left, top, width, height = map(float, entry["bbox"][:4])
    box_corners = {(round(x), round(y)) for x in (left, left + width) for y in (top, top + height)}
    return {(round(x), round(y)) for x, y in np.array(polygons[0], float).reshape(-1, 2).tolist()} == box_corners


def _paint(segmentation: Any, place: str) -> Paint:
    if isinstance(segmentation, list):
        return polygon_paint([corners(part, place, least=1) for part in segmentation])
    height, width = segmentation["size"]
    counts = segmentation["counts"]
    return run_length_paint(
        _unpacked(counts) if isinstance(counts, str) else counts, (0, 0, width, height), True, place
    )


def _unpacked(text: str) -> list[int]:
    """COCO packs each run as a signed number, five bits to a character. From the fourth on they are differences."""
    lengths: list[int] = []
    value = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        value += (code & 0b11111) << bits
        bits += 5
        if code & 0b100000:  # The number goes on in the next character.
            continue
        if code & 0b10000:
            value -= 1 << bits
        lengths.append(value + lengths[-2] if len(lengths) > 2 else value)
        value = bits = 0
    return lengths
