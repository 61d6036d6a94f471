"""Finds the detections near a point without looking at all of them."""

from collections.abc import Sequence

from edge.metrics.components import Detection

CELL = 24  # pixels
FEW = 8  # Up to this many detections, looking at all of them is quicker.


class Grid:
    def __init__(self, detections: Sequence[Detection]) -> None:
        self.detections = detections
        self._cells: dict[tuple[int, int], list[int]] = {}
        if len(detections) > FEW:
            for number, detection in enumerate(detections):
                self._cells.setdefault((int(detection.x // CELL), int(detection.y // CELL)), []).append(number)

    def near(self, x: float, y: float, radius: float) -> Sequence[int]:
        """The numbers of all detections within `radius` along both axes, and perhaps of some others."""
        if not self._cells or (2 * radius / CELL) ** 2 > len(self.detections):
            return range(len(self.detections))
        numbers: list[int] = []
        rows = range(int((y - radius) // CELL), int((y + radius) // CELL) + 1)
        for column in range(int((x - radius) // CELL), int((x + radius) // CELL) + 1):
            for row in rows:
                numbers += self._cells.get((column, row), ())
        return numbers
