"""What the trainer, the pruner and the exporter need from any network."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn


class Span(NamedTuple):
    """Where a width group's channels lie: from `offset` along `axis` of `tensor`."""

    tensor: Tensor
    axis: int
    offset: int = 0


WidthGroups = dict[str, list[Span]]
VOID = -1


class Network(nn.Module, ABC):
    """Maps normalized frames (batch, channels, height, width) to logit maps."""

    size_multiple: int  # of the input's height and width
    float_layers: tuple[str, ...] = ()  # Layers whose exported names hold one of these stay out of INT8.
    fp32_layers: tuple[str, ...] = ("/scan/",)  # These stay out of FP16 too.

    def training_logits(self, frames: Tensor, truth: Tensor) -> list[Tensor]:
        """This is `forward`, unless the network uses the truth to choose where it learns."""
        return self(frames)

    @abstractmethod
    def probability(self, logits: list[Tensor]) -> Tensor:
        """The prediction (batch, 1, height, width), from what `forward` returned."""

    @abstractmethod
    def loss(self, logits: list[Tensor], truth: Tensor, has_history: Tensor | bool = False) -> Tensor:
        """The training loss against a mask of 1 on targets, 0 elsewhere and VOID where neither counts.

        `has_history` tells for each frame whether it is from a video, where a network may weigh its mistakes otherwise.
        """

    @abstractmethod
    def width_groups(self) -> WidthGroups:
        """For each prunable entry of the spec's `widths`, every place that its channels occupy."""


def without_void(logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Void pixels become background that is predicted perfectly, so they add to no loss."""
    return logits.float().masked_fill(truth == VOID, -30), truth.clamp(min=0)


def outputs_of(*layers: nn.Module, offset: int = 0) -> list[Span]:
    """The output channels of convolutions, linear layers and norms."""
    tensors = [t for layer in layers for t in layer.state_dict(keep_vars=True).values()]
    return [Span(tensor, 0, offset) for tensor in tensors if tensor.ndim]


def inputs_of(layer: nn.Module, offset: int = 0) -> list[Span]:
    """The input channels of a convolution or linear layer, or of a sequence that starts with one."""
    return [Span(next(layer.parameters()), 1, offset)]


def check_width_names(widths: dict[str, int], expected: set[str]) -> None:
    if odd := expected ^ widths.keys():
        raise ValueError(f"missing or unknown widths: {', '.join(sorted(odd))}")
