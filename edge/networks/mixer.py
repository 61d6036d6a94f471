"""The Mamba-1 mixer, with mamba-ssm's parameter names and initialisation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.networks.base import Span, WidthGroups, inputs_of, outputs_of
from edge.networks.layers import RMSNorm
from edge.networks.scan import SelectiveScan

SMALLEST_STEP, LARGEST_STEP = 1e-3, 1e-1
MIXER_BOUND = ".mixer.bound."  # This is in the names of the weights that only a bounded mixer has.


class StateSpace(nn.Module):
    """The input-dependent state-space layer at the heart of a mixer."""

    def __init__(self, inner: int, states: int, rank: int) -> None:
        super().__init__()
        self.inner, self.states, self.rank = inner, states, rank
        self.x_proj = nn.Linear(inner, rank + 2 * states, bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.A_log = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.scan = SelectiveScan()
        step = torch.empty(inner).uniform_(math.log(SMALLEST_STEP), math.log(LARGEST_STEP)).exp()
        self.dt_proj.bias = nn.Parameter(step.expm1().log())  # the inverse of softplus

    def scanned(self, signal: Tensor) -> Tensor:
        """(batch, length, inner) in and out."""
        step, write, read = self.x_proj(signal).split([self.rank, self.states, self.states], -1)
        step = F.softplus(self.dt_proj(step))
        return self.scan(signal, step, -self.A_log.float().exp(), write, read) + signal * self.D

    def state_space_groups(self) -> WidthGroups:
        projection = self.x_proj.weight
        return {
            "inner": [*inputs_of(self.x_proj), *outputs_of(self.dt_proj), Span(self.A_log, 0), Span(self.D, 0)],
            "states": [
                Span(projection, 0, self.rank),
                Span(projection, 0, self.rank + self.states),
                Span(self.A_log, 1),
            ],
            "rank": [Span(projection, 0), *inputs_of(self.dt_proj)],
        }


class MambaMixer(StateSpace):
    def __init__(
        self, width: int, inner: int, states: int, rank: int, kernel: int = 4, is_bounded: bool = False
    ) -> None:
        """A batch norm after the mixer lets its scale run away in training, unless it `is_bounded` by an RMS norm."""
        super().__init__(inner, states, rank)
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, kernel, groups=inner)
        self.bound = RMSNorm(inner) if is_bounded else nn.Identity()
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, length, width) in and out."""
        signal, gate = self.in_proj(tokens).split(self.inner, -1)
        causal = F.pad(signal.transpose(1, 2), (self.conv1d.kernel_size[0] - 1, 0))
        signal = F.silu(self.conv1d(causal)).transpose(1, 2)
        mixed = self.scanned(signal) * F.silu(gate)
        return self.out_proj(self.bound(mixed))

    def width_groups(self) -> WidthGroups:
        groups = self.state_space_groups()
        groups["inner"] += [
            *outputs_of(self.in_proj, self.conv1d, self.bound),
            *outputs_of(self.in_proj, offset=self.inner),
            *inputs_of(self.out_proj),
        ]
        return groups
