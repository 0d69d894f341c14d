"""Trains one fold or the final model into a run directory, and loads a finished one."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.packing import MAX_MODEL_PEOPLE
from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.models.appearance import VOTER_NAMES
from hoi_pipeline.training.models.registry import get_model_spec, parse_settings
from hoi_pipeline.training.runs.migrations import migrate_fold_settings
from hoi_pipeline.training.runs.records import (
    FINAL_FOLD,
    EvaluationSample,
    FoldId,
    FoldPredictions,
    FoldResult,
    Metrics,
)
from hoi_pipeline.training.runs.storage import Run, hash_weights
from hoi_pipeline.training.tasks.base import Examples, Indices, Task
from hoi_pipeline.training.tasks.recognition import Recognition
from hoi_pipeline.training.tasks.segmentation import Segmentation, list_track_classes
from hoi_pipeline.training.tasks.timeline import calibrate_rejection
from hoi_pipeline.training.trainer import Trainer, TrainerState, seed_torch

TASK_TYPES: dict[str, type[Task]] = {"recognition": Recognition, "segmentation": Segmentation}

type ProgressTracker = Callable[[int, int], contextlib.AbstractContextManager[Callable[..., None]]]
"""Takes the total and the completed epoch count, and yields a function that advances the progress bar."""

logger = logging.getLogger("hoi_pipeline")
_DEFAULT_FPS = 30
_MIN_PERSON_SAMPLES_PER_CLASS = 4
"""With appearance, no network is trained if fewer samples than this, and fewer than half of all, have a person."""


def create_task(
    task_name: str,
    settings: TrainSettings,
    examples: Examples,
    train_indices: Indices,
    classes: tuple[str, ...],
    seed: int,
) -> Task:
    """Create an untrained model. Its shape and `auto` settings depend only on the samples in `train_indices`."""
    pack = examples.pack
    all_indices = train_indices
    if settings.appearance:
        settings, train_indices = _select_network_inputs(settings, pack, train_indices, len(classes))
    # A quantile, so that a spurious second person in a few clips does not double the model's size.
    person_count = int(np.quantile(pack.person_counts[train_indices], 0.95, method="higher"))
    supports_joint_scores = settings.skeleton and get_model_spec(task_name, settings.model).supports_joint_scores
    shape = ModelShape(
        columns=pack.columns,
        classes=classes,
        people=min(max(person_count, 1), MAX_MODEL_PEOPLE),
        fps=_estimate_fps(pack, train_indices),
        gates_active_object=True,
        uses_joint_scores=supports_joint_scores and _has_joint_scores(pack, train_indices),
        track_classes=list_track_classes(examples, all_indices) if task_name == "segmentation" else (),
    )
    seed_torch(seed, 0)
    task_type = TASK_TYPES[task_name]
    return task_type(task_type.resolve_settings(settings, examples, train_indices, shape), shape)


def _select_network_inputs(
    settings: TrainSettings, pack: Pack, train_indices: Indices, class_count: int
) -> tuple[TrainSettings, Indices]:
    """Return the settings and the samples that determine the network's shape, for a run with appearance."""
    if not settings.skeleton and not settings.objects:
        return settings, train_indices
    person_indices = train_indices[pack.has_person(train_indices)]
    if len(person_indices) >= min(len(train_indices) / 2, _MIN_PERSON_SAMPLES_PER_CLASS * class_count):
        return settings, person_indices
    logger.info(
        "%d of %d training samples have a person, so the model uses appearance alone.",
        len(person_indices),
        len(train_indices),
    )
    return settings.with_values(skeleton=False, objects=False), train_indices


