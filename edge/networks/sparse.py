"""CFGMNet made sparse: coarse stages look at the whole frame, and fine ones only where a target is most likely.

    frame -> stem -> 1/4 -> 1/8 -> 1/16 with a CFG-Mamba block -> back to 1/4 -> presence, and a coarse outline
    the cells with the highest presence -> the mask branch, at full resolution -> replaces the outline there

The number of cells is fixed, so the cost is too. A target in any other cell keeps its coarse outline.
"""

from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from edge.networks.base import Network, WidthGroups, check_width_names, inputs_of, outputs_of
from edge.networks.cfgmnet import MAMBA_PARTS
from edge.networks.cfgmnet_blocks import CrossFrequencyMamba, DoubleConv, sparse_logit_layer
from edge.networks.layers import ContrastConv, ConvNorm
from edge.networks.sparse_cells import Cells
from edge.networks.sparse_loss import STRIDE, SparseLoss, widened
from edge.settings import Settings

MASK_LAYERS = 4
PATCH_MARGIN, CONTEXT_MARGIN = MASK_LAYERS + 2, MASK_LAYERS  # Unpadded layers use up this many pixels on each side.
INHERITED_FROM_DENSE_PARENT = ("encoder.3.second.", "encoder.4.second.", "encoder.5.second.", "mamba.5.")
WIDTH_NAMES = {
    *("stem", "encoder3_hidden", "encoder3_out", "encoder4_hidden", "encoder4_out", "encoder5_hidden", "decoder_out"),
    *(f"mamba5_{part}" for part in MAMBA_PARTS),
    *(f"mask{layer}" for layer in range(MASK_LAYERS + 1)),
}


class SparseSpec(Settings):
    kind: Literal["sparse"] = "sparse"
    widths: dict[str, PositiveInt]
    bottleneck_mamba: bool = True
    loss: SparseLoss = SparseLoss()

    @model_validator(mode="after")
    def _has_every_width(self) -> "SparseSpec":
        check_width_names(self.widths, WIDTH_NAMES)
        return self

    def build(self, channels: int) -> "SparseCFGMNet":
        return SparseCFGMNet(self, channels)

    def widths_in_dense_parent(self) -> dict[str, int]:
        """The two coarsest stages share one width here."""
        return self.widths | {"encoder5_out": self.widths["encoder4_out"]}

    def shrink_rate(self, name: str) -> float:
        """How fast pruning narrows a width, from 0 to 1. Small targets live in the fine layers."""
        return 0.7 if name.startswith(("stem", "encoder3", "mask")) else 1.0


class Logits(NamedTuple):
    presence: Tensor  # (batch, 1, height / 4, width / 4)
    outline: Tensor  # (batch, 1, height, width)
    masks: Tensor  # (chosen, 1, 16, 16)
    chosen: Tensor  # These are the numbers of the masks' cells.


class MaskBranch(nn.Module):
    def __init__(self, planes: int, context: int, widths: list[int]) -> None:
        super().__init__()
        self.first = ConvNorm(planes, widths[0], 5, padding=0, kind=ContrastConv)
        self.context = ConvNorm(context, widths[0], 1)
        pairs = pairwise(widths)
        self.layers = nn.Sequential(*(ConvNorm(inputs, outputs, 3, nn.ReLU6, padding=0) for inputs, outputs in pairs))
        self.logit = sparse_logit_layer(widths[-1])

    def forward(self, patches: Tensor, context: Tensor) -> Tensor:
        context = F.interpolate(self.context(context), scale_factor=STRIDE)
        return self.logit(self.layers(F.relu6(self.first(patches) + context)))


