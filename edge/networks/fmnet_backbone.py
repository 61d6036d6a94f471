"""A MambaVision-style backbone: two convolutional stages, then two of mixers followed by attention.

Parameters carry MambaVision's names, so that a user who may use its weights can load them.
"""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.base import Span, WidthGroups, inputs_of, outputs_of
from edge.networks.mixer import StateSpace


class ConvBlock(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(width, hidden, 3, padding=1), nn.BatchNorm2d(hidden)
        self.conv2, self.norm2 = nn.Conv2d(hidden, width, 3, padding=1), nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.norm2(self.conv2(F.gelu(self.norm1(self.conv1(features)), approximate="tanh")))

    def width_groups(self) -> WidthGroups:
        return {
            "out": inputs_of(self.conv1) + outputs_of(self.conv2, self.norm2),
            "hidden": outputs_of(self.conv1, self.norm1) + inputs_of(self.conv2),
        }


class VisionMixer(StateSpace):
    """Scans half of its channels; both halves pass a convolution that looks both ways."""

    def __init__(self, width: int, inner: int, states: int, rank: int) -> None:
        super().__init__(inner, states, rank)
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d_x = nn.Conv1d(inner, inner, 3, padding=1, groups=inner, bias=False)
        self.conv1d_z = nn.Conv1d(inner, inner, 3, padding=1, groups=inner, bias=False)
        self.out_proj = nn.Linear(2 * inner, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x, z = self.in_proj(tokens).transpose(1, 2).split(self.inner, 1)
        x, z = F.silu(self.conv1d_x(x)).transpose(1, 2), F.silu(self.conv1d_z(z)).transpose(1, 2)
        return self.out_proj(torch.cat([self.scanned(x), z], -1))

    def width_groups(self) -> WidthGroups:
        groups = self.state_space_groups()
        groups["inner"] += outputs_of(self.conv1d_x, self.conv1d_z)
        for offset in (0, self.inner):
            groups["inner"] += outputs_of(self.in_proj, offset=offset) + inputs_of(self.out_proj, offset)
        return groups | {"out": inputs_of(self.in_proj) + outputs_of(self.out_proj)}


class SelfAttention(nn.Module):
    def __init__(self, width: int, inner: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * inner), nn.Linear(inner, width)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.qkv(tokens).reshape(*tokens.shape[:2], 3 * self.heads, -1).transpose(1, 2).split(self.heads, 1)
        return self.proj(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))

    def width_groups(self) -> WidthGroups:
        return {"out": inputs_of(self.qkv) + outputs_of(self.proj)}


class TokenBlock(nn.Module):
    def __init__(self, width: int, hidden: int, mixer: VisionMixer | SelfAttention) -> None:
        super().__init__()
        self.norm1, self.mixer, self.norm2 = nn.LayerNorm(width), mixer, nn.LayerNorm(width)
        self.mlp = nn.Sequential(OrderedDict(fc1=nn.Linear(width, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, width)))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.mixer(self.norm1(tokens))
        return tokens + self.mlp(self.norm2(tokens))

    def width_groups(self) -> WidthGroups:
        groups = self.mixer.width_groups()
        groups["out"] += outputs_of(self.norm1, self.norm2, self.mlp[2]) + inputs_of(self.mlp)
        return groups | {"hidden": outputs_of(self.mlp[0]) + inputs_of(self.mlp[2])}


class Stage(nn.Module):
    """Its blocks see square windows of tokens, if `window` is set, and otherwise the feature map."""

    def __init__(self, blocks: list[ConvBlock] | list[TokenBlock], window: int | None, widths: tuple[int, ...]) -> None:
        """`widths` is its own and, unless it is the last, the next stage's."""
        super().__init__()
        self.blocks, self.window, self.downsample = nn.Sequential(*blocks), window, None
        if len(widths) > 1:
            halving = nn.Sequential(nn.Conv2d(widths[0], widths[1], 3, 2, 1, bias=False))
            self.downsample = nn.Sequential(OrderedDict(reduction=halving))

    def forward(self, features: Tensor) -> Tensor:
        if self.window is None:
            return self.blocks(features)
        (_, channels, height, width), side = map(int, features.shape), self.window
        rows, columns = -(-height // side), -(-width // side)
        padded = F.pad(features, (0, columns * side - width, 0, rows * side - height))
        windows = padded.reshape(-1, channels, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        tokens = self.blocks(windows.reshape(-1, side * side, channels))
        joined = tokens.reshape(-1, rows, columns, side, side, channels).permute(0, 5, 1, 3, 2, 4)
        return joined.reshape(padded.shape)[:, :, :height, :width]


class Backbone(nn.Module):
    def __init__(
        self,
        channels: int,
        widths: dict[str, int],
        depths: tuple[int, ...],
        heads: tuple[int, ...],
        windows: tuple[int, ...],
    ) -> None:
        super().__init__()
        streams = [widths[f"stage{level}_out"] for level in (1, 2, 3, 4)]
        self.stem = nn.Sequential()
        for inputs, outputs in ((channels, widths["stem_hidden"]), (widths["stem_hidden"], streams[0])):
            self.stem.extend(
                [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs, 1e-4), nn.ReLU()]
            )
        self.levels = nn.ModuleList()
        for index, (width, depth) in enumerate(zip(streams, depths, strict=True)):
            own = {name.split("_")[1]: size for name, size in widths.items() if name.startswith(f"stage{index + 1}_")}
            if index < 2:
                stage = Stage(
                    [ConvBlock(width, own["hidden"]) for _ in range(depth)], None, (width, streams[index + 1])
                )
            else:
                mixers = [VisionMixer(width, own["inner"], own["states"], own["rank"]) for _ in range(-(-depth // 2))]
                attention = [SelfAttention(width, own["attention"], heads[index - 2]) for _ in range(depth // 2)]
                blocks = [TokenBlock(width, own["hidden"], mixer) for mixer in mixers]
                blocks += [TokenBlock(width, own["hidden"], mixer) for mixer in attention]
                stage = Stage(blocks, windows[index - 2], tuple(streams[index : index + 2]))
            self.levels.append(stage)

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Each stage's features, from a quarter of the frame's size to a 32nd."""
        features, outputs = self.stem(frames), []
        for stage in self._stages():
            outputs.append(features := stage(features))
            if stage.downsample is not None:
                features = stage.downsample(features)
        return outputs

    def width_groups(self) -> WidthGroups:
        groups = {"stem_hidden": outputs_of(self.stem[0], self.stem[1]) + inputs_of(self.stem[3])}
        entering: list[Span] = outputs_of(self.stem[3], self.stem[4])
        for level, stage in enumerate(self._stages(), 1):
            groups[f"stage{level}_out"] = entering
            for block in stage.blocks:
                assert isinstance(block, ConvBlock | TokenBlock)
                for part, spans in block.width_groups().items():
                    groups.setdefault(f"stage{level}_{part}", []).extend(spans)
            if stage.downsample is not None:
                groups[f"stage{level}_out"] += inputs_of(stage.downsample)
                entering = outputs_of(stage.downsample)
        return groups

    def from_mambavision(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A MambaVision classifier's state dict, as this module's."""
        ours = {}
        for name, tensor in weights.items():
            name = name.removeprefix("model.").replace("patch_embed.conv_down.", "stem.")
            if not name.startswith(("norm.", "head.")):
                # Its mixer adds the step's bias twice: in the projection, and again in the scan.
                ours[name] = 2 * tensor if name.endswith("dt_proj.bias") else tensor
        return ours

    def _stages(self) -> list[Stage]:
        return [stage for stage in self.levels if isinstance(stage, Stage)]
