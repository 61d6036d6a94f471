"""Writes into an ONNX file how to feed it, for programs that run the file without edge."""

from typing import NamedTuple

import onnx
import onnx_ir as ir

from edge.data.preprocess import Preprocessing

PREPROCESSING, THRESHOLD = "edge.preprocessing", "edge.threshold"


class Description(NamedTuple):
    preprocessing: Preprocessing
    threshold: float


def describe_input(model: ir.Model, preprocessing: Preprocessing, threshold: float) -> None:
    """The exporter's own notes are dropped, since they may hold paths on the user's machine."""
    model.doc_string = model.graph.doc_string = None
    for node in model.graph.all_nodes():
        node.doc_string = None
        node.metadata_props.clear()
    model.metadata_props.update(
        {
            PREPROCESSING: preprocessing.model_dump_json(),
            THRESHOLD: str(threshold),
            "edge.input": _in_words(preprocessing),
        }
    )


def described_input(proto: onnx.ModelProto) -> Description | None:
    entries = {entry.key: entry.value for entry in proto.metadata_props}
    try:
        return Description(Preprocessing.model_validate_json(entries[PREPROCESSING]), float(entries[THRESHOLD]))
    except (KeyError, ValueError):
        return None


def _in_words(preprocessing: Preprocessing) -> str:
    picture = "(grey levels / 255 - mean) / std"
    if preprocessing.most_stretch > 1:
        picture += f", after a dull frame's contrast is stretched up to {preprocessing.most_stretch:g} times"
    if preprocessing.history:
        return f"Plane 0 is {picture}. Planes 1 and 2 are history: fill them with 0 for a picture with none."
    return f"The plane is {picture}." if preprocessing.shape[0] == 1 else f"Planes R, G and B are {picture}."
