"""Small layers that several blocks use."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn


class ConvNorm(nn.Sequential):
    """A size-keeping convolution, batch norm and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        activation: type[nn.Module] = nn.Identity,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        padding = dilation * (kernel // 2)
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), activation=activation()))


def upsample(features: Tensor, factor: int = 2) -> Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear")
