"""From an infrared small-target network to a verified engine on an embedded sensor."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries report usage over the network unless told not to before they load.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

if TYPE_CHECKING:
    from edge.api import build, compare, evaluate
    from edge.detector import Detector
    from edge.errors import EdgeError, GateFailed

__all__ = ["Detector", "EdgeError", "GateFailed", "build", "compare", "evaluate"]
_MODULES = {
    "Detector": "detector",
    "EdgeError": "errors",
    "GateFailed": "errors",
    "build": "api",
    "compare": "api",
    "evaluate": "api",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `edge --help` does not wait for NumPy and OpenCV."""
    if name in _MODULES:
        return getattr(import_module(f"edge.{_MODULES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("cfgm-edge")
    raise AttributeError(f"module 'edge' has no attribute {name!r}")
