"""Small layers that several blocks use."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class ConvNorm(nn.Sequential):
    """A size-keeping convolution, batch norm and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        activation: type[nn.Module] = nn.Identity,
        *,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        padding = dilation * (kernel // 2)
        conv = nn.Conv2d(inputs, outputs, kernel, 1, padding, dilation, groups, bias=False)
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), activation=activation()))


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
