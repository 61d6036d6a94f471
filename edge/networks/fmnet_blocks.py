"""FMNet's PFAE, MFM and FRD. Equation numbers are the paper's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.base import Span, WidthGroups, inputs_of, outputs_of
from edge.networks.layers import ConvNorm, upsample
from edge.networks.spectrum import FrequencyAttention, FrequencyWeighting, Magnitudes

DILATIONS = (3, 5, 7, 9)
ROPE_BASE = 10_000


def _depthwise(width: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)


class PyramidBranch(nn.Module):
    def __init__(self, width: int, heads: int, dilation: int) -> None:
        super().__init__()
        self.local = nn.Sequential(ConvNorm(width, width, 3, nn.ReLU, dilation=dilation), ConvNorm(width, width, 1))
        self.spectrum = FrequencyAttention(width, heads, max(1, width // 16))
        self.merge = ConvNorm(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        local = self.local(features)
        return local + self.merge(self.spectrum(local))


class FrequencyPyramid(nn.Module):
    """PFAE: chained dilations, each with attention in the frequency domain (eq. 1 to 6)."""

    def __init__(self, inputs: int, width: int, heads: int, outputs: int) -> None:
        super().__init__()
        self.reduce = ConvNorm(inputs, width, 1, nn.ReLU)
        self.point = ConvNorm(width, width, 1, nn.ReLU)
        self.branches = nn.ModuleList(PyramidBranch(width, heads, dilation) for dilation in DILATIONS)
        self.pooled = nn.Conv2d(width, width, 1)
        self.merge = ConvNorm((len(DILATIONS) + 2) * width, width, 1)
        self.out = ConvNorm(width, outputs, 3, nn.ReLU)

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.reduce(features)
        scales = [self.point(reduced)]
        for branch in self.branches:
            scales.append(branch(reduced + scales[-1]))
        scales.append(F.relu(self.pooled(F.adaptive_avg_pool2d(reduced, 1))).expand_as(reduced))
        return self.out(self.merge(torch.cat(scales, 1)) + reduced)


class LinearAttention(nn.Module):
    """One scale of the MFM: an ELU+1 kernel, 2-D RoPE and LePE (eq. 10 to 13)."""

    def __init__(self, inputs: int, width: int, heads: int, kernel: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.local = nn.Conv2d(inputs, width, 1), _depthwise(width, kernel)
        self.query_key, self.position = nn.Conv2d(width, 2 * width, 1), _depthwise(width)

    def forward(self, features: Tensor) -> Tensor:
        values = F.silu(self.local(self.project(features)))
        batch, _, height, width = map(int, values.shape)
        by_head, scale = (batch, self.heads, -1, height * width), (height * width) ** -0.5
        query, key = (
            part.reshape(by_head) for part in (F.elu(self.query_key(values)) + 1).split(int(values.shape[1]), 1)
        )
        normalizer = (query * key.mean(-1, keepdim=True)).sum(2, keepdim=True) + 1e-4
        # Both factors carry half of the mean's division, which keeps the sum inside FP16's range.
        memory = (values.reshape(by_head) * scale) @ (rotated(key, height, width) * scale).transpose(2, 3)
        attended = memory @ rotated(query, height, width) / normalizer
        return attended.reshape(values.shape) + self.position(values)


def rotated(tokens: Tensor, height: int, width: int) -> Tensor:
    """RoPE on (batch, heads, channels, positions): half the channel pairs turn with the row, half with the column."""
    quarter, position = int(tokens.shape[2]) // 4, torch.arange(height * width, device=tokens.device)
    rates = ROPE_BASE ** (-torch.arange(quarter, device=tokens.device)[:, None] / quarter)
    angle = torch.cat([rates * (position // width), rates * (position % width)])
    real, imaginary = tokens.split(2 * quarter, 2)
    return torch.cat([real * angle.cos() - imaginary * angle.sin(), real * angle.sin() + imaginary * angle.cos()], 2)


class ChannelNorm(nn.LayerNorm):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class FrequencyMamba(nn.Module):
    """MFM: Mamba-like linear attention at two scales, assisted by frequency weighting (eq. 13 to 17)."""

    def __init__(self, width: int, attention: int, heads: int, hidden: int, squeeze: int) -> None:
        super().__init__()
        self.position1, self.norm1 = _depthwise(width), ChannelNorm(width)
        self.scales = nn.ModuleList(LinearAttention(width, attention // 2, heads // 2, kernel) for kernel in (3, 5))
        self.gate, self.project = nn.Conv2d(width, attention, 1), nn.Conv2d(attention, width, 1)
        self.position2, self.norm2 = _depthwise(width), ChannelNorm(width)
        self.mlp = nn.Sequential(nn.Conv2d(width, hidden, 1), nn.GELU(), nn.Conv2d(hidden, width, 1))
        self.spectrum1, self.spectrum2 = FrequencyWeighting(width, squeeze), FrequencyWeighting(width, squeeze)

    def forward(self, features: Tensor) -> Tensor:
        normed = self.norm1(features + self.position1(features))
        attended = torch.cat([scale(normed) for scale in self.scales], 1) * F.silu(self.gate(normed))
        mixed = self.project(attended) + self.spectrum1(features) + features
        mixed = mixed + self.position2(mixed)
        return mixed + self.mlp(self.norm2(mixed)) + self.spectrum2(mixed)

    def width_groups(self) -> WidthGroups:
        stream = outputs_of(self.position1, self.norm1, self.project, self.position2, self.norm2, self.mlp[2])
        stream += [span for reader in (*self.scales, self.gate, self.mlp) for span in inputs_of(reader)]
        stream += self.spectrum1.stream_channels() + self.spectrum2.stream_channels()
        return {"out": stream, "hidden": outputs_of(self.mlp[0]) + inputs_of(self.mlp[2])}


class ReverseDecoder(nn.Module):
    """FRD: refines the coarser levels' logits, looking where they saw no object (eq. 18 to 21)."""

    def __init__(self, width: int, hidden: int, earlier: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.spectrum = Magnitudes()
        # Repeating a logit across channels before a convolution would only repeat its weights.
        self.guided = nn.Sequential(ConvNorm(width + earlier, hidden, 3, nn.ReLU), ConvNorm(hidden, hidden, 3, nn.ReLU))
        self.reversed = ConvNorm(width, hidden, 3, nn.ReLU)
        self.merge = ConvNorm(2 * hidden, width, 3, nn.ReLU)

    def forward(self, features: Tensor, earlier: Tensor) -> Tensor:
        """`earlier` holds one logit map for each coarser level, at this level's size."""
        reverse = (2 - earlier.sigmoid() - self.spectrum(earlier).sigmoid()).sum(1, keepdim=True)
        paths = self.guided(torch.cat([features, earlier], 1)), self.reversed(reverse * features)
        return features + self.merge(torch.cat(paths, 1))

    def stream_channels(self) -> list[Span]:
        return inputs_of(self.guided) + inputs_of(self.reversed) + outputs_of(self.merge)

    def hidden_channels(self) -> list[Span]:
        readers = inputs_of(self.guided[1]) + inputs_of(self.merge) + inputs_of(self.merge, self.hidden)
        return outputs_of(self.guided, self.reversed) + readers


class DecoderLevel(nn.Module):
    """Joins a stage with the level above, and predicts one logit map. Either module may be switched off."""

    def __init__(
        self, stage: int, width: int, decoder: int, mfm: FrequencyMamba | None, frd: ReverseDecoder | None
    ) -> None:
        super().__init__()
        self.stage_width = stage
        self.join, self.mfm = ConvNorm(stage + decoder, width, 1, nn.ReLU), mfm
        self.reduce, self.frd = ConvNorm(width, decoder, 1, nn.ReLU), frd
        self.logit = nn.Conv2d(decoder, 1, 3, padding=1)

    def forward(self, stage: Tensor, above: Tensor, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features for the next level, and this level's logits."""
        size = int(stage.shape[2])
        above, *earlier = (
            upsample(x, size // int(x.shape[2])) if int(x.shape[2]) < size else x for x in (above, *earlier)
        )
        features = self.join(torch.cat([stage, above], 1))
        features = self.reduce(features if self.mfm is None else self.mfm(features))
        coarser = torch.cat(earlier, 1)
        refined = features if self.frd is None else self.frd(features, coarser)
        return features, self.logit(refined) + coarser.sum(1, keepdim=True)

    def width_groups(self) -> WidthGroups:
        """Its own widths, and under "stage" and "decoder" its share of those."""
        groups = self.mfm.width_groups() if self.mfm is not None else {"out": []}
        groups["out"] += outputs_of(self.join) + inputs_of(self.reduce)
        groups["stage"] = inputs_of(self.join)
        groups["decoder"] = inputs_of(self.join, self.stage_width) + outputs_of(self.reduce) + inputs_of(self.logit)
        if self.frd is not None:
            groups["decoder"] += self.frd.stream_channels()
            groups["reverse"] = self.frd.hidden_channels()
        return groups
