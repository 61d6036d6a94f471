"""MOTChallenge's text file: frame, id, left, top, width, height, then optional columns. All count from 1."""

import re
from collections.abc import Mapping
from pathlib import Path

from edge.data.formats.values import ClipLabels, checked_box, number, whole_number
from edge.data.formats.yolo import class_name
from edge.data.labels import Mark
from edge.errors import EdgeError
from edge.settings import read_text

BOX_COLUMNS = 6
COLUMNS_WITH_CLASS = (8, 9)  # With ten, the last three are a position in the world.


def read_mot(path: Path, class_names: Mapping[int, str]) -> ClipLabels:
    marks = []
    for line, row in enumerate(read_text(path).splitlines(), 1):
        cells, place = _cells(row), f"{path}, line {line}"
        if not any(cells) or cells[0].lower().startswith(("# ", "frame")):
            continue
        if len(cells) < BOX_COLUMNS:
            raise EdgeError(f"{place}: a MOT line starts with frame,id,left,top,width,height. Correct that line.")
        frame, track = whole_number(cells[0], place), whole_number(cells[1], place)
        left, top, width, height = (number(cell, place) for cell in cells[2:BOX_COLUMNS])
        box = checked_box(left - 1, top - 1, width, height, place, track if track >= 0 else None)
        is_ignored = len(cells) > BOX_COLUMNS and number(cells[BOX_COLUMNS], place) == 0
        has_class = len(cells) in COLUMNS_WITH_CLASS and number(cells[7], place) >= 0
        name = class_name(cells[7], class_names, place) if has_class else None
        marks.append((frame - 1, Mark(box, name, place, is_ignored)))
    return ClipLabels(marks, first_frame=1)


def _cells(row: str) -> list[str]:
    """Between semicolons or tabs, a comma is a decimal comma."""
    row = row.replace('"', "").rstrip(" \t,;").lstrip(" ")
    if ";" in row or "\t" in row:
        return [cell.strip().replace(",", ".") for cell in re.split(r",?[;\t]", row)]
    return re.split(r"\s*,\s*|\s+", row)
