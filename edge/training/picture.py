"""A labelled crop, in the form in which training changes it."""

from dataclasses import dataclass

import numpy as np

from edge.data.history import as_plane
from edge.data.preprocess import Preprocessing
from edge.data.stretch import fitted_stretch

DIFFERENCE_STEP, KNOWN_STEP = 0.25, 0.01  # History is stored as whole numbers of these.


@dataclass
class Picture:
    levels: np.ndarray  # float32
    labels: np.ndarray  # int8
    difference: np.ndarray | None = None  # This is in grey levels, and None if the picture has no history.
    known: np.ndarray | None = None

    @classmethod
    def unpacked(cls, levels: np.ndarray, labels: np.ndarray, history: np.ndarray | None) -> "Picture":
        picture = cls(levels.astype(np.float32), labels)
        if history is not None:
            picture.difference = history[..., 0] * np.float32(DIFFERENCE_STEP)
            picture.known = history[..., 1] * np.float32(KNOWN_STEP)
        return picture

    def part(self, region: tuple[slice, slice]) -> "Picture":
        picture = Picture(self.levels[region], self.labels[region])
        if self.difference is not None and self.known is not None:
            picture.difference, picture.known = self.difference[region], self.known[region]
        return picture

    def stretch(self, most: float) -> None:
        """It does what run time would do if this were a whole frame."""
        stretch = fitted_stretch(self.levels, most)
        self.levels = stretch.applied(self.levels)
        if self.difference is not None:
            self.difference *= stretch.gain

    def planes(self, preprocessing: Preprocessing) -> np.ndarray:
        planes = np.zeros((preprocessing.shape[0], *self.labels.shape), np.float32)
        preprocessing.normalize(self.levels, planes[: preprocessing.channels])
        if self.difference is not None:
            as_plane(self.difference, planes[1])
            planes[2] = self.known
        return planes
