"""Reads masks in the codings that labelling tools write, and refuses those that could mean two things."""

from pathlib import Path

import numpy as np

from edge.data import images
from edge.data.labels import Truth


def read_mask(path: Path, shape: tuple[int, ...]) -> Truth:
    """Returns the targets, and any void pixels, at the size of the frame that they belong to."""
    return Truth(mask=images.read_mask(path, shape))
