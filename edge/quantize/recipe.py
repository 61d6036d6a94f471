"""The settings of calibration and quantization, which a user may give as a file."""

from typing import Any, Literal

import onnx_ir as ir
from pydantic import Field, NonNegativeFloat, model_validator

from edge.errors import EdgeError
from edge.graph.edit import is_named, weighted_layers
from edge.settings import Settings


class CalibrationRecipe(Settings):
    frames: int = Field(ge=1, le=4096)
    ranges: Literal["extremes", "percentile"]
    search_minutes: NonNegativeFloat = 5
    float_layers: tuple[str, ...] = ()
    fp32_layers: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _has_no_retired_key(cls, values: Any) -> Any:
        if isinstance(values, dict) and "screen" in values:
            raise ValueError("delete the `screen` line, since a graph's time no longer depends on the scene")
        return values

    def adding(self, float_layers: tuple[str, ...], fp32_layers: tuple[str, ...]) -> "CalibrationRecipe":
        """Returns the recipe with the names that a network declares as well."""
        both = {"float_layers": self.float_layers + float_layers, "fp32_layers": self.fp32_layers + fp32_layers}
        return self.model_copy(update=both)

    def check_names(self, model: ir.Model, model_name: str) -> None:
        """A misspelt name would leave in INT8 the very layer that the user meant to keep out."""
        layers = list(weighted_layers(model).values())
        for key, nodes in (("float_layers", layers), ("fp32_layers", list(model.graph))):
            for fragment in getattr(self, key):
                if not any(is_named(node, [fragment]) for node in nodes):
                    examples = ", ".join(layer.name or "" for layer in layers[:: len(layers) // 3 + 1])
                    raise EdgeError(
                        f"The calibration recipe's {key} holds {fragment!r}, which matches no layer of {model_name}. "
                        f"Remove it, or use part of a layer's name, such as: {examples}."
                    )
