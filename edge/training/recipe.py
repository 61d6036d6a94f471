"""A model recipe: the network, its task, its input and how to train it."""

from typing import Annotated, Literal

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
    on_decoy: Share = 0.0  # Of the other crops, these hold one of the spots that look most like a target.
    turn: bool = True  # This adds vertical flips and quarter turns to the horizontal flips.
    # The masks of the data sets with these folder names are off centre in one direction, which a flip would reverse.
    # Most of their crops stay upright, and the others teach no outline.
    upright_outlines: tuple[str, ...] = ()
    zoom_share: Share = 0.2
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.6)
    zoom_masks: bool = True  # If false, only frames with boxes are zoomed, since zooming roughens an outline.
    tilt_share: Share = 0.0  # These are turned by any angle and zoomed a little, and teach no outline.
    gain_share: Share = 0.6
    gain: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.7)
    offset: NonNegativeFloat = 50  # grey levels, either way
    dark_share: Share = 0.0  # These get a fifth to a half of the gain.
    window_share: Share = 0.1  # These get the automatic gain of a high-bit-depth frame.
    noise_share: Share = 0.25
    noise: NonNegativeFloat = 4  # This is the largest standard deviation, in grey levels.
    sharpen_share: Share = 0.0  # These get the detail enhancement that rings a bright spot with a dark halo.
    blank_share: Share = 0.02  # These are replaced by noise with no target.
    small_frame_share: Share = 0.0  # These are cut down to a small frame, and padded as it would be.
    plant_share: Share = 0.0  # These get a faint generated target.
    crowd_share: Share = 0.0  # These get many bright ones.
    neighbour_share: Share = 0.0  # In these crops of stills with masks, a target gets a copy of itself close by.
    distractor_share: Share = 0.0  # These crops of stills are tilted, enlarged and maybe inverted, and teach no target.
    # For each data set with masks, by its folder's name: these crops get targets from other frames of that set.
    transplant_shares: dict[str, Share] = Field(default_factory=dict)
    transplant_donors: dict[str, str] = Field(default_factory=dict)  # A set may get another set's targets instead.
    # The rest apply only to a model with history.
    forget_share: Share = 0.08  # These crops of videos are shown as stills.
    pose_share: Share = 0.5  # These empty crops of stills are shown as a video in which nothing moves.
    pan_share: Share = 0.25  # Of crops with history, these have a background that is a little out of place.
    moving_plant_share: Share = 0.12  # Of crops with history, these get a faint generated target that moves.


class Training(Settings):
    # How long: the first of these that is set.
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    epochs: PositiveInt = 100
    phases: tuple[Phase, ...] = Field(default=(Phase(),), min_length=1)
    trained_layers: tuple[str, ...] = ()  # If any layers or blocks are named, all the others stay as they are.
    freeze_batch_norm: bool = False  # If true, batch norms keep the statistics that the run starts with.
    optimizer: Literal["muon", "adamw"] = "muon"  # Muon takes the hidden convolutions, and AdamW always the rest.
    learning_rate: PositiveFloat = 1e-3
    final_learning_rate: NonNegativeFloat = 1e-6
    warm_up: Share = 0.03
    schedule: Literal["linear", "cosine"] = "linear"  # The linear one holds the rate for 30% of the run first.
    weight_decay: NonNegativeFloat = 1e-4
    clip: PositiveFloat = 0.5
    ema: Share = 0.999
    distillation: NonNegativeFloat = 0.5  # weight of agreeing with the parent, when there is one
    compile: bool = False  # torch.compile on CUDA: minutes to start, then faster steps
    evaluations: PositiveInt = 4  # at most, on the tune frames; the best one is kept
    seed: int = Field(default=42, ge=0)
    # Frames of the data sets with these folder names are drawn this many times as often as others.
    data_weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    ignore_faint_movers: bool = False  # If true, a faint moving spot that has no box counts neither way.
    augmentation: Augmentation = Augmentation()


class Recipe(Settings):
    task: TaskName = "small-target"
    threshold: float = Field(default=0.5, gt=0, lt=1)
    network: NetworkSpec
    preprocessing: Preprocessing = Preprocessing()
    training: Training = Training()
