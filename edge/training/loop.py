"""The one training loop: from scratch, from a checkpoint, or distilling a parent."""

import copy
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from edge.data.samples import Splits, identify, training_keys
from edge.errors import EdgeError
from edge.files import content_key
from edge.networks.base import Network
from edge.progress import progress, say
from edge.training.allocator import keep_freed_memory
from edge.training.checkpoint import Checkpoint, Provenance, Run, flush_subnormals
from edge.training.crops import Crops
from edge.training.loader import crop_loader, worker_count
from edge.training.objective import Objective, layers_named
from edge.training.processes import Processes, joined_processes
from edge.training.recipe import Phase, Recipe
from edge.training.scenes import Scenes
from edge.training.start import ignoring_history
from edge.training.state import TrainingState
from edge.training.torch_backend import best_device, device_name
from edge.training.tuning import Tuning

STEPS_BETWEEN_LOSS_READINGS = 20  # Reading the loss waits for the GPU.


def train(
    start: Checkpoint,
    data: Splits,
    out: Path,
    parent: Checkpoint | None = None,
    half: bool = False,
    stored_recipe: Recipe | None = None,
) -> None:
    """Trains `start` by its recipe and writes the best weights to `out`. The same call resumes a killed run."""
    _check(start, data)
    keep_freed_memory()
    before = parent or start
    if _leaves_history_untaught(start.recipe, data):
        say("No training frame is from a video, so the network will treat each frame of a video as a still.")
        start = ignoring_history(start)
    key = content_key(start.digest(), start.recipe.model_dump(), identify(data.train + data.tune), parent is None)
    resume_file = out.with_name(f"{out.name}.{key[:8]}.resume")
    with joined_processes() as processes:
        trainer = _Trainer(start, data, parent, processes)
        saved = processes.from_leader(resume_file.read_bytes() if processes.leads and resume_file.exists() else None)
        if saved is not None:
            trainer.state.restore(saved, resume_file)
            say(f"Resuming at step {trainer.state.position.steps}.")
        trainer.run(resume_file)
        if not processes.leads:
            return
    position = trainer.state.position
    run = Run(
        data=tuple(dict.fromkeys(sample.name.split("/")[0] for sample in data.train)),
        frames=len(data.train),
        steps=position.steps,
        crops=position.crops,
        minutes=round(position.seconds / 60, 2),
        device=device_name(trainer.device),
        distilled=parent is not None,
        tune=position.best_tune,
    )
    trained_on = tuple(sorted({*start.provenance.trained_on, *training_keys(data.train)}))
    trainer.state.average.load_state_dict(position.best_weights)
    provenance = Provenance(runs=(*start.provenance.runs, run), trained_on=trained_on)
    Checkpoint(stored_recipe or start.recipe, trainer.state.average, provenance).save(out, half)
    resume_file.unlink(missing_ok=True)

    tuning = trainer.tuning
    say(f"Wrote {out}, with the weights of step {position.best_step}.")
    if before.provenance.runs:
        say(f"Tune frames before: {tuning.described(tuning.scores(before.network, before.recipe))}")
    say(f"Tune frames after: {tuning.described(position.best_tune)}")


def _check(start: Checkpoint, data: Splits) -> None:
    if not data.train or not data.tune:
        raise EdgeError("There are too few frames to train on some and tune on others. Add frames.")
    multiple = start.network.size_multiple
    for size in (*start.recipe.preprocessing.size, *(phase.crop for phase in start.recipe.training.phases)):
        if size % multiple:
            raise EdgeError(f"The recipe has a size or crop of {size}. Use multiples of {multiple}.")
    layers_named(start.network, start.recipe.training.trained_layers)  # It refuses a typing error at once.


def _leaves_history_untaught(recipe: Recipe, data: Splits) -> bool:
    """The weights that read history would stay as they are while all others move, and would then do harm on video."""
    moves_freely = not recipe.training.freeze_batch_norm and not recipe.training.trained_layers
    return recipe.preprocessing.history and moves_freely and not any(sample.clip for sample in data.train)


