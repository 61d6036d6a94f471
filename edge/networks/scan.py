"""Mamba's selective scan in plain operators, for training and for export alike.

    state[t] = exp(step[t] * rate) * state[t-1] + step[t] * signal[t] * write[t]
    out[t]   = sum over states of state[t] * read[t]

Neighbouring steps are merged pairwise until a few are left, and the states are then handed back down
(Blelloch's scan). That takes linear work in a logarithmic number of operators, and it only multiplies by
decays of at most 1, so nothing overflows.
"""

import functools
from importlib.util import find_spec

import torch
from torch import Tensor, nn

MOST_SERIAL_STEPS = 7
HAS_MAMBA_SSM = all(map(find_spec, ("mamba_ssm", "selective_scan_cuda")))  # It installs without its kernel, too.


class SelectiveScan(nn.Module):
    """A module of its own, so that its nodes can be found by name in an exported graph."""

    def forward(self, signal: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
        """signal, step: (batch, length, width); rate: (width, states); write, read: (batch, length, states)."""
        scan = _fused_scan if HAS_MAMBA_SSM and signal.is_cuda else _pairwise_scan
        return scan(signal.float(), step.float(), rate.float(), write.float(), read.float()).to(signal.dtype)


def _fused_scan(signal: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    return selective_scan_fn(signal.mT, step.mT, rate, write.mT, read.mT).mT


def _pairwise_scan(signal: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor) -> Tensor:
    order, restore, roots = _pairing_order(int(signal.shape[1]), signal.device)
    drive, step, write, read = (x.index_select(1, order) for x in (signal * step, step, write, read))
    decay = torch.exp(step[:, :, None] * rate.T)  # (batch, length, states, width)
    gain = drive[:, :, None] * write[..., None]
    state = decay * _entering_states(decay, gain, roots) + gain
    # Added state by state: OpenVINO takes longer over one ReduceSum than over the rest of the scan.
    terms = (state * read[..., None]).flatten(2).split(int(drive.shape[2]), 2)
    return functools.reduce(torch.add, terms).index_select(1, restore)


def _pairing_order(length: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """An order in which each level's pairs are the two halves of the tensor, and the way back.

    The sequence is lengthened to roots * 2**levels by repeating its end, which no real step can see.
    """
    reversed_bits = torch.zeros(1, dtype=torch.long, device=device)
    span = 1
    while span * MOST_SERIAL_STEPS < length:
        reversed_bits = torch.cat([2 * reversed_bits, 2 * reversed_bits + 1])
        span *= 2
    roots = -(-length // span)
    root = torch.arange(roots, device=device)
    order = (reversed_bits[:, None] + root * span).flatten().clamp(max=length - 1)
    restore = (root[:, None] + reversed_bits * roots).flatten()[:length]
    return order, restore, roots


def _entering_states(decay: Tensor, gain: Tensor, roots: int) -> Tensor:
    """The state before each step."""
    half = int(decay.shape[1]) // 2
    if half < roots:
        states = [torch.zeros_like(gain[:, :1])]
        for one_decay, one_gain in zip(decay.split(1, 1)[:-1], gain.split(1, 1)[:-1], strict=True):
            states.append(one_decay * states[-1] + one_gain)
        return torch.cat(states, 1)
    first_decay, second_decay = decay.split(half, 1)
    first_gain, second_gain = gain.split(half, 1)
    before = _entering_states(first_decay * second_decay, second_decay * first_gain + second_gain, roots)
    return torch.cat([before, first_decay * before + first_gain], 1)
