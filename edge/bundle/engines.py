"""A bundle's compiled engines, and the record of which one passed the gate on which device."""

import hashlib
import json
import platform
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path

from edge.bundle.folder import ENGINES, Bundle, graph_file
from edge.files import content_key, write_whole
from edge.progress import say
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor
from edge.targets import Precision


class Engines:
    """Files are named for the graph, the runtime's version and the hardware, so a stranger is never loaded."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.bundle, self.runtime, self._folder = bundle, runtime, bundle.folder / ENGINES
        self._place = runtime.name, runtime.device
        self._record = self._folder / f"verified.{content_key(bundle.digest, self._place, _machine())}.json"
        self._digests: dict[Precision, str] = {}

    def predictor(self, precision: Precision) -> Predictor:
        """Compiles the graph unless a whole engine for it is at hand."""
        engine = self._stored(precision)
        if engine is None:
            say(f"Compiling the {precision.upper()} graph with {self.runtime.name}.")
            timings = self._folder / f"timings.{content_key(self._place)}.cache"
            engine = self.runtime.compile(self.bundle.graph(precision), timings)
            if not self.runtime.is_simulated:
                write_whole(self._folder / f"{self._stem(precision)}.{_digest(engine)}.engine", engine)
        self._digests[precision] = _digest(engine)
        return self._loaded(engine)

    def inherit(self, earlier: Path) -> None:
        """Takes what still fits from another bundle: TensorRT needs minutes to compile a graph again."""
        for pattern in ("*.cache", *(f"{self._stem(precision)}.*.engine" for precision in self.bundle.manifest.graphs)):
            for path in (earlier / ENGINES).glob(pattern):
                write_whole(self._folder / path.name, path.read_bytes())

    def verified(self) -> tuple[Precision, Predictor] | None:
        """Returns the very engine that passed the gate on this machine, under this release of edge."""
        try:
            record = json.loads(self._record.read_bytes())
            precision, digest = record["precision"], record["engine"]
            engine = self._stored(precision, digest) if record["edge"] == metadata.version("cfgm-edge") else None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        self.bundle.check_files(graph_file(precision))
        return None if engine is None else (precision, self._loaded(engine))

    def gating(self) -> AbstractContextManager[object]:
        """Returns a lock, so that of several threads or processes one gates and the others then find its record."""
        from filelock import FileLock

        return FileLock(self._folder / "gating.lock")

    def record(self, precision: Precision, passed: bool) -> None:
        if passed and not self.runtime.is_simulated:
            record = {"precision": precision, "engine": self._digests[precision], "edge": metadata.version("cfgm-edge")}
            write_whole(self._record, json.dumps(record))
        else:
            self._record.unlink(missing_ok=True)

    def _stem(self, precision: Precision) -> str:
        return f"{precision}.{content_key(self.bundle.manifest.files[graph_file(precision)], self._place)}"

    def _stored(self, precision: Precision, digest: str = "*") -> bytes | None:
        for path in self._folder.glob(f"{self._stem(precision)}.{digest}.engine"):
            engine = path.read_bytes()
            if path.stem.endswith(_digest(engine)):
                return engine
        return None

    def _loaded(self, engine: bytes) -> Predictor:
        manifest = self.bundle.manifest
        return Predictor(self.runtime.load(engine), manifest.preprocessing, manifest.threshold)


def _digest(engine: bytes) -> str:
    return hashlib.sha256(engine).hexdigest()[:16]


def _machine() -> list[str]:
    """Boards flashed from one image share a machine id and a host name, but not a serial number."""
    sources = [Path("/etc/machine-id"), Path("/proc/device-tree/serial-number")]
    return [path.read_text() for path in sources if path.exists()] or [platform.node()]