class _Trainer:
    def __init__(self, start: Checkpoint, data: Splits, parent: Checkpoint | None, processes: Processes) -> None:
        self.recipe, self.settings = start.recipe, start.recipe.training
        self.processes, self.device = processes, best_device()
        self.scenes = Scenes(
            data.train, self.recipe.preprocessing, self.settings.data_weights, self.settings.ignore_faint_movers
        )
        self.tuning = Tuning(data.tune, self.recipe, parent)
        self.state = TrainingState(self._placed(start.network), self.settings)
        teacher = dataclasses.replace(parent, network=self._placed(parent.network)) if parent else None
        self.objective: torch.nn.Module = Objective(self.state.network, self.recipe, teacher)
        if processes.count > 1:
            # The leader's batch statistics are the ones kept, so no step needs to wait for a copy of them.
            option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
            self.objective = DistributedDataParallel(self.objective, **{option: False})  # type: ignore[arg-type]
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            cv2.setNumThreads(0)  # Its thread pool would not survive the fork into loading processes.
            if self.settings.compile:
                from torch._inductor import config

                config.triton.mix_order_reduction = False  # Torch 2.11 fails an assertion in this fusion.
                self.objective.compile(mode="reduce-overhead", dynamic=False)

    def run(self, resume_file: Path) -> None:
        position, note = self.state.position, ""
        with progress("Training") as update:
            for batch, done in self._batches():
                torch.manual_seed(self.settings.seed + position.steps)  # A resumed run then draws the same numbers.
                loss = self.objective(*(part.to(self.device, non_blocking=True) for part in batch))
                if position.steps % STEPS_BETWEEN_LOSS_READINGS == 0:
                    note = self._note(loss.item(), done)
                self.state.step(loss, done)
                position.crops += len(batch[0]) * self.processes.count
                if self.processes.leads:
                    update(done, note)
                    affordable = position.crops // len(self.tuning.samples)  # Scoring must not outlast a short run.
                    if position.evaluations < min(int(done * self.settings.evaluations), affordable):
                        self._evaluate()
                    self.state.save_if_due(resume_file)
        if self.processes.leads:
            self._evaluate()

    def _note(self, loss: float, done: float) -> str:
        if not math.isfinite(loss):
            raise EdgeError("Training diverged. Give a lower --learning-rate.")
        position = self.state.position
        note = f"step {position.steps}, loss {loss:.3f}"
        if not done:
            return note
        minutes, seconds = divmod(round(position.seconds * (1 - done) / done), 60)
        return f"{note}, {minutes}:{seconds:02d} left"

    def _placed(self, network: Network) -> Network:
        return copy.deepcopy(network).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _done(self) -> float:
        position, settings = self.state.position, self.settings
        if settings.minutes:  # every process must stop at the same step, so one clock decides
            return self.processes.from_leader(position.seconds / (60 * settings.minutes))
        if settings.steps:
            return position.steps / settings.steps
        return position.crops / (settings.epochs * len(self.scenes.samples))

    def _batches(self) -> Iterator[tuple[list[torch.Tensor], float]]:
        """Each batch, and the share of the run that is done before it."""
        for phase in self.settings.phases:
            end = 1.0 if phase is self.settings.phases[-1] else phase.until
            if self._done() >= end:
                continue
            last = None  # the first step, which may compile, is not charged to the run's minutes
            for batch in self._loader(phase):
                if (done := self._done()) >= end:
                    break
                yield batch, done
                now = time.monotonic()
                self.state.position.seconds += now - (last or now)
                last = now

    def _loader(self, phase: Phase) -> DataLoader:
        first = self.state.position.crops + self.processes.rank * phase.batch
        starts = itertools.count(first, phase.batch * self.processes.count)
        batches = (list(range(start, start + phase.batch)) for start in starts)
        crops = Crops(self.scenes, self.recipe.preprocessing, self.settings, phase.crop)
        return crop_loader(crops, batches, worker_count(self.device))

    def _evaluate(self) -> None:
        position, average = self.state.position, self.state.average
        flush_subnormals(average)
        scores = self.tuning.scores(average, self.recipe)
        say(f"Step {position.steps}, tune frames: {self.tuning.described(scores)}")
        position.evaluations += 1
        if not position.best_tune or self.tuning.merit(scores) >= self.tuning.merit(position.best_tune):
            position.best_tune, position.best_step = scores, position.steps
            position.best_weights = {name: value.to("cpu", copy=True) for name, value in average.state_dict().items()}
