"""A decoder's bilinear doubling, concatenation and 3x3 convolution, without the enlarged tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Bilinear doubling: the enlarged pixels 2i-1 to 2i+2 (rows) from the coarse pixels i-1 to i+1 (columns).
DOUBLING = [[0.75, 0.25, 0.0], [0.25, 0.75, 0.0], [0.0, 0.75, 0.25], [0.0, 0.25, 0.75]]


class JoiningConv(nn.Module):
    """relu(norm(conv3x3(concat(skip, double(deep))))), with `deep` taken as zero beyond its border.

    Doubling and convolving are both linear, so together they are one 3x3 convolution on the coarse grid for
    each pixel of a 2x2 block. The arithmetic is the same; the resize and the concatenation are gone.
    """

    def __init__(self, skip: int, deep: int, outputs: int) -> None:
        super().__init__()
        self.skip_width, self.deep_width = skip, deep
        self.conv = nn.Conv2d(skip + deep, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.activation = nn.ReLU()
        line = torch.tensor([DOUBLING[:3], DOUBLING[1:]])  # (pixel of the block, fine tap, coarse tap)
        self.composition = nn.Buffer(torch.einsum("pya,qxb->yxpqab", line, line).reshape(9, 36), persistent=False)

    def forward(self, skip: Tensor, deep: Tensor) -> Tensor:
        weight, bias, norm = self.conv.weight, None, self.norm
        if not self.training:  # exporters fold a norm into a convolution, but not across a sum
            assert norm.running_var is not None and norm.running_mean is not None
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            weight, bias = weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        skip_weight, deep_weight = weight[:, : self.skip_width], weight[:, self.skip_width :]
        blocks = (deep_weight.flatten(2) @ self.composition).reshape(-1, self.deep_width, 4, 9)
        block_weight = blocks.transpose(1, 2).reshape(-1, self.deep_width, 3, 3)
        enlarged = F.pixel_shuffle(F.conv2d(deep, block_weight, padding=1), 2)
        joined = F.conv2d(skip, skip_weight, bias, padding=1) + enlarged
        return self.activation(norm(joined) if self.training else joined)
