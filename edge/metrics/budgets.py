"""How much an engine may drift from FP32, and what it must reach in any case."""

import re
from typing import Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from edge.settings import Settings


class AlarmRate(NamedTuple):
    """A number of false alarms in each frame, or in each minute of video."""

    most: float
    per: Literal["frame", "minute"]

    @classmethod
    def parse(cls, text: str) -> "AlarmRate":
        parts = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)(e-\d+)?\s*/\s*(frame|min|minute)\s*", text.lower())
        if parts is None:
            raise ValueError("write it like 2/min or 0.1/frame")
        return cls(float(parts[1] + (parts[2] or "")), "frame" if parts[3] == "frame" else "minute")

    @property
    def metric(self) -> str:
        return f"false_alarms_per_{self.per}"


class DriftBudget(Settings):
    """Where there is a share and an allowance, the larger of the two applies."""

    miou: NonNegativeFloat = 0.5  # points
    lost_share: float = Field(default=0.01, ge=0, le=1)  # of the targets that FP32 finds
    lost: NonNegativeFloat = 1
    fa_share: NonNegativeFloat = 0.10
    fa: NonNegativeFloat = 5  # per million pixels
    false_alarms_share: NonNegativeFloat = 0.10
    false_alarms: NonNegativeFloat = 3
    # With no masks, every edge pixel that flips counts as a loss; against masks, half of them are gains.
    agreement_miou: NonNegativeFloat = 5
    # The camouflage task, on its 0 to 1 scale.
    s_measure: NonNegativeFloat = 0.005
    e_measure: NonNegativeFloat = 0.005
    f_measure: NonNegativeFloat = 0.01
    mae: NonNegativeFloat = 0.003


class Budgets(Settings):
    quantization: DriftBudget = DriftBudget()  # against the same weights in FP32
    total: DriftBudget = DriftBudget(  # pruning and quantization, against the reference
        miou=1.5,
        lost_share=0.02,
        lost=2,
        fa_share=0.25,
        fa=10,
        false_alarms_share=0.25,
        false_alarms=5,
        agreement_miou=15,
        s_measure=0.015,
        e_measure=0.015,
        f_measure=0.03,
        mae=0.01,
    )
    # Floors, so that a blind model cannot pass by matching a blind reference.
    min_pd: float = Field(default=50, ge=0, le=100)
    min_s_measure: float = Field(default=0.55, ge=0, le=1)
    # Floors, so that a model that fires everywhere cannot pass either. Working models are far from them.
    min_miou: float = Field(default=10, ge=0, le=100)
    max_coverage: float = Field(default=1, ge=0, le=100)  # The percentage of pixels flagged beyond labelled targets.
    max_stray_detections: NonNegativeFloat = 20  # In each frame, with labels.
    max_detections: NonNegativeFloat = 50  # In each frame, without labels.
    min_outlined: float = Field(default=10, ge=0, le=100)  # The percentage of unlabelled camouflage frames.
    max_false_alarms: str | None = None  # For example "2/min". It also chooses the threshold.
    min_fps: PositiveFloat | None = None
    max_p99_ms: PositiveFloat | None = None

    @field_validator("max_false_alarms")
    @classmethod
    def _is_a_rate(cls, text: str | None) -> str | None:
        if text is not None:
            AlarmRate.parse(text)
        return text

    @property
    def alarm_rate(self) -> AlarmRate | None:
        return None if self.max_false_alarms is None else AlarmRate.parse(self.max_false_alarms)
