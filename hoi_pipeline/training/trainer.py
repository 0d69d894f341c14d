"""The training loop. Every random draw follows from the seed and the step, so a resumed run is exact."""

import io
import math
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline import signals
from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.devices import has_bf16
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.cuda_graphs import CudaGraphBackpropagator, should_use_cuda_graphs
from hoi_pipeline.training.gradients import Backpropagator
from hoi_pipeline.training.optimizers import OPTIMIZER_TYPES, AdamW, Optimizer
from hoi_pipeline.training.tasks.base import Examples, Indices, Task

CHECKPOINT_INTERVAL_SECONDS = 30
_VALIDATION_COUNT = 8
"""The number of validations in a run with `keep=last`."""
_MAX_PENDING_STEPS = 16
"""Losses stay on the device for up to this many steps, because reading one synchronises the CPU with the GPU."""
_WARMUP_FRACTION = 0.1
_AUXILIARY_LEARNING_RATE = 0.005
_AUXILIARY_WEIGHT_DECAY = 0.3
"""The values of recognition's `default` recipe, with which the object networks were tuned."""

type EpochLog = dict[str, float]


@dataclass(frozen=True)
class BestEpoch:
    """The epoch (from 1) with the highest validation score, and a copy of its weights."""

    epoch: int
    score: float
    weights: dict[str, Tensor]


@dataclass
class TrainerState:
    """The progress of a run. `log` has a row for each finished epoch; `partial_means` is the current epoch's."""

    step: int = 0
    seconds: float = 0
    log: list[EpochLog] = field(default_factory=list)
    partial_means: dict[str, float] = field(default_factory=dict)
    best_epoch: BestEpoch | None = None

    def to_checkpoint(self) -> dict[str, Any]:
        """Return the checkpoint's `history` entry. Its keys are a stored format."""
        best = {}
        if self.best_epoch:
            best = {"score": self.best_epoch.score, "epoch": self.best_epoch.epoch, "weights": self.best_epoch.weights}
        return {"step": self.step, "seconds": self.seconds, "log": self.log, "sums": self.partial_means, "best": best}

    @classmethod
    def from_checkpoint(cls, stored: dict[str, Any]) -> Self:
        best = stored["best"]
        return cls(
            step=stored["step"],
            seconds=stored["seconds"],
            log=stored["log"],
            partial_means=stored["sums"],
            best_epoch=BestEpoch(epoch=best["epoch"], score=best["score"], weights=best["weights"]) if best else None,
        )


def compute_learning_rate(settings: TrainSettings, step: int, step_count: int, epoch: int) -> float:
    """Return the learning rate at the midpoint of `step`. `step` and `epoch` count from 0."""
    if settings.schedule == "steps":
        passed_milestones = [milestone for milestone in settings.milestones if epoch >= milestone]
        return settings.learning_rate * 0.1 ** len(passed_milestones)
    progress = (step + 0.5) / step_count
    warmup_fraction = _WARMUP_FRACTION if settings.schedule == "one-cycle" else 0
    if progress < warmup_fraction:
        return settings.learning_rate * (progress / warmup_fraction)
    angle = math.pi * (progress - warmup_fraction) / (1 - warmup_fraction)
    return settings.learning_rate * (1 + math.cos(angle)) / 2


def seed_torch(*keys: int) -> None:
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    # torch.manual_seed also records a stack trace for each device type that is not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _build_optimizers(task: Task) -> dict[str, Optimizer]:
    """Return the optimizers by their key in a checkpoint."""
    auxiliary = task.list_auxiliary_parameters()
    auxiliary_ids = {id(parameter) for parameter in auxiliary}
    parameters = [parameter for parameter in task.network.parameters() if id(parameter) not in auxiliary_ids]
    optimizers = {"optimizer": OPTIMIZER_TYPES[task.settings.optimizer](parameters, task.settings.weight_decay)}
    if auxiliary:
        optimizers["auxiliary_optimizer"] = AdamW(auxiliary, _AUXILIARY_WEIGHT_DECAY)
    return optimizers


