"""PyTorch as one more backend, for references, tune scores and benchmarks."""

import copy

import numpy as np
import torch

from edge.data.preprocess import Preprocessing
from edge.networks.base import Network
from edge.runtime.backend import Backend
from edge.runtime.predictor import Predictor
from edge.training.allocator import keep_freed_memory


def best_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def has_bfloat16() -> bool:
    """Whether the best device computes it natively. Where it is emulated, it is far slower than FP32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"


class TorchBackend(Backend):
    """Runs a copy of `network`. On CUDA, `graph` replays one captured launch, and `half` computes in FP16."""

    def __init__(self, network: Network, shape: tuple[int, int, int], graph: bool = True, half: bool = False) -> None:
        keep_freed_memory()
        self.device, self._half = best_device(), half
        self._network = copy.deepcopy(network).to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._host = torch.zeros(1, *shape, pin_memory=self.device.type == "cuda")
        self._frame = self._host.to(self.device)
        self.input = self._host.numpy()
        self._graph = None
        if graph and self.device.type == "cuda":
            self._forward()  # libraries set themselves up in a first run, which cannot be captured
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._output = self._forward()

    def infer(self) -> np.ndarray:
        self._frame.copy_(self._host, non_blocking=True)
        if self._graph is None:
            return self._forward().cpu().numpy()
        self._graph.replay()
        return self._output.cpu().numpy()

    def gpu_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None

    @torch.no_grad()
    def _forward(self) -> torch.Tensor:
        with (
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),  # FP32 means FP32
            torch.autocast(self.device.type, torch.float16, enabled=self._half, cache_enabled=False),
        ):
            return self._network.probability(self._network(self._frame))


def torch_predictor(network: Network, preprocessing: Preprocessing, threshold: float) -> Predictor:
    return Predictor(TorchBackend(network, preprocessing.shape), preprocessing, threshold)
