"""One .safetensors file holding a network's weights, its recipe and where it came from."""

import argparse
import hashlib
import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from edge import catalog
from edge.errors import EdgeError
from edge.files import content_key, write_whole
from edge.networks.base import Network
from edge.settings import Settings, validate
from edge.training.recipe import Recipe

FORMAT_VERSION = 9
SMALLEST_WEIGHT = 1e-15
SUFFIX = ".safetensors"
STATE_DICT_SUFFIXES = (".pt", ".pth")


class Run(Settings):
    """One spell of training in a checkpoint's history."""

    data: tuple[str, ...]
    frames: int
    steps: int
    crops: int
    minutes: float
    device: str
    distilled: bool
    tune: dict[str, float | None]


class Provenance(Settings):
    runs: tuple[Run, ...] = ()
    trained_on: tuple[str, ...] = ()  # These are `training_keys`. A gate never counts these frames.


@dataclass
class Checkpoint:
    recipe: Recipe
    network: Network
    provenance: Provenance

    @classmethod
    def untrained(cls, recipe: Recipe) -> "Checkpoint":
        torch.manual_seed(recipe.training.seed)
        return cls(recipe, recipe.network.build(recipe.preprocessing.shape[0]), Provenance())

    @classmethod
    def load(cls, name: str | Path) -> "Checkpoint":
        path = catalog.find("models", name, SUFFIX)
        weights, metadata = _read_safetensors(path)
        if "edge" not in metadata:
            raise EdgeError(f"{path} holds weights but no recipe. Run `edge train --model NAME --from {path}`.")
        header = json.loads(metadata["edge"])
        if header["format"] > FORMAT_VERSION:
            raise EdgeError(f"{path} was written by a newer release of edge. Upgrade edge.")
        checkpoint = cls.untrained(validate(Recipe, header["recipe"], path))
        checkpoint.provenance = validate(Provenance, header["provenance"], path)
        load_weights(checkpoint.network, weights, path)
        flush_subnormals(checkpoint.network.eval())
        return checkpoint

    def save(self, path: Path, half: bool = False) -> None:
        """`half` stores the convolutions' and linear layers' weights as FP16."""
        weights = {
            name: (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().contiguous()
            for name, tensor in self.network.state_dict().items()
        }
        header = {
            "format": FORMAT_VERSION,
            "recipe": self.recipe.model_dump(),
            "provenance": self.provenance.model_dump(),
        }
        write_whole(path, safetensors.torch.save(weights, {"edge": json.dumps(header)}))

    def digest(self) -> str:
        """Equal for checkpoints that compute the same thing."""
        weights = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy().tobytes())
        return content_key(weights.hexdigest(), self.recipe.network.model_dump())


@torch.no_grad()
def flush_subnormals(network: torch.nn.Module) -> None:
    """A dead channel's numbers decay towards 0, and a processor is many times slower on the smallest floats."""
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            tensor.masked_fill_(tensor.abs() < SMALLEST_WEIGHT, 0)


def is_bare_weights(name: str) -> bool:
    """Whether `name` is a state dict, which needs a recipe, rather than a checkpoint."""
    path = catalog.find("models", name, SUFFIX)
    return path.suffix in STATE_DICT_SUFFIXES or "edge" not in _read_safetensors(path)[1]


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """From a safetensors or PyTorch file. Nothing but tensors is unpickled."""
    if path.suffix == SUFFIX:
        return _read_safetensors(path)[0]
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm's checkpoints carry their options
            content = torch.load(path, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in content.get("state_dict", content).items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError):
        raise EdgeError(f"{path} is not a plain state dict. Save it with torch.save(model.state_dict()).") from None


def _read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise EdgeError(f"{path} is truncated or not a .safetensors checkpoint. Copy or train it again.") from None


def load_weights(module: torch.nn.Module, weights: dict[str, torch.Tensor], path: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        fault = str(error).splitlines()[1].strip()[:200]
        raise EdgeError(f"{path} does not fit the network. {fault} Use the recipe it was trained with.") from None
