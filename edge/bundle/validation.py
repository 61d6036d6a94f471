"""The frames that a bundle carries, with their truth and FP32's predictions, so a device can gate alone."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge.bundle.folder import Bundle
from edge.bundle.manifest import Role, ValidationFrame
from edge.data.images import encode
from edge.progress import tracked

TIMING_FRAMES = 8


@dataclass(frozen=True)
class Case:
    name: str
    frame: np.ndarray
    truth: np.ndarray | None
    baselines: dict[str, np.ndarray]  # the probabilities of "reference" and, if there is one, "pruned"

    def save(self, path: Path) -> None:
        # Lossless image formats pack and unpack several times faster than zip's own compression.
        arrays = {"frame": self.frame, **self.baselines}
        if self.truth is not None:
            arrays["truth"] = self.truth.view(np.uint8)
        path.parent.mkdir(exist_ok=True)
        np.savez(path, **{name: pack(array) for name, array in arrays.items()})  # type: ignore[arg-type]

    @classmethod
    def load(cls, name: str, path: Path) -> "Case":
        with np.load(path) as stored:
            arrays = {key: unpack(stored[key]) for key in stored.files}
        frame, truth = arrays.pop("frame"), arrays.pop("truth", None)
        return cls(name, frame, None if truth is None else truth.view(bool), arrays)


@dataclass(frozen=True)
class Validation:
    folder: Path
    frames: Sequence[ValidationFrame]

    def cases(self, role: Role, title: str) -> Iterator[Case]:
        for frame in tracked([frame for frame in self.frames if frame.role == role], title):
            yield Case.load(frame.name, self.folder / frame.file)


def timing_frames(bundle: Bundle) -> list[np.ndarray]:
    """Real frames at the sensor's size or, if the data has many sizes, at the engine's."""
    manifest = bundle.manifest
    cases = Validation(bundle.folder, manifest.validation).cases("tune", "Reading frames")
    frames = [case.frame for case in itertools.islice(cases, TIMING_FRAMES)]
    if manifest.data.frame_size or manifest.preprocessing.fit == "resize":
        return frames
    return [_fitted(frame, *manifest.input_shape[2:]) for frame in frames]


def _fitted(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    corner = frame[:height, :width]
    return cv2.copyMakeBorder(corner, 0, height - corner.shape[0], 0, width - corner.shape[1], cv2.BORDER_REFLECT_101)


def pack(array: np.ndarray) -> np.ndarray:
    """The bytes of a PNG, or for floats of a TIFF."""
    if array.dtype != np.float32:
        return np.frombuffer(encode(array), np.uint8)
    return cv2.imencode(".tiff", array, [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_PACKBITS])[1]


def unpack(packed: np.ndarray) -> np.ndarray:
    array = cv2.imdecode(packed, cv2.IMREAD_UNCHANGED)
    assert array is not None
    return array
