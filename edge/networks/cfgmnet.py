"""CFGMNet: a U-Net with cross-frequency gated Mamba blocks, for infrared small targets."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, model_validator
from torch import Tensor, nn

from edge.networks.base import Network, Span, WidthGroups, check_width_names, inputs_of, outputs_of
from edge.networks.cfgmnet_blocks import (
    ContrastGate,
    CrossFrequencyMamba,
    DecoderLevel,
    DoubleConv,
    Head,
    sparse_logit_layer,
)
from edge.networks.cfgmnet_loss import CFGMNetLoss
from edge.networks.layers import ConvNorm, upsample
from edge.settings import Settings

# Level 1 is at full resolution, and each further one at half of the last.
ENCODER_LEVELS, DECODER_LEVELS, SUPERVISED_LEVELS = (1, 2, 3, 4, 5), (4, 3, 2, 1), (2, 3, 4)
MAMBA_PARTS = ("inner", "states", "rank", "detail", "fuse")
DECODER_PARTS = ("attention", "squeeze", "hidden", "out")
WIDTH_NAMES = {
    *(f"encoder{level}_{part}" for level in ENCODER_LEVELS for part in ("hidden", "out")),
    *(f"mamba{level}_{part}" for level in (4, 5) for part in MAMBA_PARTS),
    *(f"decoder{level}_{part}" for level in DECODER_LEVELS for part in DECODER_PARTS),
    "head1_mask",
    "head1_presence",
}


class CFGMNetSpec(Settings):
    kind: Literal["cfgmnet"] = "cfgmnet"
    widths: dict[str, NonNegativeInt]
    # The switches of the paper's Table 6, and the window of its Table 8.
    bottleneck_mamba: bool = True
    stage4_mamba: bool = True
    contrast_gate: bool = True
    attention_gate: bool = True
    channel_attention: bool = True
    decoupled_head: bool = True
    contrast_window: Literal[3, 5, 7] = 5
    bounded_mixers: bool = False  # Checkpoints of format 1 have no such key, and no such norm.
    loss: CFGMNetLoss = CFGMNetLoss()

    @model_validator(mode="after")
    def _has_every_width(self) -> "CFGMNetSpec":
        check_width_names(self.widths, WIDTH_NAMES)
        for name, width in self.widths.items():
            if width == 0 and not name.endswith(("attention", "squeeze")):
                raise ValueError(f"width {name} must be at least 1")
        return self

    def build(self, channels: int) -> "CFGMNet":
        return CFGMNet(self, channels)

    def shrink_rate(self, name: str) -> float:
        """How fast pruning narrows a width, from 0 to 1. Small targets live in the shallow levels."""
        return {"1": 0.6, "2": 0.8}.get(name.split("_")[0][-1], 1.0)


class CFGMNet(Network):
    size_multiple = 16
    float_layers = (
        *("/mixer/", "/channel/"),
        # These read a mixer's output, whose rare peaks would leave no quantization steps for the rest.
        *("mamba.4/gate/", "mamba.4/fuse/", "mamba.5/gate/", "mamba.5/fuse/"),
        # These write and read stage 4's features. Rounding their faint background shrinks targets.
        *("mamba.4/project/", "contrast/gate/", "encoder.5/first/"),
        *("decoder.4/spatial/from_skip/", "decoder.4/convs/first/Conv_1"),
    )

    def __init__(self, spec: CFGMNetSpec, channels: int) -> None:
        super().__init__()
        self.spec, widths = spec, spec.widths
        self.encoder, self.mamba, self.decoder = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        width = channels
        for level in ENCODER_LEVELS:
            hidden, outputs = widths[f"encoder{level}_hidden"], widths[f"encoder{level}_out"]
            self.encoder[str(level)] = DoubleConv(ConvNorm(width, hidden, 3, nn.ReLU), hidden, outputs)
            width = outputs
            if {4: spec.stage4_mamba, 5: spec.bottleneck_mamba}.get(level):
                parts = (widths[f"mamba{level}_{part}"] for part in MAMBA_PARTS)
                self.mamba[str(level)] = CrossFrequencyMamba(width, *parts, is_bounded=spec.bounded_mixers)
        self.contrast = ContrastGate(widths["encoder4_out"], spec.contrast_window) if spec.contrast_gate else None
        for level in DECODER_LEVELS:
            attention, squeeze, hidden, outputs = (widths[f"decoder{level}_{part}"] for part in DECODER_PARTS)
            self.decoder[str(level)] = DecoderLevel(
                widths[f"encoder{level}_out"],
                width,
                attention if spec.attention_gate else 0,
                squeeze if spec.channel_attention else 0,
                hidden,
                outputs,
            )
            width = outputs
        self.heads = nn.ModuleDict({"mask": Head(width, widths["head1_mask"], 3)})
        if spec.decoupled_head:
            self.heads["presence"] = Head(width, widths["head1_presence"], 5)
        self.auxiliary = nn.ModuleDict(
            {str(level): sparse_logit_layer(widths[f"decoder{level}_out"]) for level in SUPERVISED_LEVELS}
        )

    def forward(self, frames: Tensor) -> list[Tensor]:
        """The heads' logits, followed in training by the auxiliary ones."""
        skips, features = {}, frames
        for level, stage in self.encoder.items():
            features = stage(features if level == "1" else F.max_pool2d(features, 2))
            if level in self.mamba:
                features = self.mamba[level](features)
            if level == "4" and self.contrast is not None:
                features = self.contrast(features)
            skips[level] = features
        auxiliary: list[Tensor] = []
        for level, stage in self.decoder.items():
            features = stage(skips[level], features)
            if self.training and level in self.auxiliary:
                auxiliary.insert(0, upsample(self.auxiliary[level](features), 2 ** (int(level) - 1)))
        return [head(features) for head in self.heads.values()] + auxiliary

    def probability(self, logits: list[Tensor]) -> Tensor:
        if not self.spec.decoupled_head:
            return logits[0].float().sigmoid()
        # One sigmoid over both, or OpenVINO fuses each into its one-channel convolution and wastes the other lanes.
        mask, presence = torch.cat(logits[:2], 2).float().sigmoid().split(int(logits[0].shape[2]), 2)
        return mask * presence  # eq. 3

    def loss(self, logits: list[Tensor], truth: Tensor, has_history: Tensor | bool = False) -> Tensor:
        return self.spec.loss(logits[: len(self.heads)], logits[len(self.heads) :], truth)

    def width_groups(self) -> WidthGroups:
        groups: WidthGroups = {}
        stream: list[Span] = []  # the group that the next block reads
        for level, stage in self.encoder.items():
            assert isinstance(stage, DoubleConv)
            stream += inputs_of(stage)
            groups[f"encoder{level}_hidden"] = stage.hidden_channels()
            stream = groups[f"encoder{level}_out"] = outputs_of(stage.second)
        for level, block in self.mamba.items():
            assert isinstance(block, CrossFrequencyMamba)
            groups[f"encoder{level}_out"] += block.stream_channels()
            groups |= {f"mamba{level}_{part}": spans for part, spans in block.width_groups().items()}
        if self.contrast is not None:
            groups["encoder4_out"] += self.contrast.stream_channels()
        for level, stage in self.decoder.items():
            assert isinstance(stage, DecoderLevel)
            parts = stage.width_groups()
            stream += parts.pop("deep")
            groups[f"encoder{level}_out"] += parts.pop("skip")
            stream = parts["out"] = outputs_of(stage.convs.second)
            if level in self.auxiliary:
                stream += inputs_of(self.auxiliary[level])
            groups |= {f"decoder{level}_{part}": spans for part, spans in parts.items()}
        for name, head in self.heads.items():
            assert isinstance(head, Head)
            stream += inputs_of(head)
            groups[f"head1_{name}"] = outputs_of(head.hidden) + inputs_of(head.logit)
        return groups
