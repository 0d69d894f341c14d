"""The `train` stage."""

import contextlib
import functools
import importlib.metadata
import platform
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.io.files import escape_file_name, remove_directory_atomically
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.features.input_geometry import summarize_geometry
from hoi_pipeline.features.object_filter import has_noisy_boxes
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.pipeline.execution.progress import log, track_progress
from hoi_pipeline.pipeline.execution.sharding import parse_shard
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.data_fingerprints import compute_data_fingerprints
from hoi_pipeline.pipeline.stages.exclusions import describe_excluded_clips, list_untested_clips, merge_fold_reasons
from hoi_pipeline.pipeline.stages.final_model import compute_schedule_fraction, find_settings_source, restore_settings
from hoi_pipeline.pipeline.stages.label_space import resolve_label_space
from hoi_pipeline.pipeline.stages.run_changes import DataComparer, create_data_snapshot
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.models.registry import get_model_spec
from hoi_pipeline.training.recipes import load_recipe
from hoi_pipeline.training.runs.model_code import hash_model_code
from hoi_pipeline.training.runs.records import FINAL_FOLD, EvaluationSample, RunMetadata, summarize_metrics
from hoi_pipeline.training.runs.storage import UNSPECIFIED_DATA_CHANGE, DamagedRunError, Run, replace_run

if TYPE_CHECKING:
    from hoi_pipeline.training.data.samples import SampleSet

