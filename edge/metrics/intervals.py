"""95% intervals for a change between two sets of scores."""

import math
from functools import lru_cache

import numpy as np

RESAMPLES, TAIL = 1000, 0.025
NORMAL_QUANTILE = 1.96


def resampled_totals(counts: np.ndarray) -> np.ndarray:
    """Sums (recordings, counts) over bootstrap draws of the recordings, and returns (counts, draws)."""
    recordings, random = len(counts), np.random.default_rng(0)
    draws_at_once = max(1, 1_000_000 // recordings)  # This bounds the memory that a large set takes.
    totals = []
    for first in range(0, RESAMPLES, draws_at_once):
        draws = min(draws_at_once, RESAMPLES - first)
        picks = random.integers(recordings, size=(draws, recordings)) + recordings * np.arange(draws)[:, None]
        times_drawn = np.bincount(picks.ravel(), minlength=draws * recordings).reshape(draws, recordings)
        totals.append(times_drawn @ counts)
    return np.concatenate(totals).T


def bootstrap_interval(value: float, draws: np.ndarray, recordings: int) -> tuple[float, float] | None:
    """The percentile interval, widened as Student's t is, since a bootstrap over few is too sure of itself."""
    draws = draws[np.isfinite(draws)]
    if recordings < 2 or not draws.size:
        return None
    freedom = recordings - 1
    widening = math.sqrt(recordings / freedom) * (1 + (NORMAL_QUANTILE**2 + 1) / (4 * freedom) + 1.5 / freedom**2)
    low, high = value + widening * (np.quantile(draws, (TAIL, 1 - TAIL)) - value)
    return min(float(low), value) + 0.0, max(float(high), value) + 0.0


def binomial_interval(events: float, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's exact bounds on the share. A mean number of events lies between its neighbours' bounds.

    With no event there is no lower tail, so the upper one takes all 5%: this is the "rule of three".
    """
    fewer, part = math.floor(events), events % 1
    bounds = np.array(_exact_bounds(fewer, trials))
    if part:
        bounds += part * (_exact_bounds(fewer + 1, trials) - bounds)
    return float(bounds[0]), float(bounds[1])


def trials_to_resolve(limit: float, seen: float = 0.0) -> int:
    """About how many trials bound a rate below `limit`, if events go on at the rate `seen`."""
    if not 0 < limit < 1:
        return 1
    trials = math.ceil(math.log(2 * TAIL) / math.log1p(-limit))
    seen = min(seen, limit / 2)  # A rate near or over the limit is never bounded, but this many trials would show it.
    while binomial_interval(seen * trials, trials)[1] > limit:
        trials = math.ceil(1.2 * trials)
    return trials


@lru_cache(maxsize=4096)
def _exact_bounds(events: int, trials: int) -> tuple[float, float]:
    if events == 0 < trials:
        return 0.0, 1 - (2 * TAIL) ** (1 / trials)
    return 1 - _upper_bound(trials - events, trials), _upper_bound(events, trials)


def _upper_bound(events: int, trials: int) -> float:
    if events >= trials:
        return 1.0
    outcomes = np.arange(events + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((trials - outcomes[:-1]) / outcomes[1:]))])
    low, high = 0.0, 1.0
    for _ in range(32):
        share = (low + high) / 2
        at_most = np.exp(log_ways + outcomes * math.log(share) + (trials - outcomes) * math.log1p(-share)).sum()
        low, high = (share, high) if at_most > TAIL else (low, share)
    return high
