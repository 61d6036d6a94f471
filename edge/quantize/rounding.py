"""Rounds a convolution's weights so that their errors cancel on real inputs (the GPTQ method).

Rounding each weight alone unbalances filters that subtract the background.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from edge.graph.edit import operand, weights
from edge.graph.probe import Probe

MOST_TAPS = 1200  # Larger filters average their errors out, and cost the cube of their size.
PATCHES = 96  # Each tile gives this many where the input is strongest, and as many again at random.
TILES_AT_ONCE = 16
DAMPING = 0.003


def input_moments(model: ir.Model, layers: Collection[str], tiles: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the second moments of the patches that each small, plain convolution reads."""
    convs = [node for node in model.graph if node.name in layers and _is_suited(node)]
    if not convs:
        return {}
    sources = list(dict.fromkeys(operand(conv, 0) for conv in convs))
    probe, random = Probe(model, sources), np.random.default_rng(0)
    moments = {conv: np.zeros((weights(conv)[0].size,) * 2) for conv in convs}
    for start in range(0, len(tiles), TILES_AT_ONCE):
        patches: dict[ir.Node, list[np.ndarray]] = {conv: [] for conv in convs}
        for tile in tiles[start : start + TILES_AT_ONCE]:
            features = dict(zip(sources, probe(tile), strict=True))
            for conv in convs:
                patches[conv].append(_patches(features[operand(conv, 0)], weights(conv).shape[2:], random))
        for conv in convs:
            rows = np.concatenate(patches[conv], dtype=float)
            moments[conv] += rows.T @ rows
    return {conv.name or "": total for conv, total in moments.items()}


def rounded(steps: np.ndarray, moments: np.ndarray, limit: int) -> np.ndarray:
    """`steps` is (filters, taps), in quantization steps. The taps still to come make up for each tap's error."""
    order = np.argsort(-np.diag(moments))
    moments, steps = moments[np.ix_(order, order)], steps[:, order].astype(float)
    moments += (DAMPING * np.diag(moments).mean() or 1.0) * np.eye(len(order))
    spread = np.linalg.cholesky(np.linalg.inv(moments)).T
    for tap in range(len(order)):
        error = steps[:, tap] - np.rint(steps[:, tap]).clip(-limit, limit)
        steps[:, tap:] -= np.outer(error, spread[tap, tap:] / spread[tap, tap])
    return np.rint(steps[:, np.argsort(order)])


def _is_suited(node: ir.Node) -> bool:
    if node.op_type != "Conv" or weights(node).ndim != 4 or node.attributes.get_int("group", 1) != 1:
        return False
    return weights(node)[0].size <= MOST_TAPS and set(node.attributes.get_ints("dilations", [])) <= {1}


def _patches(features: np.ndarray, kernel: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """`features` is (batch, channels, height, width). A sparse network's batch holds its chosen cells."""
    strength = np.einsum("nchw,nchw->nhw", features, features)
    count = min(PATCHES, strength.size)
    strongest = np.argpartition(strength.ravel(), -count)[-count:]
    places = np.concatenate([strongest, random.integers(strength.size, size=count)])
    members, rows, columns = np.unravel_index(places, strength.shape)
    padded = np.pad(features, [(0, 0), (0, 0), *((side // 2, (side - 1) // 2) for side in kernel)])
    return sliding_window_view(padded, kernel, axis=(2, 3))[members, :, rows, columns].reshape(len(places), -1)
