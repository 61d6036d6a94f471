"""Chooses a pruned network's widths, to fit a budget of multiply-adds."""

import bisect
import functools
import math

from edge.errors import EdgeError
from edge.networks.cost import multiply_adds
from edge.networks.specs import NetworkSpec
from edge.training.checkpoint import Checkpoint

NARROWEST = 4
CLOSE_ENOUGH = 0.93  # This is a share of the budget.
MOST_EXTRA_TRIES = 12


def narrowed(parent: Checkpoint, keep: float, channel_multiple: int) -> NetworkSpec:
    """The widest network with at most `keep` of the parent's multiply-adds."""
    spec, shape = parent.recipe.network, parent.recipe.preprocessing.shape
    budget = keep * multiply_adds(spec, shape)
    choices = {name: _allowed_widths(spec.widths[name], channel_multiple) for name in parent.network.width_groups()}
    # A rise widens one group by one step. They come in the order in which an even scaling would reach them.
    rises = [(name, width) for name, widths in choices.items() for width in widths[1:]]
    rises.sort(key=lambda rise: (rise[1] / spec.widths[rise[0]]) ** (1 / spec.shrink_rate(rise[0])))
    narrowest = spec.widths | {name: widths[0] for name, widths in choices.items()}

    def with_rises(taken: tuple[tuple[str, int], ...]) -> NetworkSpec:
        return spec.model_copy(update={"widths": narrowest | dict(taken)})

    @functools.cache
    def cost(taken: tuple[tuple[str, int], ...]) -> int:
        return multiply_adds(with_rises(taken), shape)

    if cost(()) > budget:
        share = math.ceil(1000 * keep * cost(()) / budget) / 1000
        raise EdgeError(f"This network cannot be pruned to {keep:g} of its multiply-adds. Use --keep {share} or more.")
    count = bisect.bisect_right(range(1, len(rises) + 1), budget, key=lambda count: cost(tuple(rises[:count])))
    taken = tuple(rises[:count])
    # The next rise does not fit, but some of those after it may.
    for rise in rises[count + 1 :][:MOST_EXTRA_TRIES]:
        if cost(taken) < CLOSE_ENOUGH * budget and cost((*taken, rise)) <= budget:
            taken = (*taken, rise)
    return with_rises(taken)


def _allowed_widths(widest: int, multiple: int) -> list[int]:
    """Multiples, and below the first of them powers of two: a few channels cannot be rounded to 32."""
    powers = [NARROWEST << shift for shift in range(8) if NARROWEST << shift < multiple]
    return [width for width in (*powers, *range(max(multiple, NARROWEST), widest, multiple)) if width < widest] + [
        widest
    ]
