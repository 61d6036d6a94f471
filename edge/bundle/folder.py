"""Opens a bundle."""

import hashlib
import json
from pathlib import Path
from typing import Any

from edge.bundle.manifest import parse_manifest
from edge.errors import EdgeError
from edge.files import file_digest
from edge.progress import say
from edge.targets import Precision

MANIFEST, REPORT, PAGE, ENGINES = "manifest.json", "report.json", "report.html", "engines"


def graph_file(precision: Precision) -> str:
    return f"model.{precision}.onnx"


class Bundle:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()  # A deployment may switch the `current` link at any time.
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise EdgeError(f"{folder} is not a bundle: it has no {MANIFEST}. Make one with `edge build`.")
        content = (self.folder / MANIFEST).read_bytes()
        self.manifest = parse_manifest(content, path)
        self.digest = hashlib.sha256(content).hexdigest()

    def warn_if_demo(self) -> None:
        if self.manifest.data.kind == "demo":
            say(str(self.manifest.data.caveat))

    def check_files(self, *names: str) -> None:
        """Checks the named files against the manifest, or all of them if none is named."""
        for name in names or self.manifest.files:
            path = self.folder / name
            if not path.is_file() or file_digest(path) != self.manifest.files.get(name):
                raise EdgeError(f"{path} is missing or has changed since the build. Copy or build the bundle again.")

    def last_report(self) -> dict[str, Any]:
        try:
            return json.loads((self.folder / REPORT).read_bytes())
        except (OSError, ValueError):
            raise EdgeError(f"{self.folder / REPORT} is missing or damaged. Run `edge verify`.") from None

    def graph(self, precision: Precision) -> bytes:
        self.check_files(graph_file(precision))
        return (self.folder / graph_file(precision)).read_bytes()
