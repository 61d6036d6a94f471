"""Decides which frames calibrate, tune and test a build."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge.bundle.manifest import DataFacts, Role
from edge.data.datasets import load_datasets
from edge.data.demo import write_demo
from edge.data.samples import Sample, Splits, TrainedOn, identify
from edge.data.unlabelled import load_unlabelled, scratch_folder, split_unlabelled
from edge.errors import EdgeError


@dataclass(frozen=True)
class Frames:
    labelled: Splits
    unlabelled: Splits
    is_demo: bool

    @classmethod
    def gather(
        cls, data: Sequence[Path], unlabelled: Sequence[Path], classes: Sequence[str] = (), empty: Sequence[Path] = ()
    ) -> "Frames":
        if empty and not data:
            raise EdgeError("--empty frames show no target, so a blind engine would pass on them. Add --data.")
        is_demo = not data and not unlabelled
        roots = [write_demo(scratch_folder() / "demo data")] if is_demo else data
        labelled = load_datasets(roots, classes, empty)
        frames = cls(labelled, split_unlabelled(load_unlabelled(unlabelled), bool(data)), is_demo)
        identify(frames.everything())
        return frames

    def everything(self) -> list[Sample]:
        both = self.labelled + self.unlabelled
        return both.train + both.tune + both.test

    def shared_size(self) -> tuple[int, int] | None:
        sizes = {sample.identity().size for sample in self.everything()}
        return sizes.pop() if len(sizes) == 1 else None

    def calibration_pool(self) -> list[Sample]:
        """It never holds a frame that is scored, even one that comes again under another name."""
        scored = {sample.identity().pixels for sample in self._scored.tune + self._scored.test}
        pool = [sample for sample in (self.labelled + self.unlabelled).train if sample.identity().pixels not in scored]
        if not pool:
            raise EdgeError("No frames are left to calibrate on. Add training frames, or give --unlabelled.")
        return pool

    def validation(self, trained_on: Iterable[str]) -> tuple[dict[Role, list[Sample]], DataFacts]:
        """Returns the frames to score, less those that the model has seen."""
        roles: dict[Role, list[Sample]] = {"tune": self._scored.tune, "test": self._scored.test}
        if self.labelled.test:
            roles["unlabelled"] = self.unlabelled.test
        trained = TrainedOn(trained_on)
        calibrated = {sample.identity().pixels for sample in self.calibration_pool()}
        unused = {role: [s for s in group if s.identity().pixels not in calibrated] for role, group in roles.items()}
        fresh = {role: [sample for sample in group if sample not in trained] for role, group in unused.items()}
        for role in ("tune", "test"):
            if not self.labelled.test:  # Agreement claims no accuracy, so training frames can still show it.
                fresh[role] = fresh[role] or unused[role]
            if not fresh[role]:
                cause = f"The model was trained on every {role} frame" if roles[role] else f"There is no {role} frame"
                raise EdgeError(f"{cause}. Add frames that it has not seen.")
        facts = DataFacts(
            kind="demo" if self.is_demo else "labelled" if self.labelled.test else "unlabelled",
            sets=tuple(dict.fromkeys(sample.name.split("/")[0].split("#")[0] for sample in self.everything())),
            left_out=sum(len(roles[role]) - len(fresh[role]) for role in roles),
            frame_size=self.shared_size(),
            test_frames=len(fresh["test"]),
            trained_on=sum(sample in trained for sample in fresh["test"]),
        )
        return fresh, facts

    @property
    def _scored(self) -> Splits:
        return self.labelled if self.labelled.test else self.unlabelled
