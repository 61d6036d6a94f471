"""What the commands need from a model, whether it is one of our checkpoints or a user's ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from edge.bundle.manifest import ModelFacts
from edge.data.preprocess import Preprocessing
from edge.metrics.task import TaskName
from edge.runtime.backend import Backend
from edge.runtime.predictor import Predictor

if TYPE_CHECKING:
    import onnx_ir as ir


class Mode(NamedTuple):
    """One way of running a model that has not been built."""

    name: str
    backend: Backend
    runtime: str
    device: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    name: str
    digest: str
    task: TaskName
    threshold: float
    preprocessing: Preprocessing
    size_multiple: int | None  # The input's sides are multiples of this. It is None if the model takes one size only.
    trained_on: frozenset[str] = frozenset()
    float_layers: tuple[str, ...] = ()  # Layers whose names hold one of these stay out of INT8.
    fp32_layers: tuple[str, ...] = ()  # These stay out of FP16 too.

    @abstractmethod
    def graph(self) -> "ir.Model":
        """Returns an FP32 graph from network inputs to probabilities, static at the preprocessing's size."""

    @abstractmethod
    def backend(self) -> Backend:
        """Runs the model in FP32, as its author does."""

    @abstractmethod
    def modes(self) -> Iterator[Mode]:
        """Yields what `edge bench` times."""

    @abstractmethod
    def facts(self) -> ModelFacts: ...

    def predictor(self) -> Predictor:
        return Predictor(self.backend(), self.preprocessing, self.threshold)
