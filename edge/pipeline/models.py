"""What a build needs from a model, whether it is one of our checkpoints or a user's ONNX file."""

from abc import ABC, abstractmethod
from pathlib import Path

import onnx_ir as ir

from edge.bundle.manifest import ModelFacts
from edge.data.preprocess import Preprocessing
from edge.graph.export import export
from edge.metrics.task import TaskName
from edge.networks.cost import multiply_adds
from edge.pipeline.cache import code_digest, remembered
from edge.runtime.backend import Backend
from edge.training.checkpoint import Checkpoint
from edge.training.torch_backend import TorchBackend


class Model(ABC):
    name: str
    digest: str
    task: TaskName
    threshold: float
    preprocessing: Preprocessing
    size_multiple: int | None  # of the input's sides; None if the model takes one size only
    trained_on: frozenset[str] = frozenset()

    @abstractmethod
    def graph(self) -> ir.Model:
        """FP32, static at the preprocessing's size, from normalized frames to probabilities and any screen."""

    @abstractmethod
    def backend(self) -> Backend:
        """The model in FP32, as its author runs it."""

    @abstractmethod
    def facts(self) -> ModelFacts: ...


class CheckpointModel(Model):
    def __init__(self, name: str | Path) -> None:
        self.checkpoint = checkpoint = Checkpoint.load(name)
        self.name, self.digest = Path(name).name, checkpoint.digest()
        self.task, self.threshold = checkpoint.recipe.task, checkpoint.recipe.threshold
        self.preprocessing, self.size_multiple = checkpoint.recipe.preprocessing, checkpoint.network.size_multiple
        self.trained_on = frozenset(checkpoint.provenance.trained_on)

    def graph(self) -> ir.Model:
        return export(self.checkpoint.network, self.preprocessing.shape, self.checkpoint.network.has_screen)

    def backend(self) -> Backend:
        return TorchBackend(self.checkpoint.network, self.preprocessing.shape)

    def facts(self) -> ModelFacts:
        spec, shape = self.checkpoint.recipe.network, self.preprocessing.shape
        inputs = spec.model_dump(), shape, code_digest("networks/*.py")
        return ModelFacts(
            name=self.name,
            parameters=sum(parameter.numel() for parameter in self.checkpoint.network.parameters()),
            multiply_adds=remembered("costs", inputs, lambda: multiply_adds(spec, shape)),
        )
