"""95% intervals for a change between two sets of scores."""

import math

import numpy as np

RESAMPLES, TAIL = 1000, 0.025


def resampled_totals(*counts: np.ndarray) -> list[np.ndarray]:
    """Each (frames, counts) array summed over the same bootstrap draws of frames, as (counts, draws)."""
    frames, random = len(counts[0]), np.random.default_rng(0)
    joined = np.hstack(counts)
    totals = [np.bincount(random.integers(frames, size=frames), minlength=frames) @ joined for _ in range(RESAMPLES)]
    return np.split(np.transpose(totals), len(counts))


def percentile_interval(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(draws, (TAIL, 1 - TAIL))
    return float(low), float(high)


def binomial_interval(events: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's exact bounds on the share."""
    return 1 - _upper_bound(trials - events, trials), _upper_bound(events, trials)


def trials_to_resolve(share: float) -> int:
    """How many trials with no event bound its rate below `share`, one-sided."""
    return math.ceil(math.log(2 * TAIL) / math.log1p(-share)) if 0 < share < 1 else 1


def _upper_bound(events: int, trials: int) -> float:
    if events >= trials:
        return 1.0
    outcomes = np.arange(events + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((trials - outcomes[:-1]) / outcomes[1:]))])
    low, high = 0.0, 1.0
    for _ in range(40):
        share = (low + high) / 2
        at_most = np.exp(log_ways + outcomes * math.log(share) + (trials - outcomes) * math.log1p(-share)).sum()
        low, high = (share, high) if at_most > TAIL else (low, share)
    return high
