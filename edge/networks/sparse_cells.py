"""Cuts patches around chosen cells of a frame, and pastes the cells back, in operators with static shapes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 16  # This is a cell's side in pixels.
FEWEST_CELLS = 8


class Cells:
    """The cells of a batch of frames, numbered row by row and frame by frame."""

    def __init__(self, frames: Tensor) -> None:
        self.batch, _, self.height, self.width = map(int, frames.shape)
        self.rows, self.columns = self.height // CELL, self.width // CELL
        self._device = frames.device

    def highest(self, presence: Tensor) -> Tensor:
        """The numbers of each frame's most likely cells. Their count grows with the frame's side, not its area."""
        total = self.rows * self.columns
        count = min(total, max(FEWEST_CELLS, round(math.sqrt(total) / 2)))
        best = self.peaks(presence).reshape(self.batch, total).topk(count).indices
        if self.batch > 1:
            best = best + total * self._range(self.batch)[:, None]
        return best.reshape(-1)

    def peaks(self, scores: Tensor) -> Tensor:
        """The highest value of a one-plane map in each cell."""
        return F.max_pool2d(scores, CELL * int(scores.shape[3]) // self.width).reshape(-1)

    def patches(self, planes: Tensor, chosen: Tensor, margin: int) -> Tensor:
        """(chosen, planes, side, side) from full-size planes. Beyond the border, the edge repeats."""
        count = int(planes.shape[1])
        rows, columns = self._places(1, margin)
        frame = self._range(len(rows))[:, None, None] // self.rows
        rows = rows[:, None, :] + self.height * (count * frame + self._range(count)[:, None])
        places = self._summed(self.width * rows[..., None], columns[:, None, None, :], chosen)
        return _gathered(planes.reshape(-1), places)

    def feature_patches(self, features: Tensor, chosen: Tensor, margin: int) -> Tensor:
        """The same from coarse features, whose channels lie together in a runtime's memory."""
        channels, height, width = map(int, features.shape[1:])
        rows, columns = self._places(self.width // width, margin)
        rows = rows + height * (self._range(len(rows))[:, None] // self.rows)
        places = self._summed(width * rows[:, :, None], columns[:, None, :], chosen)
        return _gathered(features.permute(0, 2, 3, 1).reshape(-1, channels), places).permute(0, 3, 1, 2)

    def pasted(self, plane: Tensor, cells: Tensor, chosen: Tensor) -> Tensor:
        """A full-size plane with the chosen cells replaced."""
        rows = self._range(self.batch * self.height).reshape(-1, CELL)
        places = self._summed(self.columns * rows, self._range(self.columns)[:, None], chosen)
        runs = plane.reshape(-1, CELL).index_put((places.reshape(-1),), cells.reshape(-1, CELL))
        return runs.reshape(self.batch, 1, self.height, self.width)

    def _places(self, stride: int, margin: int) -> tuple[Tensor, Tensor]:
        """The pixel rows of each band of cells, and the pixel columns of each column of cells."""
        within = self._range((CELL + 2 * margin) // stride) - margin // stride
        tops = self._range(self.rows).repeat(self.batch) * (CELL // stride)
        lefts = self._range(self.columns) * (CELL // stride)
        rows = (tops[:, None] + within).clip(0, self.height // stride - 1)
        return rows, (lefts[:, None] + within).clip(0, self.width // stride - 1)

    def _summed(self, by_band: Tensor, by_column: Tensor, chosen: Tensor) -> Tensor:
        """Two small tables stand in for one with an entry for every cell."""
        numbers = self._range(self.batch * self.rows * self.columns)
        band = _looked_up(numbers // self.columns, chosen)
        column = _looked_up(numbers % self.columns, chosen)
        return _looked_up(by_band, band) + _looked_up(by_column, column)

    def _range(self, count: int) -> Tensor:
        """Tables are made on the frames' device, since a CUDA graph cannot capture a copy from the host."""
        return torch.arange(count, device=self._device)


def _looked_up(table: Tensor, numbers: Tensor) -> Tensor:
    if torch.jit.is_tracing():  # An exported graph holds the table, and not the steps that make it.
        table = torch.tensor(table.tolist())
    return table.index_select(0, numbers)


def _gathered(source: Tensor, places: Tensor) -> Tensor:
    shape = [*map(int, places.shape), *map(int, source.shape[1:])]
    return source.index_select(0, places.reshape(-1)).reshape(shape)
