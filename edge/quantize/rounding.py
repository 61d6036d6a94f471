"""Rounds a convolution's weights so that their errors cancel on real inputs (the GPTQ method).

Rounding each weight alone unbalances filters that subtract the background.
"""

import itertools
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from edge.graph.edit import operand, serialized, weights
from edge.runtime.onnx_runtime import cpu_session

MOST_TAPS = 1200  # in a filter; larger ones average their errors out, and cost the cube of this
PATCHES = 96  # from each tile: as many where the input is strongest, and again at random
TILES_AT_ONCE = 16
DAMPING = 0.003


def input_moments(model: ir.Model, layers: set[str], frames: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """The second moments of the patches that each small, plain convolution reads."""
    graph = (probe := model.clone()).graph
    convs = [node for node in graph if node.name in layers and _is_suited(node)]
    if not convs:
        return {}
    graph.outputs[:] = sources = list(dict.fromkeys(operand(conv, 0) for conv in convs))
    session, random = cpu_session(serialized(probe)), np.random.default_rng(0)
    moments = {conv.name or "": np.zeros((weights(conv)[0].size,) * 2) for conv in convs}

    def patches_of(frame: np.ndarray) -> list[np.ndarray]:
        inputs = dict(zip(sources, session.run(None, {graph.inputs[0].name: frame}), strict=True))
        return [_patches(inputs[operand(conv, 0)][0], weights(conv).shape[2:], random) for conv in convs]

    patches = map(patches_of, frames)
    while batch := list(itertools.islice(patches, TILES_AT_ONCE)):
        for total, found in zip(moments.values(), zip(*batch, strict=True), strict=True):
            total += (rows := np.concatenate(found, dtype=float)).T @ rows
    return moments


def rounded(levels: np.ndarray, moments: np.ndarray, limit: int) -> np.ndarray:
    """`levels` is (filters, taps), in steps. Each tap's rounding error is made up for by the taps still to come."""
    order = np.argsort(-np.diag(moments))
    moments, levels = moments[np.ix_(order, order)], levels[:, order].astype(float)
    moments += (DAMPING * np.diag(moments).mean() or 1.0) * np.eye(len(order))
    spread = np.linalg.cholesky(np.linalg.inv(moments)).T
    for tap in range(len(order)):
        error = levels[:, tap] - np.rint(levels[:, tap]).clip(-limit, limit)
        levels[:, tap:] -= np.outer(error, spread[tap, tap:] / spread[tap, tap])
    return np.rint(levels[:, np.argsort(order)])


def _is_suited(node: ir.Node) -> bool:
    if node.op_type != "Conv" or weights(node).ndim != 4 or node.attributes.get_int("group", 1) != 1:
        return False
    return weights(node)[0].size <= MOST_TAPS and set(node.attributes.get_ints("dilations", [])) <= {1}


def _patches(features: np.ndarray, kernel: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    padded = np.pad(features, [(0, 0), *((side // 2, (side - 1) // 2) for side in kernel)])
    strength = np.einsum("chw,chw->hw", features, features).ravel()
    count = min(PATCHES, strength.size)
    places = np.concatenate([np.argpartition(strength, -count)[-count:], random.integers(strength.size, size=count)])
    rows, columns = np.divmod(places, features.shape[2])
    return sliding_window_view(padded, kernel, axis=(1, 2))[:, rows, columns].swapaxes(0, 1).reshape(len(places), -1)
