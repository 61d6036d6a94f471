"""Decides which frames calibrate, tune and test a build."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edge.bundle.manifest import DataFacts, Role
from edge.data.datasets import load_dataset, load_datasets
from edge.data.demo import write_demo
from edge.data.samples import Sample, Splits, identify
from edge.data.unlabelled import load_unlabelled, scratch_folder, split_unlabelled
from edge.errors import EdgeError


@dataclass(frozen=True)
class Frames:
    labelled: Splits
    unlabelled: Splits
    is_demo: bool

    @classmethod
    def gather(cls, data: Sequence[Path], unlabelled: Sequence[Path]) -> "Frames":
        is_demo = not data and not unlabelled
        labelled = load_dataset(write_demo(scratch_folder() / "demo data")) if is_demo else load_datasets(data)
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
        """Never a frame that is scored, even if it comes again under another name."""
        both = self.labelled + self.unlabelled
        scored = {sample.identity().pixels for sample in self.labelled.tune + self.labelled.test}
        scored |= set() if self.labelled.test else {sample.identity().pixels for sample in both.tune + both.test}
        if pool := [sample for sample in both.train if sample.identity().pixels not in scored]:
            return pool
        raise EdgeError("No frames are left to calibrate on. Add training frames, or give --unlabelled.")

    def validation(self, trained_on: frozenset[str]) -> tuple[dict[Role, list[Sample]], DataFacts]:
        """The frames to score, less those that the model has seen."""
        main = self.labelled if self.labelled.test else self.unlabelled
        roles: dict[Role, list[Sample]] = {"tune": main.tune, "test": main.test}
        if main is self.labelled:
            roles["unlabelled"] = self.unlabelled.test
        seen = trained_on | {sample.identity().pixels for sample in self.calibration_pool()}
        fresh = {role: [s for s in samples if s.identity().pixels not in seen] for role, samples in roles.items()}
        for role in ("tune", "test"):
            if not fresh[role]:
                cause = f"The model was trained on every {role} frame" if roles[role] else f"There is no {role} frame"
                raise EdgeError(f"{cause}. Add frames that it has not seen.")
        facts = DataFacts(
            kind="demo" if self.is_demo else "labelled" if main is self.labelled else "unlabelled",
            sets=tuple(dict.fromkeys(sample.name.split("/")[0].split("#")[0] for sample in self.everything())),
            left_out=sum(len(roles[role]) - len(fresh[role]) for role in roles),
            frame_size=self.shared_size(),
        )
        return fresh, facts
