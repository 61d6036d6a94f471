"""CFGMNet's blocks. Equation numbers are the paper's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.base import Span, WidthGroups, inputs_of, outputs_of
from edge.networks.joining_conv import JoiningConv
from edge.networks.layers import ConvNorm, never_fp16, upsample
from edge.networks.mixer import MambaMixer


def _residual_scale() -> nn.Parameter:
    return nn.Parameter(torch.tensor(0.1))


class DoubleConv(nn.Module):
    def __init__(self, first: nn.Module, hidden: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.first = first
        self.second = ConvNorm(hidden, outputs, 3, activation)

    def forward(self, *features: Tensor) -> Tensor:
        return self.second(self.first(*features))

    def hidden_channels(self) -> list[Span]:
        return outputs_of(self.first) + inputs_of(self.second)


class CrossFrequencyMamba(nn.Module):
    """Long-range context from the low frequencies gates the high ones (eq. 4 to 11)."""

    def __init__(
        self,
        width: int,
        inner: int,
        states: int,
        rank: int,
        detail: int,
        fuse: int,
        *,
        is_bounded: bool,
        by_rows: bool = False,
    ) -> None:
        """With `by_rows` each row is a sequence of its own, so a result does not depend on the frame's size."""
        super().__init__()
        self.width, self.by_rows = width, by_rows
        self.norm = nn.LayerNorm(width)
        self.mixer = MambaMixer(width, inner, states, rank, is_bounded=is_bounded)
        self.gate = nn.Conv2d(width, 1, 3, padding=1)
        self.depthwise = ConvNorm(width, width, 3, nn.GELU, groups=width)
        self.pointwise = ConvNorm(width, detail, 1, nn.GELU)
        self.fuse = ConvNorm(width + detail, fuse, 1, nn.GELU)
        self.project = ConvNorm(fuse, width, 1)
        self.alpha, self.beta = _residual_scale(), _residual_scale()

    @never_fp16  # A mixer that is not bounded passes FP16's range.
    def forward(self, features: Tensor) -> Tensor:
        low = F.avg_pool2d(features, 3, 1, 1)
        pixels = low.permute(0, 2, 3, 1)  # (batch, height, width, channels)
        tokens = pixels.flatten(0, 1) if self.by_rows else pixels.flatten(1, 2)
        mixed = self.mixer(self.norm(tokens)).reshape(pixels.shape)
        context = low + self.alpha * mixed.permute(0, 3, 1, 2)
        detail = self.gate(context).sigmoid() * self.pointwise(self.depthwise(features - low))
        return features + self.beta * self.project(self.fuse(torch.cat([context, detail], 1)))

    def stream_channels(self) -> list[Span]:
        readers = (self.mixer.in_proj, self.gate, self.pointwise, self.fuse)
        writers = outputs_of(self.norm, self.mixer.out_proj, self.depthwise, self.project)
        return writers + [span for reader in readers for span in inputs_of(reader)]

    def width_groups(self) -> WidthGroups:
        return self.mixer.width_groups() | {
            "detail": outputs_of(self.pointwise) + inputs_of(self.fuse, self.width),
            "fuse": outputs_of(self.fuse) + inputs_of(self.project),
        }


class ContrastGate(nn.Module):
    """Keeps what stands out from its neighbourhood (eq. 12 to 15)."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.width, self.window = width, window
        self.gate = ConvNorm(2 * width, width, 1, nn.Sigmoid)

    def forward(self, features: Tensor) -> Tensor:
        contrast = F.relu(features - F.avg_pool2d(features, self.window, 1, self.window // 2))
        return features * self.gate(torch.cat([features, contrast], 1))

    def stream_channels(self) -> list[Span]:
        return outputs_of(self.gate) + inputs_of(self.gate) + inputs_of(self.gate, self.width)


class AttentionGate(nn.Module):
    """One weight near 1 for each pixel of the skip (eq. 16 and 17)."""

    def __init__(self, skip: int, deep: int, hidden: int) -> None:
        super().__init__()
        self.from_skip = ConvNorm(skip, hidden, 1)
        self.from_deep = ConvNorm(deep, hidden, 1)
        self.psi = nn.Conv2d(hidden, 1, 1)
        self.gamma = _residual_scale()

    def forward(self, skip: Tensor, deep: Tensor) -> Tensor:
        # A 1x1 projection commutes with upsampling, and costs a quarter before it.
        psi = self.psi(F.relu(self.from_skip(skip) + upsample(self.from_deep(deep)))).sigmoid()
        return psi * (2 * self.gamma) + (1 - self.gamma)


class ChannelAttention(nn.Module):
    """One weight near 1 for each channel, from the channels' means (eq. 19 and 20)."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(width, hidden, 1)
        self.excite = nn.Conv2d(hidden, width, 1)
        self.gamma = _residual_scale()

    def forward(self, means: Tensor) -> Tensor:
        return 1 + self.gamma * self.excite(F.relu(self.squeeze(means))).sigmoid()


class DecoderLevel(nn.Module):
    """Joins a skip with the level below it (eq. 16 to 20). A width of 0 leaves that attention out."""

    def __init__(self, skip: int, deep: int, attention: int, squeeze: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.skip_width, self.deep_width = skip, deep
        self.spatial = AttentionGate(skip, deep, attention) if attention else None
        self.channel = ChannelAttention(skip + deep, squeeze) if squeeze else None
        self.convs = DoubleConv(JoiningConv(skip, deep, hidden), hidden, outputs)

    def forward(self, skip: Tensor, deep: Tensor) -> Tensor:
        if self.spatial is not None:
            skip = skip * self.spatial(skip, deep)
        if self.channel is not None:
            # Bilinear doubling keeps each channel's mean, so `deep` is weighted while it is still small.
            means = torch.cat([F.adaptive_avg_pool2d(skip, 1), F.adaptive_avg_pool2d(deep, 1)], 1)
            skip_weights, deep_weights = self.channel(means).split([self.skip_width, self.deep_width], 1)
            skip, deep = skip * skip_weights, deep * deep_weights
        return self.convs(skip, deep)

    def width_groups(self) -> WidthGroups:
        """Its own widths, and under "skip" and "deep" its share of its two inputs'."""
        groups = {"hidden": self.convs.hidden_channels()}
        for name, offset in (("skip", 0), ("deep", self.skip_width)):
            groups[name] = inputs_of(self.convs, offset)
            if self.channel is not None:
                groups[name] += inputs_of(self.channel.squeeze, offset)
                groups[name] += outputs_of(self.channel.excite, offset=offset)
        if self.channel is not None:
            groups["squeeze"] = outputs_of(self.channel.squeeze) + inputs_of(self.channel.excite)
        if (gate := self.spatial) is not None:
            groups["skip"] += inputs_of(gate.from_skip)
            groups["deep"] += inputs_of(gate.from_deep)
            groups["attention"] = outputs_of(gate.from_skip, gate.from_deep) + inputs_of(gate.psi)
        return groups


class Head(nn.Module):
    """One branch of the decoupled prediction head."""

    def __init__(self, inputs: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.hidden = ConvNorm(inputs, hidden, kernel, nn.ReLU)
        self.logit = sparse_logit_layer(hidden)

    def forward(self, features: Tensor) -> Tensor:
        return self.logit(self.hidden(features))


def sparse_logit_layer(inputs: int) -> nn.Conv2d:
    """Starts out saying "background", which spares the first steps from learning that."""
    layer = nn.Conv2d(inputs, 1, 1)
    layer.bias = nn.Parameter(torch.full((1,), -4.0))
    return layer
