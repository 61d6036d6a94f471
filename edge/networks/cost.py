"""Counts a network's arithmetic."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from edge.networks.specs import NetworkSpec


def multiply_adds(spec: NetworkSpec, shape: tuple[int, int, int]) -> int:
    """In convolutions and matrix products, for one frame of (channels, height, width)."""
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in spec.build(shape[0]).parameters())
    counts = []
    # A small network runs faster than torch can work out its shapes alone.
    with torch.device("cpu" if size * shape[1] * shape[2] < 1e11 else "meta"), torch.no_grad():
        network = spec.build(shape[0]).eval()
        for batch in (1, 2):  # the difference leaves out work on the weights alone, which an export folds
            with FlopCounterMode(display=False) as counter:
                network(torch.zeros(batch, *shape))
            counts.append(counter.get_total_flops())
    return (counts[1] - counts[0]) // 2
