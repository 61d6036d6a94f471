"""FMNet: frequency-assisted, Mamba-like linear attention, for camouflaged objects."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from edge.networks.base import VOID, Network, WidthGroups, check_width_names, inputs_of, outputs_of
from edge.networks.fmnet_backbone import Backbone
from edge.networks.fmnet_blocks import DecoderLevel, FrequencyMamba, FrequencyPyramid, ReverseDecoder
from edge.networks.layers import ConvNorm, upsample
from edge.settings import Settings

LEVELS = (4, 3, 2, 1)  # level 1 is at a quarter of the frame's size, and level 4 at a 32nd
WIDTH_NAMES = {
    *("stem_hidden", "pyramid_inner", "decoder_out"),
    *(f"stage{level}_{part}" for level in LEVELS for part in ("out", "hidden")),
    *(f"stage{level}_{part}" for level in (3, 4) for part in ("inner", "states", "rank", "attention")),
    *(f"level{level}_{part}" for level in LEVELS for part in ("out", "attention", "hidden", "squeeze", "reverse")),
}
EDGE_WINDOW, EDGE_WEIGHT = 31, 5


class FMNetSpec(Settings):
    kind: Literal["fmnet"] = "fmnet"
    widths: dict[str, PositiveInt]
    depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    backbone_heads: tuple[PositiveInt, PositiveInt]  # of stages 3 and 4
    windows: tuple[PositiveInt, PositiveInt]
    decoder_heads: PositiveInt
    # The switches of the paper's Table II.
    pfae: bool = True
    mfm: bool = True
    frd: bool = True

    @model_validator(mode="after")
    def _fits_together(self) -> "FMNetSpec":
        check_width_names(self.widths, WIDTH_NAMES)
        multiples = {f"level{level}_attention": 4 * self.decoder_heads for level in LEVELS}  # RoPE turns fours
        multiples |= {
            f"stage{level}_attention": heads for level, heads in zip((3, 4), self.backbone_heads, strict=True)
        }
        for name, multiple in (multiples | {"pyramid_inner": self.decoder_heads}).items():
            if self.widths[name] % multiple:
                raise ValueError(f"width {name} must be a multiple of {multiple}")
        if self.decoder_heads % 2:
            raise ValueError("decoder_heads must be even, since two scales share them")
        return self

    def build(self, channels: int) -> "FMNet":
        return FMNet(self, channels)

    def shrink_rate(self, name: str) -> float:
        return 1.0


class FMNet(Network):
    float_layers, fp32_layers = ("/mixer/", "/channel/"), ("/scan/", "/spectrum")
    size_multiple = 32

    def __init__(self, spec: FMNetSpec, channels: int) -> None:
        super().__init__()
        widths, heads = spec.widths, spec.decoder_heads
        decoder, deepest = widths["decoder_out"], widths["stage4_out"]
        self.backbone = Backbone(channels, widths, spec.depths, spec.backbone_heads, spec.windows)
        self.pyramid = (
            FrequencyPyramid(deepest, widths["pyramid_inner"], heads, decoder)
            if spec.pfae
            else ConvNorm(deepest, decoder, 1, nn.ReLU)
        )
        self.coarse = nn.Conv2d(decoder, 1, 1)
        self.decoder = nn.ModuleDict()
        for earlier, level in enumerate(LEVELS, 1):
            width, attention, hidden, squeeze, reverse = (
                widths[f"level{level}_{part}"] for part in ("out", "attention", "hidden", "squeeze", "reverse")
            )
            mfm = FrequencyMamba(width, attention, heads, hidden, squeeze) if spec.mfm else None
            frd = ReverseDecoder(decoder, reverse, earlier) if spec.frd else None
            self.decoder[str(level)] = DecoderLevel(widths[f"stage{level}_out"], width, decoder, mfm, frd)

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Five logit maps, from coarse to fine; the last is the prediction."""
        stages = self.backbone(frames)
        features = self.pyramid(stages[-1])
        logits = [self.coarse(features)]
        for level, block in self.decoder.items():
            features, refined = block(stages[int(level) - 1], features, logits)
            logits.append(refined)
        return logits

    def probability(self, logits: list[Tensor]) -> Tensor:
        return upsample(logits[-1].float(), 4).sigmoid()

    def loss(self, logits: list[Tensor], truth: Tensor, has_history: Tensor | bool = False) -> Tensor:
        """Cross-entropy and IoU, both weighted towards edges, with each coarser level counting half (eq. 22)."""
        is_counted, truth = truth != VOID, truth.clamp(min=0)
        across = F.avg_pool2d(truth, (1, EDGE_WINDOW), 1, (0, EDGE_WINDOW // 2))
        weight = 1 + EDGE_WEIGHT * (F.avg_pool2d(across, (EDGE_WINDOW, 1), 1, (EDGE_WINDOW // 2, 0)) - truth).abs()
        weight = weight * is_counted + 1e-9

        def total(values: Tensor) -> Tensor:
            return (values * weight).sum((2, 3))

        losses = []
        for depth, level in enumerate(reversed(logits)):
            level = upsample(level.float(), truth.shape[2] // level.shape[2])
            entropy = total(F.binary_cross_entropy_with_logits(level, truth, reduction="none")) / weight.sum((2, 3))
            overlap, both = total(level.sigmoid() * truth), total(level.sigmoid() + truth)
            losses.append((entropy + 1 - (overlap + 1) / (both - overlap + 1)).mean() / 2**depth)
        return torch.stack(losses).sum()

    def width_groups(self) -> WidthGroups:
        """Attention widths are left out: they are tied to the number of heads."""
        groups = self.backbone.width_groups()
        groups["stage4_out"] += inputs_of(self.pyramid)
        last = self.pyramid.out if isinstance(self.pyramid, FrequencyPyramid) else self.pyramid
        groups["decoder_out"] = outputs_of(last) + inputs_of(self.coarse)
        for level, block in self.decoder.items():
            assert isinstance(block, DecoderLevel)
            parts = block.width_groups()
            groups[f"stage{level}_out"] += parts.pop("stage")
            groups["decoder_out"] += parts.pop("decoder")
            groups |= {f"level{level}_{part}": spans for part, spans in parts.items()}
        return groups
