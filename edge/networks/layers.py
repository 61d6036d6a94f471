"""Small layers that several blocks use."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class ConvNorm(nn.Sequential):
    """A convolution, batch norm and an optional activation. By default it is padded to keep the size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        activation: type[nn.Module] = nn.Identity,
        *,
        dilation: int = 1,
        groups: int = 1,
        stride: int = 1,
        padding: int | None = None,
        kind: type[nn.Conv2d] = nn.Conv2d,
    ) -> None:
        if padding is None:
            padding = dilation * ((kernel - stride + 1) // 2)
        conv = kind(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), activation=activation()))


class ContrastConv(nn.Conv2d):
    """A first layer whose filters, all but two, sum to zero over the frame's plane and so see only local contrast."""

    def __init__(self, *sizes: Any, bias: bool) -> None:
        super().__init__(*sizes, bias=bias)  # type: ignore[misc]
        self.is_centred = nn.Buffer((torch.arange(self.out_channels) >= 2).float())  # Pruning slices this too.

    def forward(self, planes: Tensor) -> Tensor:
        means = self.is_centred[:, None, None, None] * self.weight[:, :1].mean((2, 3), keepdim=True)
        weight = torch.cat([self.weight[:, :1] - means, self.weight[:, 1:]], 1)
        if torch.jit.is_tracing():  # As one constant, so that the exporter folds the batch norm into it.
            weight = torch.tensor(weight.tolist())
        device = "cuda" if planes.is_cuda else "cpu"  # Costs are counted on the meta device, which has no autocast.
        planes = planes.contiguous(memory_format=torch.channels_last)  # Every later layer is faster in this order.
        with torch.autocast(device, enabled=False):  # A 16-bit float would blur the faintest contrast.
            contrast = F.conv2d(planes, weight, self.bias, self.stride, self.padding)
        return contrast.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else contrast


class RMSNorm(nn.RMSNorm):
    """It is written out in FP32, since ONNX has no such operator at our opset."""

    def forward(self, tokens: Tensor) -> Tensor:
        values = tokens.float()
        deviation = ((values * values).mean(-1, keepdim=True) + 1e-5).sqrt()
        return (values / deviation * self.weight).to(tokens.dtype)


def upsample(features: Tensor, factor: int = 2) -> Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear")


def never_fp16(forward: Callable[[M, Tensor], Tensor]) -> Callable[[M, Tensor], Tensor]:
    """For a block whose inner values pass FP16's range: given FP16, it computes in FP32."""

    @functools.wraps(forward)
    def guarded(block: M, features: Tensor) -> Tensor:
        if features.dtype != torch.float16:
            return forward(block, features)
        with torch.autocast(features.device.type, enabled=False):
            return forward(block, features.float()).half()

    return guarded
