"""A model recipe: the network, its task, its input and how to train it."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from edge.data.preprocess import Preprocessing
from edge.metrics.task import TaskName
from edge.networks.specs import NetworkSpec
from edge.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class Phase(Settings):
    """A stretch of a run with one crop size. The last should use the engine's size."""

    until: Share = 1.0  # of the run
    crop: int = Field(default=256, ge=32)
    batch: PositiveInt = 8  # for each process


class Augmentation(Settings):
    """Each share is the probability that a crop gets that treatment."""

    on_target: Share = 0.6
    turn: bool = True  # vertical flips and quarter turns, besides horizontal flips
    zoom_share: Share = 0.2
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.6)
    gain_share: Share = 0.6
    gain: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.7)
    offset: NonNegativeFloat = 50  # levels, either way
    window_share: Share = 0.1  # windowed as a deep frame would be
    noise_share: Share = 0.25
    noise: NonNegativeFloat = 4  # levels, the largest standard deviation
    blank_share: Share = 0.02  # replaced by noise with no target


class Training(Settings):
    # How long: the first of these that is set.
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    epochs: PositiveInt = 100
    phases: tuple[Phase, ...] = Field(default=(Phase(),), min_length=1)
    learning_rate: PositiveFloat = 1e-3
    final_learning_rate: NonNegativeFloat = 1e-6
    warm_up: Share = 0.03
    weight_decay: NonNegativeFloat = 1e-4
    clip: PositiveFloat = 0.5
    ema: Share = 0.999
    distillation: NonNegativeFloat = 0.5  # weight of agreeing with the parent, when there is one
    compile: bool = False  # torch.compile on CUDA: minutes to start, then faster steps
    evaluations: PositiveInt = 4  # at most, on the tune frames; the best one is kept
    seed: int = Field(default=42, ge=0)
    augmentation: Augmentation = Augmentation()


class Recipe(Settings):
    task: TaskName = "small-target"
    threshold: float = Field(default=0.5, gt=0, lt=1)
    network: NetworkSpec
    preprocessing: Preprocessing = Preprocessing()
    training: Training = Training()