def train_fold(
    run: Run,
    fold: FoldId,
    examples: Examples,
    split_indices: tuple[Indices, Indices, Indices],
    test_samples: Sequence[EvaluationSample],
    device: torch.device,
    track_progress: ProgressTracker,
    *,
    use_compiler: bool = False,
    schedule_fraction: float = 1,
    exclusion_reasons: dict[str, str] | None = None,
) -> None:
    """Train, test and store a fold. `split_indices` are the training, validation and test indices into `examples`.

    The final model has only training indices. It stops after `schedule_fraction` of the epochs, and stores its own
    `exclusion_reasons`.
    """
    metadata = run.metadata
    train_indices, validation_indices, test_indices = split_indices
    settings = parse_settings(metadata.task, metadata.settings)
    if fold == FINAL_FOLD:
        settings = settings.with_values(validation="none", keep="last")
    indices_with_background = examples.add_background(train_indices)
    task = create_task(
        metadata.task, settings, examples, indices_with_background, tuple(metadata.classes), metadata.seed
    )
    task.network.to(device)
    state = TrainerState()
    selected_epoch = 0
    if task.has_network:
        trainer = Trainer(
            task,
            examples,
            _filter_network_inputs(task, examples, indices_with_background),
            _filter_network_inputs(task, examples, validation_indices),
            seed=metadata.seed,
            checkpoint=run.get_checkpoint_path(fold),
            use_compiler=use_compiler,
            schedule_fraction=schedule_fraction,
        )
        _log_device(trainer, use_compiler=use_compiler)
        _run_trainer(trainer, task.primary_metric, run, fold, track_progress)
        state = trainer.state
        selected_epoch = trainer.selected_epoch
    task.network.eval()
    auxiliary_trainer = _AuxiliaryTrainer(task, examples, metadata.seed, run.get_checkpoint_path(fold), track_progress)
    votes = None
    if task.appearance:
        start_time = time.perf_counter()
        task.fit_appearance(examples, indices_with_background, auxiliary_trainer)
        state.seconds += time.perf_counter() - start_time
        votes = _report_votes(task)

    metrics: Metrics = {}
    predictions = None
    if fold != FINAL_FOLD:
        metrics, predictions = _test_task(task, examples, test_indices, test_samples)
    median_seconds, max_seconds = _measure_durations(examples.pack, train_indices)
    rejection = None
    if isinstance(task, Recognition) and task.settings.unit == "clip" and task.settings.gaps != "ignore":
        rejection = calibrate_rejection(task, examples, train_indices, median_seconds).model_dump(mode="json")
    tensors = {name: tensor.contiguous().cpu() for name, tensor in task.get_weights().items()}
    weights = safetensors.torch.save(tensors)
    result = FoldResult(
        metrics=metrics,
        sample_counts={"train": len(train_indices), "validation": len(validation_indices), "test": len(test_indices)},
        selected_epoch=selected_epoch,
        seconds=state.seconds,
        parameter_count=_count_parameters(task),
        settings=task.settings.model_dump(mode="json"),
        shape=task.shape.model_dump(mode="json"),
        image_size=_find_common_image_size(examples.pack, train_indices),
        clip_seconds=(median_seconds, max_seconds),
        epoch_log=state.log,
        input_weights=votes,
        rejection=rejection,
        exclusion_reasons=exclusion_reasons,
        weights_hash=hash_weights(weights),
    )
    run.write_fold(fold, result, weights, predictions)
    auxiliary_trainer.remove_checkpoints()


def _test_task(
    task: Task, examples: Examples, test_indices: Indices, test_samples: Sequence[EvaluationSample]
) -> tuple[Metrics, FoldPredictions]:
    outputs = task.predict(examples.pack, test_indices)
    metrics = task.compute_metrics(examples, test_indices, outputs)
    predictions = task.build_fold_predictions(examples, test_indices, outputs)
    if ablations := task.predict_ablations(examples.pack, test_indices):
        ablated_labels = {name: task.stack_labels(ablated_outputs) for name, ablated_outputs in ablations.items()}
        predictions = dataclasses.replace(predictions, ablated_labels=ablated_labels)
    return metrics, dataclasses.replace(predictions, samples=test_samples)


@dataclasses.dataclass
class _AuxiliaryTrainer:
    """Implements `AuxiliaryTrainer`. Each call has its own checkpoint beside the fold's, so it resumes too."""

    task: Task
    examples: Examples
    seed: int
    fold_checkpoint: Path
    track_progress: ProgressTracker
    checkpoints: list[Path] = dataclasses.field(default_factory=list)

    def __call__(
        self, train_indices: Indices, setting_changes: Mapping[str, Any], examples: Examples | None = None
    ) -> Task:
        examples = examples or self.examples
        checkpoint = self.fold_checkpoint.with_stem(f"{self.fold_checkpoint.stem}-auxiliary-{len(self.checkpoints)}")
        self.checkpoints.append(checkpoint)
        seed_torch(self.seed, 0)
        settings = self.task.settings.with_values(appearance=False, keep="last").with_values(**setting_changes)
        task = type(self.task)(settings, self.task.shape)
        task.network.to(self.task.device)
        network_indices = _filter_network_inputs(task, examples, train_indices)
        no_indices = np.zeros(0, np.int64)
        trainer = Trainer(task, examples, network_indices, no_indices, seed=self.seed, checkpoint=checkpoint)
        with self.track_progress(trainer.epochs, len(trainer.state.log)) as advance_progress:
            trainer.run(lambda log_entry: advance_progress(note=f"auxiliary network, loss {log_entry['loss']:.3f}"))
        return task

    def remove_checkpoints(self) -> None:
        for checkpoint in self.checkpoints:
            checkpoint.unlink(missing_ok=True)


def _filter_network_inputs(task: Task, examples: Examples, sample_indices: Indices) -> Indices:
    return sample_indices[task.is_network_input(examples.pack, sample_indices)]


def _count_parameters(task: Task) -> int:
    network_count = sum(parameter.numel() for parameter in task.network.parameters()) if task.has_network else 0
    return network_count + (task.appearance.weight.numel() if task.appearance else 0)


