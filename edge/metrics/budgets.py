"""How much an engine may drift from FP32."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from edge.settings import Settings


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
    min_fps: PositiveFloat | None = None
    max_p99_ms: PositiveFloat | None = None
