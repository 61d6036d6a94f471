"""The table beside a video, with a header of frame,x,y[,w,h][,class][,id]. Frames and pixels count from 0."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from edge.data.formats.values import ClipLabels, checked_box, flag, number, whole_number
from edge.data.labels import Mark
from edge.errors import EdgeError
from edge.settings import read_text

SEPARATORS = ",;\t| "
COLUMNS = ("frame", "x", "y", "w", "h", "class", "id", "ignore")
OTHER_NAMES = {
    **{"frameid": "frame", "frameno": "frame", "framenumber": "frame", "frameindex": "frame"},
    **{"left": "x", "top": "y", "width": "w", "height": "h"},
    **{"label": "class", "classname": "class", "track": "id", "trackid": "id", "difficult": "ignore"},
}
CORNER_COLUMNS = {"x2", "y2", "xmax", "ymax", "right", "bottom"}
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
HEADER = "frame,x,y,w,h (or frame,x,y for points)"


def has_header(path: Path) -> bool:
    return _find_header(read_text(path).splitlines()) is not None


def read_table(path: Path) -> ClipLabels:
    rows = list(_rows(path))
    has_plain_frames = any(cells[0].isdigit() for _, cells in rows)
    track_numbers: dict[str, int] = {}
    marks = []
    for place, (frame, x, y, width, height, class_name, track, ignore) in rows:
        if not (x or y or width or height):  # The row only says that its frame has no target.
            continue
        if has_plain_frames and GROUPED_DIGITS.fullmatch(frame):
            raise EdgeError(f"{place}: frame {frame!r} could be read in two ways. Write it in digits alone.")
        size = (number(width, place), number(height, place)) if width or height else (0.0, 0.0)
        track_number = None if track in ("", "-1") else track_numbers.setdefault(track, len(track_numbers) + 1)
        box = checked_box(number(x, place), number(y, place), *size, place, track_number)
        marks.append((whole_number(frame, place), Mark(box, class_name or None, place, flag(ignore, place))))
    if marks and all(0 < max(mark.box[:4]) < 1 for _, mark in marks):
        raise EdgeError(f"{marks[0][1].place}: the positions are shares of the frame. Give them in pixels.")
    return ClipLabels(marks)


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and its cells, in the order of COLUMNS. A column that the file lacks is empty."""
    lines = read_text(path).splitlines(keepends=True)
    header = _find_header(lines)
    if header is None:
        raise EdgeError(f"{path}, line 1: there is no header. Start the file with {HEADER}.")
    header_line, separator, names = header
    _check_header(names, f"{path}, line {header_line}")
    order = [names.index(column) if column in names else len(names) for column in COLUMNS]
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    file_name = str(path)
    try:
        for row in reader:
            place = f"{file_name}, line {header_line + reader.line_num}"
            if not row or row[0].startswith("# "):
                continue
            if len(row) > len(names) and "".join(row[len(names) :]).strip():
                raise EdgeError(f"{place}: the row has more cells than the header. Write decimals with a point.")
            row += [""] * (len(names) + 1 - len(row))
            cells = [row[index].strip() for index in order]
            if "," in "".join(cells[:5]):
                cells[:5] = [_with_decimal_point(cell, separator, place) for cell in cells[:5]]
            yield place, cells
    except csv.Error as error:
        raise EdgeError(f"{path}, line {header_line + reader.line_num}: {error}. Correct that line.") from None


def _find_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Its line, its separator and its columns. A spreadsheet may put a title above it."""
    for line, text in enumerate(lines, 1):
        if "frame" in text.lower():
            for separator in SEPARATORS:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                names = [_column(cell) for cell in cells]
                if {"frame", "x", "y"} <= set(names):
                    return line, separator, names
    return None


def _column(cell: str) -> str:
    """Case, spaces and a unit in brackets make no difference."""
    name = re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower())
    return OTHER_NAMES.get(name, name)


def _check_header(names: list[str], place: str) -> None:
    for column in COLUMNS:
        if names.count(column) > 1:
            raise EdgeError(f"{place}: two columns give {column}. Remove one.")
    has_size = "w" in names and "h" in names
    if not has_size and set(names) & {"w", "h", *CORNER_COLUMNS}:
        raise EdgeError(f"{place}: a box needs its width and its height. Use the header {HEADER}.")


def _with_decimal_point(cell: str, separator: str, place: str) -> str:
    if separator == "," and GROUPED_DIGITS.fullmatch(cell):
        raise EdgeError(f"{place}: {cell!r} could be read in two ways. Write it with a decimal point and no comma.")
    return cell if "." in cell else cell.replace(",", ".")
