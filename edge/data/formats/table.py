"""Reads the CSV file beside a video."""

import csv
from pathlib import Path

from edge.data.labels import Box, Mark
from edge.settings import read_text


def read_table(path: Path) -> list[tuple[int, Mark]]:
    rows = csv.reader(read_text(path).splitlines())
    next(rows)
    return [(int(r[0]), Mark(Box(*map(float, r[1:5])), r[5], path, n)) for n, r in enumerate(rows, 2)]
