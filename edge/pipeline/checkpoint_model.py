"""One of our own checkpoints, as a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from edge.bundle.manifest import ModelFacts
from edge.networks.cost import multiply_adds
from edge.pipeline.cache import cached_json
from edge.pipeline.models import Mode, Model
from edge.runtime.backend import Backend
from edge.training.checkpoint import Checkpoint
from edge.training.torch_backend import TorchBackend, device_name

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckpointModel(Model):
    checkpoint: Checkpoint

    @classmethod
    def of(cls, checkpoint: Checkpoint, name: str | Path) -> "CheckpointModel":
        recipe, network = checkpoint.recipe, checkpoint.network
        return cls(
            checkpoint=checkpoint,
            name=Path(name).name,
            digest=checkpoint.digest(),
            task=recipe.task,
            threshold=recipe.threshold,
            preprocessing=recipe.preprocessing,
            size_multiple=network.size_multiple,
            trained_on=frozenset(checkpoint.provenance.trained_on),
            float_layers=network.float_layers,
            fp32_layers=network.fp32_layers,
        )

    def graph(self) -> "ir.Model":
        from edge.graph.export import export  # Scoring and timing a checkpoint need no ONNX library.

        return export(self.checkpoint.network, self.preprocessing.shape)

    def backend(self) -> Backend:
        return TorchBackend(self.checkpoint.network, self.preprocessing.shape)

    def modes(self) -> Iterator[Mode]:
        network, shape, runtime = self.checkpoint.network, self.preprocessing.shape, f"PyTorch {torch.__version__}"
        eager = TorchBackend(network, shape, graph=False)
        yield Mode("FP32, eager", eager, runtime, device_name(eager.device))
        if torch.cuda.is_available():
            yield Mode("FP16, CUDA graph", TorchBackend(network, shape, half=True), runtime, device_name(eager.device))

    def facts(self) -> ModelFacts:
        spec, shape = self.checkpoint.recipe.network, self.preprocessing.shape
        return ModelFacts(
            name=self.name,
            digest=self.digest,
            parameters=sum(parameter.numel() for parameter in self.checkpoint.network.parameters()),
            multiply_adds=cached_json("costs", [spec.model_dump(), shape], lambda: multiply_adds(spec, shape)),
        )
