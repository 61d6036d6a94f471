"""From an infrared small-target network to a verified engine on an embedded sensor."""

import os
from typing import TYPE_CHECKING, Any

# These libraries report usage over the network unless told not to before they load.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

if TYPE_CHECKING:
    from edge.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `edge --help` does not wait for NumPy and OpenCV.
    if name == "Detector":
        from edge.detector import Detector

        return Detector
    if name == "__version__":
        from importlib import metadata

        return metadata.version("cfgm-edge")
    raise AttributeError(f"module 'edge' has no attribute {name!r}")
