"""What a user would get from the stock tools."""

import contextlib
import io
import logging
from collections.abc import Sequence

import numpy as np
import onnx

from edge.data.preprocess import Preprocessing
from edge.runtime.tiling import tiles


def first_tile(planes: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    return np.ascontiguousarray(next(tiles(planes, *preprocessing.shape[1:], preprocessing.padding)).pixels[None])


def stock_int8(graph: bytes, inputs: Sequence[np.ndarray]) -> bytes:
    """`nncf.quantize` with every default."""
    import nncf

    nncf.set_log_level(logging.ERROR)
    dataset = nncf.Dataset(inputs, lambda planes: {"frame": planes})
    with contextlib.redirect_stdout(io.StringIO()):
        model = nncf.quantize(onnx.load_from_string(graph), dataset, subset_size=len(inputs))
    return model.SerializeToString()