def _report_votes(task: Task) -> dict[str, float]:
    """Log and return the weight of each voter. With several label tracks, each name starts with its label track."""
    assert task.appearance
    weights = task.appearance.votes if task.has_network else task.appearance.standalone_votes
    prefixes = [f"{label_track}: " for label_track in task.shape.columns.tracks] if len(weights) > 1 else [""]
    votes = {
        prefix + name: round(vote, 3)
        for prefix, row in zip(prefixes, weights.tolist(), strict=True)
        for name, vote in zip(VOTER_NAMES, row, strict=True)
    }
    logger.info("Votes: %s.", ", ".join(f"{name} {vote:.2f}" for name, vote in votes.items()))
    return votes


def load_task(run: Run, fold: FoldId, device: torch.device) -> Task:
    task_name = run.metadata.task
    result = run.read_fold_result(fold)
    weights = safetensors.torch.load(run.read_weights(fold))
    settings = parse_settings(task_name, migrate_fold_settings(task_name, result.settings, weights))
    task = TASK_TYPES[task_name](settings, ModelShape.parse(result.shape))
    try:
        task.load_weights(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {run.get_fold_directory(fold)} do not fit the model {run.metadata.model_name!r}. "
            "Restore the model code that they were trained with, or train again."
        ) from error
    task.network.to(device).eval()
    return task


def _log_device(trainer: Trainer, *, use_compiler: bool) -> None:
    device = trainer.task.device
    details = ["bf16" if trainer.use_mixed_precision else "fp32"]
    if device.type == "cuda":
        is_pack_on_device = trainer.device_examples.pack.device == device
        details.insert(0, torch.cuda.get_device_name(device))
        details.append("data in GPU memory" if is_pack_on_device else "data in host memory, too large for the GPU")
        if trainer.uses_cuda_graphs:
            details.append("CUDA graphs")
    elif device.type == "cpu":
        details.append(f"threads: {torch.get_num_threads()}")
    if use_compiler:
        details.append("compiled, so the first steps are slow")
    logger.info("Training on %s (%s).", device, "; ".join(details))


def _run_trainer(
    trainer: Trainer, primary_metric: str, run: Run, fold: FoldId, track_progress: ProgressTracker
) -> None:
    """Run the remaining epochs, and report each to TensorBoard and to the progress bar."""
    from torch.utils.tensorboard import SummaryWriter

    completed_epochs = len(trainer.state.log)
    validation_note = ""
    log_directory = run.directory / "tensorboard" / run.get_fold_directory(fold).name
    writer = SummaryWriter(str(log_directory), purge_step=completed_epochs + 1)
    with writer, track_progress(trainer.epochs, completed_epochs) as advance_progress:

        def report_epoch(log_entry: dict[str, float]) -> None:
            nonlocal validation_note
            for name in log_entry.keys() - {"epoch"}:
                writer.add_scalar(name, log_entry[name], int(log_entry["epoch"]))
            validation_score = log_entry.get(f"validation_{primary_metric}")
            if validation_score is not None:
                validation_note = f", validation {primary_metric} {validation_score:.1f}"
            advance_progress(note=f"loss {log_entry['loss']:.3f}{validation_note}")

        trainer.run(report_epoch)


def _has_joint_scores(pack: Pack, indices: Indices) -> bool:
    """Return whether the scores of valid joints vary, in 16 frames of at most 200 evenly spaced samples."""
    indices = indices[:: 1 + len(indices) // 200]
    frame_indices = pack.lengths[indices, None] * np.arange(16) // 16
    batch = pack.gather_batch(indices, frame_indices, np.arange(1), objects=False)
    return len(batch.joint_scores[batch.valid].clamp(0, 1).unique()) > 1


def _estimate_fps(pack: Pack, indices: Indices) -> float:
    """Return the median frame rate over the first 100 frames of the first 200 samples."""
    frame_intervals = np.concatenate([np.diff(pack.get_clip_field("times", index)[:100]) for index in indices[:200]])
    if not len(frame_intervals):
        return _DEFAULT_FPS
    return round(1 / max(float(np.median(frame_intervals)), 1e-4), 2)


def _measure_durations(pack: Pack, indices: Indices) -> tuple[float, float]:
    """Return the median and maximum duration in seconds, over at most 2000 evenly spaced samples."""
    stride = 1 + len(indices) // 2000
    durations = [np.ptp(pack.get_clip_field("times", index)) for index in indices[::stride]]
    median_seconds, max_seconds = np.quantile(durations, [0.5, 1]).tolist()
    return median_seconds, max_seconds


def _find_common_image_size(pack: Pack, indices: Indices) -> tuple[int, int] | None:
    image_sizes = pack.arrays["size"][indices].astype(int)
    if (image_sizes != image_sizes[0]).any() or image_sizes.min() <= 1:
        return None
    width, height = image_sizes[0].tolist()
    return width, height
