"""Keeps each stage's result under a key made of everything that it depends on."""

import json
import os
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

import edge
from edge.files import content_key, file_digest, write_whole

TOOLS = ("cfgm-edge", "torch", "onnx", "onnxscript", "nncf", "numpy")


def cache_path(stage: str, *dependencies: Any, suffix: str = "") -> Path:
    root = Path(os.environ.get("EDGE_CACHE") or user_cache_path("cfgm-edge"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the user's weights and detections
    (root / stage).mkdir(exist_ok=True)
    return root / stage / f"{content_key(tool_versions(), *dependencies)}{suffix}"


def remembered(stage: str, dependencies: Any, compute: Callable[[], Any]) -> Any:
    """For a result that JSON can hold."""
    if not (path := cache_path(stage, dependencies, suffix=".json")).exists():
        write_whole(path, json.dumps(compute()))
    return json.loads(path.read_bytes())


@cache
def code_digest(*patterns: str) -> str:
    """Of the source behind a stage: installs from a repository share one version number."""
    package = Path(edge.__file__).parent
    return content_key([file_digest(path) for pattern in patterns for path in sorted(package.glob(pattern))])


@cache
def tool_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in TOOLS}
