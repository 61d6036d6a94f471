"""What a user asks of `edge build`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from edge.metrics.budgets import Budgets
from edge.settings import Settings
from edge.targets import Precision

DEFAULT_CHECKPOINT = "cfgmnet-edge"


class BuildRequest(Settings):
    target: str
    out: Path
    checkpoint: str | None = None
    onnx: Path | None = None
    reference: str | None = None
    data: tuple[Path, ...] = ()
    unlabelled: tuple[Path, ...] = ()
    keep: float | None = Field(default=None, gt=0, le=1)
    precision: Literal["auto"] | Precision = "auto"
    threshold: float | None = None
    calibration: str = "default"
    budgets: Budgets = Budgets()
    # Changes to the model's preprocessing, to its fine-tuning after pruning, and how to read an ONNX file.
    preprocessing: dict[str, Any] = Field(default_factory=dict)
    training: dict[str, Any] = Field(default_factory=dict)
    foreign: dict[str, Any] = Field(default_factory=dict)
