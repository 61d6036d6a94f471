"""YOLO: one text file for each picture, in shares of its width and height, and `data.yaml` for the set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge.data.formats.values import box_around, checked_box, corners, number, polygon_paint, whole_number
from edge.data.labels import Annotation, Mark
from edge.errors import EdgeError
from edge.settings import read_text

BOX_VALUES = (4, 5)  # A score or a track's id may follow the box.
ROUNDING = 0.01  # Shares may be this far outside 0 to 1.


def read_yolo(path: Path, class_names: Mapping[int, str]) -> Annotation:
    """A line is a class, then a box's centre and size, or a polygon's corners. With no names a class is its number."""
    marks = []
    for line, row in enumerate(read_text(path).splitlines(), 1):
        words, place = row.partition("#")[0].split(), f"{path}, line {line}"
        if words:
            marks.append(_mark(words[1:], class_name(words[0], class_names, place), place))
    return Annotation(tuple(marks), is_relative=True)


def class_name(word: str, class_names: Mapping[int, str], place: str) -> str:
    index = whole_number(word, place)
    if class_names and index not in class_names:
        known = ", ".join(f"{index} {name}" for index, name in class_names.items())
        raise EdgeError(f"{place}: class {index} is unknown. The classes are {known}. Add it, or correct that line.")
    return class_names.get(index, str(index))


def read_description(path: Path) -> dict[str, Any]:
    """The keys of `data.yaml`. Every value is text, so that a class called "no" or "007" keeps its name."""
    import yaml

    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise EdgeError(f"{place}: this is not valid YAML. Correct it.") from None
    return content if isinstance(content, dict) else {}


def described_classes(description: Mapping[str, Any], path: Path) -> dict[int, str]:
    names = description.get("names") or []
    if isinstance(names, str):
        raise EdgeError(f"{path}: `names` is not a list. Write it as names: [first, second].")
    if isinstance(names, dict):
        return {whole_number(index, f"{path}, names"): str(name) for index, name in names.items()}
    return dict(enumerate(map(str, names)))


def listed_classes(path: Path, first: int = 0) -> dict[int, str]:
    """The classes of a file with one name to a line."""
    return dict(enumerate(filter(None, map(str.strip, read_text(path).splitlines())), first))


def _mark(words: list[str], name: str, place: str) -> Mark:
    if len(words) < min(BOX_VALUES):
        raise EdgeError(f"{place}: a YOLO line is a class and four numbers, with spaces between. Correct that line.")
    if len(words) not in BOX_VALUES:
        outline = corners(words, place)
        return Mark(box_around(outline), name, place, paint=polygon_paint([outline], is_relative=True))
    x, y, width, height = (number(word, place) for word in words[:4])
    if min(x, y) < -ROUNDING or max(x, y, width, height) > 1 + ROUNDING:
        raise EdgeError(f"{place}: the box is outside its frame. YOLO's numbers are shares of the frame, from 0 to 1.")
    return Mark(checked_box(x - width / 2, y - height / 2, width, height, place), name, place)
