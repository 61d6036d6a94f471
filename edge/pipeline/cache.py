"""Keeps each stage's result under a key made of everything that it depends on."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from edge.files import content_key, file_digest, write_whole
from edge.progress import say

TOOLS = (
    *("cfgm-edge", "torch", "onnx", "onnx-ir", "onnxscript", "nncf", "numpy"),
    *("onnxruntime", "onnxruntime-gpu", "opencv-python-headless", "av"),
)
CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(stage: str, dependencies: Any, compute: Callable[[], bytes], on_reuse: str | None = None) -> bytes:
    """Returns what `compute` gave for these dependencies. A file that is cut short or damaged is computed again."""
    path = cache_path(stage, dependencies)
    stored = path.read_bytes() if path.is_file() else b""
    checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    if checksum != hashlib.sha256(content).digest():
        content = compute()
        write_whole(path, hashlib.sha256(content).digest() + content)
    elif on_reuse:
        say(on_reuse)
    return content


def cached_json(stage: str, dependencies: Any, compute: Callable[[], Any]) -> Any:
    """Does the same for a result that JSON can hold."""
    return json.loads(cached(stage, dependencies, lambda: json.dumps(compute()).encode()))


def cache_path(stage: str, *dependencies: Any, suffix: str = "") -> Path:
    """Every key also covers edge's own source and the libraries' versions."""
    root = Path(os.environ.get("EDGE_CACHE") or user_cache_path("cfgm-edge"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds the user's weights and detections.
    (root / stage).mkdir(exist_ok=True)
    return root / stage / f"{content_key(source_digest(), tool_versions(), *dependencies)}{suffix}"


@cache
def source_digest() -> str:
    """Installs from a repository share one version number, so the source itself tells them apart."""
    package = Path(__file__).parents[1]
    return content_key([file_digest(path) for path in sorted(package.rglob("*.py"))])


@cache
def tool_versions() -> dict[str, str]:
    versions = {}
    for name in TOOLS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
