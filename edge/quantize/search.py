"""Finds the fewest layers to keep in float, when INT8 fails a budget on the tune frames."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import monotonic
from typing import Literal

import numpy as np
import onnx_ir as ir

from edge.graph.probe import Probe
from edge.progress import say, tracked
from edge.quantize.qdq import with_int8
from edge.quantize.quantizer import Graph, Int8Plan, int8_graph

Verdict = Literal["passes", "barely passes", "fails"]
MOST_GROUPS = 40  # With more layers than this, neighbours are ranked together.
RANKING_SHARE = 0.4  # Ranking the layers takes at most this share of the time.


def search(plan: Int8Plan, judge: Callable[[bytes], Verdict], tune_tiles: Callable[[], np.ndarray]) -> Graph:
    """Returns the first graph that passes, else the first that barely passes, else the last that was tried.

    Each graph after the first keeps more of the most sensitive layers in float.
    """
    started = monotonic()
    whole = int8_graph(plan)
    verdict = judge(whole.onnx) if "int8" in whole.multiply_adds else "passes"
    if verdict == "passes":
        return whole
    best, trial_seconds = whole, monotonic() - started
    best_verdict: Verdict = verdict

    minutes = plan.source.recipe.search_minutes
    deadline = monotonic() + 60 * minutes
    is_out_of_time = trial_seconds > 60 * minutes * (1 - RANKING_SHARE)
    groups = []
    if not is_out_of_time:
        say("INT8 is over or near a budget on the tune frames. Looking for the layers to keep in float.")
        groups = _by_sensitivity(plan, tune_tiles(), RANKING_SHARE * 60 * minutes)
    for count in _growing_counts(len(groups)):
        is_out_of_time = monotonic() + trial_seconds > deadline
        if is_out_of_time:
            break
        graph = int8_graph(plan, [name for group in groups[:count] for name in group])
        if "int8" not in graph.multiply_adds:
            break
        verdict = judge(graph.onnx)
        if verdict == "passes" or best_verdict == "fails":
            best, best_verdict = graph, verdict
        if verdict == "passes":
            break

    notes = [] if best is whole else [_what_was_given_up(whole, best)]
    if is_out_of_time:
        notes.append(f"The search for layers to keep in float reached its limit (search_minutes = {minutes:g}).")
    return replace(best, note=" ".join(notes) or None)


def _growing_counts(limit: int) -> Iterator[int]:
    count = 1
    while count < limit:
        yield count
        count += math.ceil(count / 2)


def _by_sensitivity(plan: Int8Plan, tiles: np.ndarray, seconds: float) -> list[list[str]]:
    """Returns groups of layers, by how far the output moves when that group alone is INT8, the farthest first."""

    def outputs(model: ir.Model) -> np.ndarray:
        probe = Probe(model)
        return np.stack([probe(tile)[0] for tile in tiles])

    def sensitivity(group: list[str]) -> float:
        if monotonic() > started + seconds:
            return 0
        scales = {name: plan.scales[name] for name in group}
        error = outputs(with_int8(plan.source.model, scales, plan.source.target)) - exact
        return float(np.nan_to_num(np.square(error).sum(), nan=np.inf))

    started = monotonic()
    exact = outputs(plan.source.model)
    affordable = seconds / (2 * (monotonic() - started))  # Writing and running Q/DQ pairs takes about as long again.
    names = list(plan.scales)
    size = math.ceil(len(names) / np.clip(affordable, 2, MOST_GROUPS))
    groups = [names[start : start + size] for start in range(0, len(names), size)]
    sensitivities = [sensitivity(group) for group in tracked(groups, "Ranking layers")]
    return [groups[place] for place in np.argsort(np.negative(sensitivities), kind="stable")]


def _what_was_given_up(whole: Graph, graph: Graph) -> str:
    count = len(graph.float_layers) - len(whole.float_layers)
    before, after = (each.multiply_adds["int8"] / sum(each.multiply_adds.values()) for each in (whole, graph))
    layers = "1 more layer stays" if count == 1 else f"{count} more layers stay"
    return f"To lessen the drift, {layers} in float: INT8 does {after:.0%} of the multiply-adds, not {before:.0%}."
