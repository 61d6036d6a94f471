"""What a user would get from the stock tools."""

import contextlib
import io
import logging
from collections.abc import Sequence

import numpy as np
import onnx

from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample
from edge.runtime.tiling import tiles


def stock_int8(graph: bytes, samples: Sequence[Sample], preprocessing: Preprocessing) -> bytes:
    """`nncf.quantize` with every default, on one tile of each frame."""
    import nncf

    def first_tile(sample: Sample) -> dict[str, np.ndarray]:
        tile = next(tiles(preprocessing.levels(sample.read()[0]), *preprocessing.shape[1:]))
        return {"frame": preprocessing.normalize(tile.pixels)[None]}

    nncf.set_log_level(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        model = nncf.quantize(onnx.load_from_string(graph), nncf.Dataset(samples, first_tile), subset_size=len(samples))
    return model.SerializeToString()
