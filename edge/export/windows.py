"""Runs a network's last, finest layers only where a coarse layer sees something that could be a target.

The frame is cut into cells. Each suspect cell is computed in a window wide enough to hold all that it depends on,
so its probabilities are those of the whole-frame graph. Other cells are 0. Every shape stays static: the graph
branches to the smallest batch of windows that holds all suspects, or to the whole frame.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edge.export.graph import add_constant, operand, weights

CELL = 16  # pixels
FEWEST_WINDOWS, GROWTH = 4, 2
LARGEST_SHARE = 0.7  # of the frame's area; more windows than that save nothing
POINTWISE = {"Relu", "Sigmoid", "Add", "Mul", "QuantizeLinear", "DequantizeLinear", "Concat", "Split"}
