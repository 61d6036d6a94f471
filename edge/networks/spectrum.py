"""Frequency-domain blocks. TensorRT has no DFT and no complex type, so transforms are matrix products."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.base import Span, inputs_of, outputs_of
from edge.networks.layers import ConvNorm, never_fp16

Complex = tuple[Tensor, Tensor]  # real and imaginary parts


def fft2(real: Tensor) -> Complex:
    """The orthonormal transform of the last two axes."""
    rows, columns = _basis(real, -2, -1), _basis(real, -1, -1)
    return _product(rows, (real @ columns[0], real @ columns[1]))


def ifft2(spectrum: Complex) -> Complex:
    return _product(_basis(spectrum[0], -2, 1), _product(spectrum, _basis(spectrum[0], -1, 1)))


def magnitude(values: Complex) -> Tensor:
    return (values[0].square() + values[1].square() + 1e-8).sqrt()  # the root has no gradient at 0


class Magnitudes(nn.Module):
    @never_fp16
    def forward(self, features: Tensor) -> Tensor:
        return magnitude(fft2(features))


class FrequencyWeighting(nn.Module):
    """FWM: reweights each frequency, judging by the spectrum's real part (eq. 15)."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.squeeze = ConvNorm(width, hidden, 1, nn.GELU)
        self.excite = nn.Conv2d(hidden, width, 1)

    @never_fp16
    def forward(self, features: Tensor) -> Tensor:
        real, imaginary = fft2(features)
        weight = self.excite(self.squeeze(real)).sigmoid()
        return magnitude(ifft2((weight * real, weight * imaginary)))

    def stream_channels(self) -> list[Span]:
        return inputs_of(self.squeeze) + outputs_of(self.excite)


class FrequencyAttention(nn.Module):
    """Attention across the channels of the normalized spectrum, beside an FWM (eq. 2 to 5)."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.weighting = FrequencyWeighting(width, hidden)

    @never_fp16
    def forward(self, features: Tensor) -> Tensor:
        by_head = len(features), len(self.temperature), -1, features.shape[2] * features.shape[3]
        real, imaginary = (part.reshape(by_head) for part in fft2(features))  # (batch, heads, channels, frequencies)
        length = ((real.square() + imaginary.square()).sum(-1, keepdim=True) + 1e-8).sqrt()
        unit = real / length, imaginary / length
        scores = _product(unit, (unit[0].transpose(2, 3), unit[1].transpose(2, 3)))
        attention = F.softmax(scores[0] * self.temperature, -1), F.softmax(scores[1] * self.temperature, -1)
        mixed = _product(attention, (real, imaginary))
        attended = magnitude(ifft2((mixed[0].reshape(features.shape), mixed[1].reshape(features.shape))))
        return torch.cat([attended, self.weighting(features)], 1)


def _basis(like: Tensor, axis: int, sign: int) -> Complex:
    size = int(like.shape[axis])
    index = torch.arange(size, device=like.device)
    angle = (index[:, None] * index % size).float() * (sign * 2 * math.pi / size)
    return angle.cos() / math.sqrt(size), angle.sin() / math.sqrt(size)


def _product(left: Complex, right: Complex) -> Complex:
    return left[0] @ right[0] - left[1] @ right[1], left[0] @ right[1] + left[1] @ right[0]