_MODELS_WITH_OBJECT_FILTER = ("compact", "multi-stream")
_NOISE_SAMPLE_SIZE = 32
"""The minimum number of clips whose box scores decide whether the object filter is used."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """`metrics` are test percentages, as the mean over `folds`; `spread` is their standard deviation."""

    run: Path
    seconds: float
    metrics: dict[str, float]
    spread: dict[str, float]
    folds: list[int]
    variant: str | None = None
    """The definition of F1@k, for segmentation."""
    left_out: list[str] = field(default_factory=list)
    """The ids of the clips that a fold of the protocol neither trains nor tests on."""
    left_out_reasons: dict[str, str] = field(default_factory=dict)
    untested: list[str] = field(default_factory=list)
    """The ids of the test clips of `folds` that `metrics` do not cover."""
    notes: list[str] = field(default_factory=list)
    final: bool = False
    """Whether the final model was requested and is finished. It contributes nothing to `metrics`."""


def parse_fold_numbers(fold: int | str, fold_count: int) -> list[int]:
    if fold == "all":
        return list(range(1, fold_count + 1))
    if not str(fold).isdecimal() or not 1 <= int(fold) <= fold_count:
        raise InputError(f"--fold {fold} does not exist. Pass a number from 1 to {fold_count}, or `all`.")
    return [int(fold)]


def resolve_training_options(
    dataset_name: str,
    protocols: Mapping[str, list[Fold]],
    task: str = "recognition",
    recipe: PathLike = "default",
    settings: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    fold: int | str | None = None,
) -> tuple[str, list[int], TrainSettings]:
    """Validate the options of `train`, and return the protocol name, the fold numbers and the settings."""
    protocol = protocol or next(iter(protocols))
    if protocol not in protocols:
        raise build_unknown_name_error("protocol", protocol, protocols)
    folds = protocols[protocol]
    train_clip_count = min((len(split.train) for split in folds), default=0)
    train_settings = load_recipe(task, str(recipe), dataset_name, protocol, settings or {}, train_clip_count)
    return protocol, parse_fold_numbers(1 if fold is None else fold, len(folds)), train_settings


def _resolve_inputs(task: str, settings: TrainSettings, first_clip: CachedClip) -> TrainSettings:
    """Restrict `objects` and `appearance` to what the cache has and the model supports."""
    supports_appearance = get_model_spec(task, settings.model).supports_appearance
    if not supports_appearance and (settings.appearance or not settings.skeleton):
        raise InputError(
            f"model={settings.model} reproduces a paper, so it supports neither appearance=true nor skeleton=false. "
            "Use --recipe default."
        )
    if len(first_clip.instances.vocabulary) == 1:
        settings = settings.with_values(objects=False)
    if "appearance" in first_clip.provenance:
        settings = settings.with_auto_values(appearance=supports_appearance)
    elif settings.appearance:
        raise InputError("appearance=true needs embeddings, and the cache has none. Run `embed`, then `build-cache`.")
    else:
        settings = settings.with_defaults(["appearance"])
    if not (settings.skeleton or settings.objects or settings.appearance):
        raise InputError(
            "skeleton=false leaves no input, because neither objects nor appearance are in use. Remove skeleton=false, "
            "or run `embed` and `build-cache` and leave appearance=auto."
        )
    return settings


class TrainingJob:
    """A requested run. The constructor reads and validates, and writes nothing."""

    def __init__(
        self,
        cache_reader: CacheReader,
        task: str = "recognition",
        recipe: PathLike = "default",
        settings: Mapping[str, Any] | None = None,
        protocol: str | None = None,
        fold: int | str | None = None,
        name: str | None = None,
        seed: int = 0,
        overwrite: bool = False,
        final: bool = False,
    ) -> None:
        workspace = cache_reader.stage.workspace
        protocols = cache_reader.manifest.protocols
        first_clip = cache_reader.first_clip
        options = {"task": task, "recipe": recipe, "settings": settings, "protocol": protocol, "fold": fold}
        source_run = find_settings_source(workspace, options | {"name": name, "seed": seed, "final": final})
        if source_run:
            task = source_run.metadata.task
            protocol = source_run.metadata.protocol
            seed = source_run.metadata.seed
        protocol, fold_numbers, train_settings = resolve_training_options(
            workspace.dataset.name, protocols, task, recipe, settings, protocol, fold
        )
        if source_run:
            recipe = source_run.metadata.recipe
            train_settings = restore_settings(source_run.metadata)
        self.fold_numbers = [] if final and fold is None else fold_numbers
        self.final = final
        train_settings = _resolve_inputs(task, train_settings, first_clip)
        self.cache_reader = cache_reader
        self.folds = protocols[protocol]
        label_space = resolve_label_space(cache_reader, self.folds, train_settings)
        self.settings = label_space.settings
        self.columns = label_space.columns
        if self.settings.objects and self.columns.copies and first_clip.skeleton.pixels is None:
            raise InputError(
                "The boxes are in image coordinates and the joints are not, so they cannot share a graph. Provide "
                "the joints' pixel coordinates in columns u and v, or pass objects=false."
            )
        stored_settings = self.settings.model_dump(mode="json")
        provenance = first_clip.provenance
        self.metadata = RunMetadata(
            task=task,
            recipe=str(recipe) if source_run else Path(recipe).stem,
            settings=stored_settings,
            dataset=workspace.dataset.name,
            protocol=protocol,
            fold_count=len(self.folds),
            seed=seed,
            classes=list(label_space.classes),
            model_code=hash_model_code(stored_settings["model"]),
            cache_name=cache_reader.name,
            cache_fingerprint=cache_reader.compute_fingerprint(self.folds),
            object_source=provenance["objects"],
            prior=provenance["prior"],
            threshold=provenance["threshold"],
            detector=provenance["detector"],
            appearance=provenance["appearance"] if self.settings.appearance else None,
            dropped_categories=provenance.get("dropped_categories"),
            is_partial=bool(cache_reader.unavailable_reasons),
            excluded_clips=list(cache_reader.unavailable_reasons),
        )
        identity_hash = self.metadata.hash_identity()
        name = name or f"{task}-{self.metadata.recipe}-{identity_hash}"
        self.directory = workspace.runs_directory / escape_file_name(name)
        self._overwrite = overwrite
        self._replacement_directory = workspace.runs_directory / escape_file_name(f"{name}.replacement-{identity_hash}")

    def get_output_directory(self) -> Path:
        """Return the directory to train in. That of a replacement is deterministic, so requeued jobs resume in it."""
        if not self._overwrite or not self.directory.exists():
            return self.directory
        try:
            is_different_run = bool(Run.open(self.directory).list_changes(self.metadata))
        except DamagedRunError:
            is_different_run = True
        return self._replacement_directory if is_different_run else self.directory

    def open_run(self) -> Run | None:
        """Return the stored run, or None if it has not started. Raise if the directory holds a different run."""
        directory = self.get_output_directory()
        if not directory.exists():
            return None
        run = Run.open(directory)
        run.report_changes(self._list_changes(run), overwrite=False)
        return run

    def _list_changes(self, run: Run) -> list[str]:
        changes = run.list_setting_changes(self.metadata)
        if run.metadata.cache_fingerprint == self.metadata.cache_fingerprint:
            return changes
        stage = self.cache_reader.stage
        data_changes = DataComparer(stage).list_changes(run) if stage.workspace.dataset.root.exists() else None
        if run.metadata.protocol != self.metadata.protocol:  # The fingerprint covers the splits.
            return changes + (data_changes or [])
        return changes + (data_changes or [UNSPECIFIED_DATA_CHANGE])

    def log_replacement(self) -> None:
        """Log how the run that `overwrite` replaces differs, if there is one and it is readable."""
        if self.is_replacement_pending():
            with contextlib.suppress(DamagedRunError):
                run = Run.open(self.directory)
                run.report_changes(self._list_changes(run), overwrite=True)

    def is_final_model_pending(self) -> bool:
        """Return whether the final model is requested, and is unfinished or damaged."""
        run = self.open_run()
        return self.final and not (run and run.has_intact_final_model)

    def list_finished_folds(self) -> list[int]:
        """Return the folds that are finished and whose files are intact."""
        run = self.open_run()
        return run.list_intact_folds() if run else []

    def is_replacement_pending(self) -> bool:
        return self.get_output_directory() != self.directory

    def publish_replacement(self) -> None:
        """Replace the overwritten run, if every requested model of the new one is finished."""
        if not self.is_replacement_pending() or self.is_final_model_pending():
            return
        if set(self.fold_numbers) <= set(self.list_finished_folds()):
            replace_run(self._replacement_directory, self.directory)
            log.info("Replaced the previous run in %s.", self.directory)

    def find_exclusion_reasons(self) -> dict[str, str]:
        """Return the reason for each clip that a fold neither trains nor tests on, sorted by clip id."""
        run = self.open_run()
        stored_reasons = run.metadata.exclusion_reasons if run else None
        if stored_reasons is None:
            return self._compute_exclusion_reasons(self._build_samples())
        # The stored reasons are preferred, because building the samples imports torch.
        cached_ids = {entry.id for entry in self.cache_reader.entries}
        unused_clips = {clip_id: reason for clip_id, reason in stored_reasons.items() if clip_id in cached_ids}
        return dict(sorted((self.cache_reader.unavailable_reasons | unused_clips).items()))

    def _compute_exclusion_reasons(self, samples: "SampleSet") -> dict[str, str]:
        unused_clips = merge_fold_reasons([samples.list_unused_clips(fold) for fold in self.folds])
        return dict(sorted((self.cache_reader.unavailable_reasons | unused_clips).items()))

    def resolve_pack_schema(self) -> PackSchema:
        """Return the schema of the pack that the run trains on. This may read a sample of the cache."""
        return self.columns.with_values(filter_objects=self._uses_object_filter())

    def _build_samples(self) -> "SampleSet":
        from hoi_pipeline.training.data.samples import SampleSet

        columns = self.resolve_pack_schema()
        return SampleSet(self.cache_reader, self.metadata.task, self.settings, columns, self.metadata.classes)

    def _uses_object_filter(self) -> bool:
        """A stored run keeps its value, so that its remaining folds and checkpoints get the same slots."""
        if run := self.open_run():
            return run.metadata.filter_objects
        if not self.settings.objects or self.settings.model not in _MODELS_WITH_OBJECT_FILTER:
            return False
        entries = self.cache_reader.entries
        sampled_entries = entries[:: max(len(entries) // _NOISE_SAMPLE_SIZE, 1)]
        paths = [self.cache_reader.stage.get_output_path(entry.id) for entry in sampled_entries]
        return has_noisy_boxes(map(read_clip, paths))

    def _complete_metadata(self, exclusion_reasons: dict[str, str]) -> RunMetadata:
        """Add the fields that are not part of the run's identity. Computing them reads the cache."""
        versions = {package: importlib.metadata.version(package) for package in ("hoi-pipeline", "torch", "numpy")}
        cache_paths = [self.cache_reader.stage.get_output_path(entry.id) for entry in self.cache_reader.entries]
        return self.metadata.model_copy(
            update={
                "excluded_clips": list(exclusion_reasons),
                "exclusion_reasons": exclusion_reasons,
                "filter_objects": self._uses_object_filter(),
                "data_fingerprints": compute_data_fingerprints(self.cache_reader, self.folds, self.columns),
                "geometry": summarize_geometry(cache_paths).model_dump(mode="json"),
                "versions": versions | {"python": platform.python_version()},
            }
        )

    def _open_or_create_run(self, exclusion_reasons: dict[str, str]) -> Run:
        run = self.open_run() or Run.open_or_create(
            self.get_output_directory(),
            self._complete_metadata(exclusion_reasons),
            create_data_snapshot(self.cache_reader, self.folds),
        )
        if run.directory != self.directory:
            log.info("%s is kept until its replacement, in %s, is finished.", self.directory, run.directory)
        return run

    def train_final_model(self, device_name: str, *, use_compiler: bool = False) -> float:
        """Train the final model if it is pending, and return the elapsed seconds."""
        if not self.is_final_model_pending():
            return 0
        from hoi_pipeline.devices import select_device
        from hoi_pipeline.training.folds import train_fold

        start_time = time.perf_counter()
        device = select_device(device_name)
        samples = self._build_samples()
        train_indices = samples.list_trainable_indices()
        exclusion_reasons = self.cache_reader.unavailable_reasons | samples.list_unused_clips(
            samples.build_final_fold()
        )
        run = self._open_or_create_run(self._compute_exclusion_reasons(samples))
        if run.has_final_model:
            directory = run.get_fold_directory(FINAL_FOLD)
            log.warning("%s has a missing or damaged file, so it is trained again.", directory)
            remove_directory_atomically(directory)
        if not run.finished_folds:
            log.warning("These settings have not been cross-validated on this data. Add --fold all for test metrics.")
        log.info("Final model: %d training clips, and no test split.", len(train_indices))
        no_indices = train_indices[:0]
        train_fold(
            run,
            FINAL_FOLD,
            samples.examples,
            (train_indices, no_indices, no_indices),
            [],
            device,
            functools.partial(track_progress, "final model, epoch"),
            use_compiler=use_compiler,
            schedule_fraction=compute_schedule_fraction(run),
            exclusion_reasons=dict(sorted(exclusion_reasons.items())),
        )
        return time.perf_counter() - start_time

    def train_folds(self, fold_numbers: list[int], device_name: str, *, use_compiler: bool = False) -> float:
        """Train those of `fold_numbers` that are unfinished or damaged, and return the elapsed seconds."""
        pending_folds = sorted(set(fold_numbers) - set(self.list_finished_folds()))
        if not pending_folds:
            return 0
        from hoi_pipeline.devices import select_device
        from hoi_pipeline.training.folds import train_fold

        start_time = time.perf_counter()
        device = select_device(device_name)
        if len(self.columns.categories) == 1 and not self.settings.appearance:
            log.info("The cache has no objects, so the model uses skeletons alone.")
        samples = self._build_samples()
        exclusion_reasons = self._compute_exclusion_reasons(samples)
        for line in describe_excluded_clips(exclusion_reasons):
            log.warning("%s", line)
        splits = {number: samples.split_fold(self.folds[number - 1]) for number in pending_folds}
        run = self._open_or_create_run(exclusion_reasons)
        damaged_folds = run.find_damaged_folds()
        for number, split_indices in splits.items():
            if number in damaged_folds:
                log.warning("%s has a missing or damaged file, so it is trained again.", run.get_fold_directory(number))
                remove_directory_atomically(run.get_fold_directory(number))
            sizes = "{} training, {} validation and {} test clips".format(*map(len, split_indices))
            log.info("%s, fold %d of %d: %s.", self.metadata.protocol, number, len(self.folds), sizes)
            _, _, test_indices = split_indices
            test_samples = [
                EvaluationSample(samples.examples.pack.clips[index], *samples.get_clip_range(index))
                for index in test_indices
            ]
            track_epochs = functools.partial(track_progress, f"fold {number}, epoch")
            train_fold(
                run,
                number,
                samples.examples,
                split_indices,
                test_samples,
                device,
                track_epochs,
                use_compiler=use_compiler,
            )
        return time.perf_counter() - start_time


