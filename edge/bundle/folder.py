"""Opens a bundle, and replaces one so that a failure leaves the old one as it was."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from edge.bundle.manifest import FORMAT_VERSION, Manifest
from edge.errors import EdgeError
from edge.files import file_digest
from edge.progress import say
from edge.settings import validate
from edge.targets import Precision

MANIFEST, REPORT, PAGE, ENGINES = "manifest.json", "report.json", "report.html", "engines"
OWN_ENTRIES = (
    *(f"model.{precision}.onnx" for precision in get_args(Precision)),
    MANIFEST,
    REPORT,
    PAGE,
    ENGINES,
    "validation",
    ".*",
)


def graph_file(precision: Precision) -> str:
    return f"model.{precision}.onnx"


class Bundle:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()  # a deployment may switch the `current` link at any time
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise EdgeError(f"{folder} is not a bundle: it has no {MANIFEST}. Make one with `edge build`.")
        content = (self.folder / MANIFEST).read_bytes()
        try:
            values = json.loads(content)
            is_newer = values["format"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise EdgeError(f"{path} is damaged. Copy or build the bundle again.") from None
        if is_newer:
            raise EdgeError(f"{folder} was built by a newer release of edge. Upgrade edge.")
        self.manifest = validate(Manifest, values, path)
        self.digest = hashlib.sha256(content).hexdigest()

    def warn_if_demo(self) -> None:
        if self.manifest.data.kind == "demo":
            say(str(self.manifest.data.caveat))

    def check_files(self, *names: str) -> None:
        """All of them, if none is named."""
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


def failed_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.failed")


def check_replaceable(folder: Path) -> None:
    """Only a bundle, with nothing else in it, may be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        is_bundle = {"format", "graphs", "files"} <= set(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        is_bundle = False
    if not is_bundle:
        raise EdgeError(f"{folder} exists and is not a bundle. Give --out another name.")
    for path in folder.iterdir():
        if not any(path.match(own) for own in OWN_ENTRIES) or (path.name.startswith(".") and path.is_dir()):
            raise EdgeError(f"{path} is not part of the bundle and would be lost. Move it, or give another --out.")


@contextmanager
def draft_of(out: Path) -> Iterator[Path]:
    """An empty folder beside `out`, which is gone afterwards unless `publish` has moved it."""
    from filelock import FileLock, Timeout

    out.parent.mkdir(parents=True, exist_ok=True)
    draft, lock = out.with_name(f".{out.name}.draft"), FileLock(out.with_name(f".{out.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EdgeError(f"Another build is writing {out}. Wait for it, or give another --out.") from None
    try:
        _settle(out)
        shutil.rmtree(draft, ignore_errors=True)  # from a build that was killed
        draft.mkdir()
        (draft / ".gitignore").write_text("# A bundle holds your imagery.\n*\n")
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()


def publish(draft: Path, folder: Path) -> None:
    check_replaceable(folder)
    _settle(folder)
    try:
        if folder.exists():
            folder.rename(_set_aside(folder))
        draft.rename(folder)
    finally:
        _settle(folder)


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.replaced")


def _settle(folder: Path) -> None:
    """Finishes or undoes a swap, whenever it was cut short."""
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)
    shutil.rmtree(_set_aside(folder), ignore_errors=True)
