"""CFGMNet as one would export it straight from the paper. This is the peers' baseline: do not tune it.

It shares the weights and the encoder with our network, and has a simple chunked scan and a literal decoder.
"""

import copy
import io
import math
import types
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.cfgmnet import CFGMNet
from edge.networks.cfgmnet_blocks import DecoderLevel
from edge.networks.scan import SelectiveScan


def chunked_scan(signal: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """Steps through about sqrt(length) chunks at once: from zero, and again from each chunk's true state."""
    batch, length, width = map(int, signal.shape)
    size = math.isqrt(length - 1) + 1
    chunks = -(-length // size)

    def by_position(values: Tensor) -> tuple[Tensor, ...]:
        padded = F.pad(values, (0, 0, 0, chunks * size - length)) if chunks * size > length else values
        return padded.reshape(batch, chunks, size, -1).unbind(2)

    steps = by_position(step)
    decays = [torch.exp(one[:, :, None] * rate.T) for one in steps]
    gains = [x[:, :, None] * b[..., None] for x, b in zip(by_position(signal * step), by_position(write), strict=True)]
    state = gains[0]
    for decay, gain in zip(decays[1:], gains[1:], strict=True):
        state = decay * state + gain
    across = torch.exp(torch.stack(steps).sum(0)[:, :, None] * rate.T)
    starts = [torch.zeros_like(state[:, 0])]
    for decay, gain in zip(across.unbind(1)[:-1], state.unbind(1)[:-1], strict=True):
        starts.append(decay * starts[-1] + gain)
    state, outputs = torch.stack(starts, 1), []
    for decay, gain, reader in zip(decays, gains, by_position(read), strict=True):
        state = decay * state + gain
        outputs.append((state * reader[..., None]).sum(2))
    return torch.stack(outputs, 2).reshape(batch, -1, width)[:, :length]


def literal_decoder(level: DecoderLevel, skip: Tensor, deep: Tensor) -> Tensor:
    """Eq. 16 to 20. It differs from ours only within two pixels of the border, where upsampling is undefined."""
    enlarged = F.interpolate(deep, scale_factor=2, mode="bilinear")
    if (gate := level.spatial) is not None:
        psi = gate.psi(F.relu(gate.from_skip(skip) + gate.from_deep(enlarged))).sigmoid()
        skip = (1 + gate.gamma * (2 * psi - 1)) * skip
    joined = torch.cat([skip, enlarged], 1)
    if (channel := level.channel) is not None:
        weights = channel.excite(F.relu(channel.squeeze(F.adaptive_avg_pool2d(joined, 1)))).sigmoid()
        joined = joined + channel.gamma * (weights * joined)
    first = level.convs.first
    return level.convs.second(F.relu(first.norm(first.conv(joined))))


class Plain(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        for module in self.network.modules():
            if isinstance(module, SelectiveScan):
                module.forward = chunked_scan
            elif isinstance(module, DecoderLevel):
                module.forward = types.MethodType(literal_decoder, module)

    def forward(self, frame: Tensor) -> Tensor:
        logits = self.network(frame)
        if isinstance(self.network, CFGMNet):
            return logits[0].sigmoid() * logits[1].sigmoid()
        return self.network.probability(logits)


def plain_export(network: nn.Module, shape: tuple[int, ...] = (1, 1, 256, 256)) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        frame = torch.zeros(shape)
        torch.onnx.export(Plain(network).eval(), (frame,), file, input_names=["frame"], opset_version=19, dynamo=False)
    return file.getvalue()