def run_train_stage(
    workspace: Workspace,
    *,
    cache: str | None = None,
    device: str = "auto",
    compile: bool = False,
    shard: str | None = None,
    partial: bool = False,
    task: str = "recognition",
    recipe: PathLike = "default",
    settings: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    fold: int | str | None = None,
    name: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    final: bool = False,
) -> RunResult:
    """Run `train` in an open workspace, whose catalog is not scanned again."""
    cache_reader = CacheReader(workspace, cache, partial=partial)
    job = TrainingJob(cache_reader, task, recipe, settings, protocol, fold, name, seed, overwrite, final)
    shard_index, shard_count = parse_shard(shard)
    if final and shard_count > 1:
        raise InputError("--final trains one model, after the folds, so it takes no --shard. Run it separately.")
    fold_numbers = job.fold_numbers[shard_index::shard_count]
    if not fold_numbers and not final:
        raise InputError(f"--shard {shard} has no fold, since there are {len(job.fold_numbers)}. Use fewer shards.")
    job.log_replacement()
    notes = cache_reader.list_notes()
    for note in notes:
        log.warning("Note: %s", note)
    seconds = job.train_folds(fold_numbers, device, use_compiler=compile)
    seconds += job.train_final_model(device, use_compiler=compile)
    job.publish_replacement()
    run = job.open_run()
    assert run is not None
    if fold_numbers:
        exclusion_reasons = job.find_exclusion_reasons()
    else:
        exclusion_reasons = run.read_fold_result(FINAL_FOLD).exclusion_reasons or {}
    run.remove_temporary_files()
    means, deviations = summarize_metrics([run.read_fold_result(number).metrics for number in fold_numbers])
    return RunResult(
        run=run.directory,
        seconds=seconds,
        metrics=means,
        spread=deviations,
        folds=fold_numbers,
        variant=run.metadata.metric_variant,
        left_out=list(exclusion_reasons),
        left_out_reasons=exclusion_reasons,
        untested=list_untested_clips(run, job.folds, fold_numbers, exclusion_reasons),
        notes=notes,
        final=final,
    )


def train(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    cache: str | None = None,
    task: str = "recognition",
    recipe: PathLike = "default",
    settings: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    fold: int | str | None = None,
    name: str | None = None,
    seed: int = 0,
    device: str = "auto",
    compile: bool = False,
    shard: str | None = None,
    partial: bool = False,
    overwrite: bool = False,
    final: bool = False,
) -> RunResult:
    """Train and test on each selected fold. The same call resumes an unfinished run, and skips a finished one.

    `final` trains the final model on every labelled clip, after any `fold`. Without `final`, `fold` defaults to 1.
    `overwrite` replaces a run of this `name` that has other settings or data, once the new one is finished.
    `compile` trains under `torch.compile`. Like `device`, it is not part of the run's identity.
    """
    return run_train_stage(
        open_workspace(dataset, root=root, work=work),
        cache=cache,
        device=device,
        compile=compile,
        shard=shard,
        partial=partial,
        task=task,
        recipe=recipe,
        settings=settings,
        protocol=protocol,
        fold=fold,
        name=name,
        seed=seed,
        overwrite=overwrite,
        final=final,
    )