class Trainer:
    """Trains `task.network`, resuming from `checkpoint` if that file exists. `use_compiler` is `--compile`.

    Training stops after `schedule_fraction` of the epochs, with the learning rates of the whole schedule.
    """

    def __init__(
        self,
        task: Task,
        examples: Examples,
        train_indices: Indices,
        validation_indices: Indices,
        *,
        seed: int,
        checkpoint: Path | None = None,
        use_compiler: bool = False,
        schedule_fraction: float = 1,
    ) -> None:
        assert task.settings.epochs
        assert task.settings.batch_size
        self.task = task
        self.examples = examples
        self.train_indices = train_indices
        self.validation_indices = validation_indices
        self.seed = seed
        self.checkpoint_path = checkpoint
        self.optimizers = _build_optimizers(task)
        task.prepare_training(examples, train_indices)
        self.use_mixed_precision = task.settings.precision == "mixed" and has_bf16(task.device)
        self.uses_cuda_graphs = should_use_cuda_graphs(task, use_compiler=use_compiler)
        backpropagator_type = CudaGraphBackpropagator if self.uses_cuda_graphs else Backpropagator
        self.backpropagator = backpropagator_type(
            task.network, task.device, use_mixed_precision=self.use_mixed_precision, use_compiler=use_compiler
        )
        self.device_examples = task.upload_examples(examples, fixed_shapes=use_compiler or self.uses_cuda_graphs)
        self.pending_losses: list[dict[str, Tensor]] = []
        self.training_items = task.list_training_items(examples, train_indices)
        self._scheduled_epochs = task.settings.epochs
        self.epochs = max(1, round(schedule_fraction * task.settings.epochs))
        # Batches have nearly equal sizes, because batch norm fails on a last batch of one.
        self.steps_per_epoch = max(1, round(len(self.training_items) / task.settings.batch_size))
        self.state = TrainerState()
        if checkpoint and checkpoint.exists():
            self._load_checkpoint(checkpoint)

    @property
    def selected_epoch(self) -> int:
        """The epoch (from 1) whose weights the network has after `run`."""
        return self.state.best_epoch.epoch if self.state.best_epoch else self.epochs

    def run(self, on_epoch: Callable[[EpochLog], None] = lambda row: None) -> TrainerState:
        """Train the remaining epochs, and leave the network in evaluation mode with the selected epoch's weights."""
        with signals.defer_stop():
            self._train_epochs(on_epoch)
        if self.state.best_epoch:
            self.task.network.load_state_dict(self.state.best_epoch.weights)
        self.task.network.eval()
        return self.state

    def _train_epochs(self, on_epoch: Callable[[EpochLog], None]) -> None:
        state = self.state
        last_step_time = time.perf_counter()
        last_checkpoint_time = last_step_time
        for epoch in range(state.step // self.steps_per_epoch, self.epochs):
            shuffled_items = np.random.default_rng([self.seed, epoch]).permutation(self.training_items)
            batches = np.array_split(shuffled_items, self.steps_per_epoch)
            self.task.network.train()
            for batch in batches[state.step % self.steps_per_epoch :]:
                self._train_step(batch, epoch)
                state.step += 1
                if len(self.pending_losses) >= _MAX_PENDING_STEPS:
                    self._flush_losses(epoch)
                if state.step % self.steps_per_epoch == 0:
                    self._finish_epoch(epoch)
                now = time.perf_counter()
                state.seconds += now - last_step_time
                last_step_time = now
                if signals.is_stop_requested() or now - last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                    self._flush_losses(epoch)
                    self._save_checkpoint()
                    signals.raise_if_stop_requested()
                    last_checkpoint_time = now
            on_epoch(state.log[-1])

    def _train_step(self, batch: NDArray[Any], epoch: int) -> None:
        settings = self.task.settings
        step = self.state.step
        learning_rate = compute_learning_rate(settings, step, self._scheduled_epochs * self.steps_per_epoch, epoch)
        learning_rates = {
            "optimizer": learning_rate,
            "auxiliary_optimizer": _AUXILIARY_LEARNING_RATE * learning_rate / settings.learning_rate,
        }
        self.backpropagator.clear_gradients()
        micro_batch_count = max(1, round(len(batch) / (settings.micro_batch_size or len(batch))))
        totals: dict[str, Tensor] = {}
        for index, micro_batch in enumerate(np.array_split(batch, micro_batch_count)):
            # Reseeding keeps the sampling independent of the random numbers that the object networks consume.
            seed_torch(self.seed, 1 + index, step)
            arguments = self.task.build_batch(self.device_examples, micro_batch)
            losses = self.backpropagator.accumulate_gradients(arguments, len(micro_batch) / len(batch))
            for name, value in losses.items():
                totals[name] = totals[name] + value if index else value
        for name, optimizer in self.optimizers.items():
            optimizer.apply_gradients(learning_rates[name])
        self.pending_losses.append(totals)

    def _flush_losses(self, epoch: int) -> None:
        """Add the pending losses to the epoch's means. Call this before saving, so that no diverged state is saved."""
        if not self.pending_losses:
            return
        means = self.state.partial_means
        for name in self.pending_losses[0]:
            for value in torch.stack([losses[name] for losses in self.pending_losses]).tolist():
                if name == "loss" and not math.isfinite(value):
                    raise InputError(
                        f"The loss became {value} in epoch {epoch + 1}. Lower learning_rate (now "
                        f"{self.task.settings.learning_rate}), or run `check` to find out-of-range joint coordinates."
                    )
                means[name] = means.get(name, 0) + value / self.steps_per_epoch
        self.pending_losses.clear()

    def _finish_epoch(self, epoch: int) -> None:
        self._flush_losses(epoch)
        state = self.state
        row = {"epoch": epoch + 1, **state.partial_means}
        state.partial_means = {}
        keeps_best = self.task.settings.keep == "best"
        is_validation_due = (epoch + 1) * _VALIDATION_COUNT // self.epochs > epoch * _VALIDATION_COUNT // self.epochs
        if keeps_best or is_validation_due:
            scores = self._compute_validation_scores()
            row |= {f"validation_{name}": value for name, value in scores.items()}
            if keeps_best:
                self._update_best_epoch(epoch + 1, scores[self.task.primary_metric])
        state.log.append(row | {"seconds": state.seconds})

    def _compute_validation_scores(self) -> dict[str, float]:
        task = self.task
        task.network.eval()
        # This also fits the ensemble's votes, so it runs even when there is a validation split.
        ensemble_scores = task.validate_ensemble(self.examples, self.train_indices)
        if not len(self.validation_indices):
            return ensemble_scores
        predictions = task.predict(self.examples.pack, self.validation_indices)
        return task.compute_metrics(self.examples, self.validation_indices, predictions)

    def _update_best_epoch(self, epoch_number: int, score: float) -> None:
        best_epoch = self.state.best_epoch
        if best_epoch is None or score > best_epoch.score:
            weights = {name: tensor.clone() for name, tensor in self.task.network.state_dict().items()}
            self.state.best_epoch = BestEpoch(epoch_number, score, weights)

    def _save_checkpoint(self) -> None:
        if not self.checkpoint_path:
            return
        checkpoint = {
            "network": self.task.network.state_dict(),
            **{name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "history": self.state.to_checkpoint(),
        }
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_atomically(self.checkpoint_path, buffer.getvalue(), durable=True)

    def _load_checkpoint(self, path: Path) -> None:
        try:
            content = io.BytesIO(path.read_bytes())
            # torch does not verify the checksums that it writes.
            if corrupt_member := zipfile.ZipFile(content).testzip():
                raise ValueError(f"{corrupt_member} fails its checksum")
            content.seek(0)
            checkpoint = torch.load(content, map_location="cpu", weights_only=True)
            self.task.network.load_state_dict(checkpoint["network"])
            for name, optimizer in self.optimizers.items():
                optimizer.load_state_dict(checkpoint[name])
            self.state = TrainerState.from_checkpoint(checkpoint["history"])
        except Exception as error:  # torch and zipfile raise many exception types on corrupt files
            raise InputError(
                f"{path} is damaged ({type(error).__name__}). Delete it to train this fold from the start; "
                "finished folds are kept."
            ) from error
