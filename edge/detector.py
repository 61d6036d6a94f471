"""The Python interface to a bundle."""

from pathlib import Path

from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.data.preprocess import Polarity
from edge.errors import GateFailed
from edge.progress import say
from edge.runtime.predictor import Predictor
from edge.runtime.registry import runtime_for
from edge.settings import changed
from edge.targets import Precision


class Detector(Predictor):
    """Call it with a frame. An engine that has not passed the gate on this machine is gated first.

    `window` and `polarity` replace the bundle's own. Use one Detector for each thread.
    """

    def __init__(
        self, bundle: str | Path, window: tuple[float, float] | None = None, polarity: Polarity | None = None
    ) -> None:
        self.bundle = Bundle(bundle)
        changes = {name: value for name, value in (("window", window), ("polarity", polarity)) if value}
        preprocessing = changed(self.bundle.manifest.preprocessing, changes)
        self.runtime = runtime_for(self.bundle.manifest.target)
        engines = Engines(self.bundle, self.runtime)
        self.precision, predictor = engines.verified() or _gated(engines)
        super().__init__(predictor.backend, preprocessing, predictor.threshold)

    def close(self) -> None:
        """Frees the engine now rather than when the Detector is collected."""
        self.backend.close()


def _gated(engines: Engines) -> tuple[Precision, Predictor]:
    from edge.gate.verify import verify

    say(f"{engines.bundle.folder} has not been verified on this machine. Gating it first.")
    report = verify(engines.bundle, engines.runtime)
    if verified := engines.verified():
        return verified
    failures = "; ".join(check.label for check in report.checks if not check.passed)
    raise GateFailed(f"{engines.bundle.folder} fails its gate on this machine ({failures}). See its report.html.")