class SparseCFGMNet(Network):
    """ReLU6 bounds every activation, so the rare bright target does not stretch an INT8 range."""

    size_multiple = 16
    # In INT8, the Mamba block's small layers shift every logit, and save no time.
    float_layers = ("/mamba.", "mask/logit/")

    def __init__(self, spec: SparseSpec, channels: int) -> None:
        super().__init__()
        self.spec, widths = spec, spec.widths
        fine, coarse = widths["encoder3_out"], widths["encoder4_out"]
        self.stem = ConvNorm(channels, widths["stem"], 6, nn.ReLU6, stride=2, kind=ContrastConv)
        self.encoder = nn.ModuleDict(
            {
                "3": _halving(widths["stem"], 4, widths["encoder3_hidden"], fine),
                "4": _halving(fine, 2, widths["encoder4_hidden"], coarse),
                "5": _halving(coarse, 2, widths["encoder5_hidden"], coarse),
            }
        )
        self.mamba = nn.ModuleDict()
        if spec.bottleneck_mamba:
            parts = (widths[f"mamba5_{part}"] for part in MAMBA_PARTS)
            self.mamba["5"] = CrossFrequencyMamba(coarse, *parts, is_bounded=True, by_rows=True)
        self.decoder = nn.ModuleDict(
            {"4": ConvNorm(coarse, fine, 3, nn.ReLU6), "3": ConvNorm(fine, widths["decoder_out"], 3, nn.ReLU6)}
        )
        self.presence = sparse_logit_layer(widths["decoder_out"])
        self.outline = nn.Conv2d(widths["decoder_out"], STRIDE**2, 1)
        mask_widths = [widths[f"mask{layer}"] for layer in range(MASK_LAYERS + 1)]
        self.mask = MaskBranch(channels, widths["decoder_out"], mask_widths)

    def forward(self, frames: Tensor) -> list[Tensor]:
        features = self._features(frames)
        presence = self.presence(features)
        return self._logits(frames, features, presence, Cells(frames).highest(presence))

    def training_logits(self, frames: Tensor, truth: Tensor) -> list[Tensor]:
        features = self._features(frames)
        presence = self.presence(features)
        return self._logits(frames, features, presence, self.spec.loss.cells_to_teach(presence.detach(), truth))

    def probability(self, logits: list[Tensor]) -> Tensor:
        """The mask gives a target its shape, and presence caps it, so a detection's peak is a score that ranks it."""
        presence, outline, masks, chosen = Logits(*logits)
        shapes = Cells(outline).pasted(outline.float(), masks.float(), chosen)
        caps = F.interpolate(widened(presence.float()), scale_factor=(1, STRIDE))
        # Each row of caps serves a band of rows, which costs less than enlarging it in both directions.
        width = int(shapes.shape[3])
        capped = torch.minimum(shapes.reshape(-1, STRIDE, width), caps.reshape(-1, 1, width))
        return capped.sigmoid().reshape(shapes.shape)

    def loss(self, logits: list[Tensor], truth: Tensor, has_history: Tensor | bool = False) -> Tensor:
        presence, outline, masks, chosen = Logits(*logits)
        loss = self.spec.loss
        return loss.of_presence(presence, truth, has_history) + loss.of_shapes(outline, masks, chosen, truth)

    def width_groups(self) -> WidthGroups:
        stages = {level: stage for level, stage in self.encoder.items() if isinstance(stage, DoubleConv)}
        groups = {f"encoder{level}_hidden": stage.hidden_channels() for level, stage in stages.items()}
        groups["stem"] = outputs_of(self.stem) + inputs_of(stages["3"])
        # A decoder stage is added to the encoder's, so the two share their channels.
        groups["encoder3_out"] = outputs_of(stages["3"].second, self.decoder["4"])
        groups["encoder3_out"] += inputs_of(stages["4"]) + inputs_of(self.decoder["3"])
        groups["encoder4_out"] = outputs_of(stages["4"].second, stages["5"].second)
        groups["encoder4_out"] += inputs_of(stages["5"]) + inputs_of(self.decoder["4"])
        for block in self.mamba.values():
            assert isinstance(block, CrossFrequencyMamba)
            groups["encoder4_out"] += block.stream_channels()
            groups |= {f"mamba5_{part}": spans for part, spans in block.width_groups().items()}
        groups["decoder_out"] = outputs_of(self.decoder["3"])
        for reader in (self.presence, self.outline, self.mask.context):
            groups["decoder_out"] += inputs_of(reader)
        writers = [outputs_of(self.mask.first, self.mask.context), *map(outputs_of, self.mask.layers)]
        for layer, (written, reader) in enumerate(zip(writers, [*self.mask.layers, self.mask.logit], strict=True)):
            groups[f"mask{layer}"] = written + inputs_of(reader)
        return groups

    def _features(self, frames: Tensor) -> Tensor:
        quarter = self.encoder["3"](self.stem(frames))
        eighth = self.encoder["4"](quarter)
        sixteenth = self.encoder["5"](eighth)
        for block in self.mamba.values():
            sixteenth = block(sixteenth)
        eighth = self.decoder["4"](eighth + F.interpolate(sixteenth, scale_factor=2))
        return self.decoder["3"](quarter + F.interpolate(eighth, scale_factor=2))

    def _logits(self, frames: Tensor, features: Tensor, presence: Tensor, chosen: Tensor) -> list[Tensor]:
        cells = Cells(frames)
        patches = cells.patches(frames, chosen, PATCH_MARGIN)
        context = cells.feature_patches(features, chosen, CONTEXT_MARGIN)
        outline = F.pixel_shuffle(self.outline(features), STRIDE)
        return list(Logits(presence, outline, self.mask(patches, context), chosen))


def _halving(inputs: int, kernel: int, hidden: int, outputs: int) -> DoubleConv:
    return DoubleConv(ConvNorm(inputs, hidden, kernel, nn.ReLU6, stride=2), hidden, outputs, nn.ReLU6)
