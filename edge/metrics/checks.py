"""One line of the gate: a measured value beside its limit."""

from typing import Literal

from pydantic import Field, computed_field

from edge.settings import Settings

SLACK = 1e-9  # A value that sits on its limit passes, whatever rounding did to it.
Against = Literal["absolute", "quantization", "total"]
FrameKind = Literal["unlabelled", "dim"]


class Check(Settings):
    name: str
    label: str
    value: float
    limit: float
    is_floor: bool = False
    interval: tuple[float, float] | None = None
    needed: int = 0  # About this many targets (frames, for camouflage) would resolve the budget.
    view_noise: float | None = Field(default=None, exclude=True)  # This is the standard error of a mean over views.
    against: Against = Field(default="absolute", exclude=True)
    frames: tuple[FrameKind, ...] = Field(default=(), exclude=True)  # It is empty for the test frames as they are.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def scope(self) -> str:
        return ", ".join((self.against, *self.frames))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.allows(self.value)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def resolved(self) -> bool:
        """Whether the whole interval lies on one side of the limit."""
        return self.interval is None or self.allows(self.interval[0]) == self.allows(self.interval[1])

    @property
    def result(self) -> str:
        if not self.passed:
            return "FAIL"
        return "pass" if self.resolved else "pass, unresolved"

    def allows(self, value: float) -> bool:
        return value >= self.limit - SLACK if self.is_floor else value <= self.limit + SLACK
