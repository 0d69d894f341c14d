"""The stages in execution order, as `run`, `status` and `submit` use them.

To add a stage, subclass `StageSpec` and list an instance in `CLIP_STAGES`.
"""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hoi_pipeline.configs.stages import DEMO_DETECTOR
from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.pipeline.execution.job_plan import MAX_SHARD_COUNT, Hardware, JobRequest, Options, PlannedJob
from hoi_pipeline.pipeline.execution.sharding import estimate_pose_lengths, estimate_video_lengths, partition_clips
from hoi_pipeline.pipeline.execution.stage import Stage, StageResult
from hoi_pipeline.pipeline.stages.cache import CacheStage, run_cache_stage
from hoi_pipeline.pipeline.stages.detect import DetectStage, run_detect_stage
from hoi_pipeline.pipeline.stages.detect_state import DetectState, update_skipped_models
from hoi_pipeline.pipeline.stages.embed import EmbedStage, run_embed_stage
from hoi_pipeline.pipeline.stages.final_model import find_settings_source
from hoi_pipeline.pipeline.stages.run_changes import DataComparer, list_requested_changes
from hoi_pipeline.pipeline.stages.sweep_items import (
    RECIPE_OPTIONS,
    expand_sweep,
    find_unfinished_shards,
    is_final_model_pending,
)
from hoi_pipeline.pipeline.stages.train import RunResult, resolve_training_options, run_train_stage
from hoi_pipeline.pipeline.workspace.names import list_output_names
from hoi_pipeline.pipeline.workspace.state import DamagedSettingsError
from hoi_pipeline.pipeline.workspace.workspace import Workspace
from hoi_pipeline.training.models.registry import get_model_spec
from hoi_pipeline.training.runs.storage import DamagedRunError, Run


@dataclass(slots=True)
class StoredStages:
    """The per-clip stages of a workspace with their stored settings, and an error for each that could not be opened."""

    stages: list[Stage] = field(default_factory=list)
    errors: list[DamagedSettingsError] = field(default_factory=list)


@dataclass(frozen=True)
class StageSpec[Result](ABC):
    """One stage. `run_function` takes an opened workspace, and the options of `command` as keyword arguments."""

    command: str
    run_function: Callable[..., Result]

    def list_option_names(self) -> list[str]:
        return list(inspect.signature(self.run_function).parameters)[1:]

    def select_options(self, options: Options) -> dict[str, Any]:
        """Return those of `options` that apply to this stage."""
        option_names = self.list_option_names()
        return {name: value for name, value in options.items() if name in option_names}

    def is_required(self, workspace: Workspace, options: Options) -> bool:
        """Return whether `run` includes this stage."""
        return True

    def check_options(self, workspace: Workspace, options: Options) -> None:  # noqa: B027
        """Raise `InputError` for invalid `options`, before an earlier stage has run for days."""

    def open_stored(self, workspace: Workspace, stored: StoredStages) -> None:  # noqa: B027
        """Append what `status` shows for this stage to `stored`, which already has the earlier stages."""

    @abstractmethod
    def plan_jobs(self, request: JobRequest, upstream_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
        """Yield the jobs for the work that is missing, or that `upstream_jobs` will make stale."""

    def run(self, workspace: Workspace, options: Options) -> Result:
        return self.run_function(workspace, **self.select_options(options))


class ClipStageSpec(StageSpec[StageResult]):
    """A stage that writes one file for each clip."""

    def plan_array_job(
        self,
        request: JobRequest,
        stage: Stage,
        estimate_lengths: Callable[[Sequence[Clip]], list[int]],
        hardware: Hardware,
        *,
        is_invalidated: bool,
    ) -> Iterator[PlannedJob]:
        """Yield a job array over the shards with unfinished clips, if any. `is_invalidated` selects every clip."""
        clips = request.workspace.catalog.clips[: request.options.get("limit")]
        states = stage.get_clip_states(clips)
        shard_indices = [
            index
            for index, shard in enumerate(partition_clips(clips, request.shard_count, estimate_lengths))
            if any(is_invalidated or states[clip.id] != "done" for clip in shard)
        ]
        if shard_indices:
            options = self.select_options(request.options)
            yield PlannedJob(
                self.command,
                self.command,
                options,
                hardware,
                request.shard_count,
                shard_indices,
                allows_failed_clips=True,
            )


def _has_videos(workspace: Workspace) -> bool:
    return any(clip.video for clip in workspace.catalog.clips)


def _resolve_recipe(workspace: Workspace, options: Options) -> tuple[str, list[int], TrainSettings]:
    recipe_options = {key: options[key] for key in RECIPE_OPTIONS if options.get(key) is not None}
    return resolve_training_options(workspace.dataset.name, workspace.catalog.protocols, **recipe_options)


def _find_detect_stage(stored: StoredStages) -> DetectStage | None:
    """Sharing the detect stage avoids reading its index again for each later stage."""
    return next(
        (stage for stage in stored.stages if isinstance(stage, DetectStage) and stage.name == "detections"), None
    )


class DetectStageSpec(ClipStageSpec):
    def is_required(self, workspace: Workspace, options: Options) -> bool:
        requests_detector = bool(options.get("detector") and not options.get("objects"))
        cache = CacheStage.from_options(workspace, options)
        changes_skipped_models = update_skipped_models(workspace, cache.detect.state, options) != cache.detect.state
        return cache.reads_detections or cache.embed.reads_detections or requests_detector or changes_skipped_models

    def open_stored(self, workspace: Workspace, stored: StoredStages) -> None:
        for name in (None, *list_output_names(workspace.directory, "detections")):
            stage = DetectStage(workspace.select_detections(name))
            if not stage.is_disabled and (stage.vocabulary or _has_videos(workspace)):
                stored.stages.append(stage)

    def plan_jobs(self, request: JobRequest, upstream_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
        stored_state = DetectState.load(request.workspace)
        state = update_skipped_models(request.workspace, stored_state, request.options)
        changes_settings = state != stored_state
        if not state.skips_detector:
            changes_settings = self._needs_configuration(request) or changes_settings
        if changes_settings:  # One job selects the speed settings, so that the shards do not each audit them.
            options = self.select_options(request.options) | {"limit": 0}
            hardware = Hardware.CPU if state.skips_detector else Hardware.SINGLE_GPU
            yield PlannedJob("settle", self.command, options, hardware, changes_settings=True)
        if state.skips_detector:
            return
        stage = DetectStage(request.workspace)
        estimate_lengths = functools.partial(estimate_video_lengths, request.workspace)
        yield from self.plan_array_job(
            request, stage, estimate_lengths, Hardware.ALL_GPUS, is_invalidated=changes_settings
        )

    def _needs_configuration(self, request: JobRequest) -> bool:
        stage = DetectStage(request.workspace)
        stored_method = stage.method
        if request.loads_models:
            changes = {name: request.options[name] for name in DetectStage.OPTIONS if name in request.options}
            stage.apply_options("cpu", has_gpu=request.has_gpu, **changes)
        return stage.method != stored_method or stored_method["weights"] is None


class EmbedStageSpec(ClipStageSpec):
    def is_required(self, workspace: Workspace, options: Options) -> bool:
        stage = EmbedStage(workspace)
        if stage.is_configured or options.get("backbone"):  # Every cache of the workspace includes its embeddings.
            return True
        if not _has_videos(workspace):
            return False
        if source_run := find_settings_source(workspace, options):
            return source_run.metadata.appearance is not None
        _, _, settings = _resolve_recipe(workspace, options)
        if not get_model_spec(options.get("task", "recognition"), settings.model).supports_appearance:
            return False
        if settings.appearance is not None:
            return settings.appearance
        # The demo's drawn videos run offline, so they download no backbone by default.
        stored_detector = None if stage.detect.is_disabled else stage.detect.settings.detector
        return (options.get("detector") or stored_detector) != DEMO_DETECTOR

    def open_stored(self, workspace: Workspace, stored: StoredStages) -> None:
        stage = EmbedStage(workspace, _find_detect_stage(stored))
        if stage.is_configured:
            stored.stages.append(stage)
        for name in list_output_names(workspace.directory, "embeddings"):
            stored.stages.append(EmbedStage(workspace.select_detections(name)))

    def plan_jobs(self, request: JobRequest, upstream_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
        stage = EmbedStage(request.workspace)
        stored_hash = stage.state.weights_hash
        backbone = request.options.get("backbone")
        if request.loads_models:
            stage.apply_options(backbone, "cpu", overwrite=bool(request.options.get("overwrite")))
        changes_settings = not stored_hash or stage.state.weights_hash != stored_hash
        changes_detections = stage.reads_detections and any(job.changes_settings for job in upstream_jobs)
        estimate_lengths = functools.partial(estimate_video_lengths, request.workspace)
        is_invalidated = changes_settings or changes_detections
        for job in self.plan_array_job(
            request, stage, estimate_lengths, Hardware.ALL_GPUS, is_invalidated=is_invalidated
        ):
            yield replace(job, changes_settings=changes_settings)


class CacheStageSpec(ClipStageSpec):
    def check_options(self, workspace: Workspace, options: Options) -> None:
        CacheStage.from_options(workspace, options).prior  # noqa: B018

    def open_stored(self, workspace: Workspace, stored: StoredStages) -> None:
        detect_stage = _find_detect_stage(stored)
        for cache_name in (None, *list_output_names(workspace.directory, "cache")):
            try:
                stored.stages.append(CacheStage(workspace, cache_name, detect=detect_stage))
            except DamagedSettingsError as error:
                stored.errors.append(error)

    def plan_jobs(self, request: JobRequest, upstream_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
        stage = CacheStage.from_options(request.workspace, request.options)
        is_invalidated = any(job.changes_settings for job in upstream_jobs)
        return self.plan_array_job(request, stage, estimate_pose_lengths, Hardware.CPU, is_invalidated=is_invalidated)


class TrainStageSpec(StageSpec[RunResult]):
    def select_options(self, options: Options) -> dict[str, Any]:
        """`limit` leaves the remaining clips uncached, so it implies `partial`."""
        return super().select_options(options) | {"partial": bool(options.get("partial") or options.get("limit"))}

    def check_options(self, workspace: Workspace, options: Options) -> None:
        expand_sweep(workspace, workspace.catalog.protocols, options)
        if options.get("name"):
            self._check_named_run(workspace, options)

    def _check_named_run(self, workspace: Workspace, options: Options) -> None:
        """Report how the existing run of this name differs, as far as that is known before the other stages run."""
        directory = workspace.runs_directory / escape_file_name(options["name"])
        overwrite = bool(options.get("overwrite"))
        if not directory.exists():
            return
        try:
            run = Run.open(directory)
        except DamagedRunError:
            if overwrite:
                return
            raise
        cache = CacheStage.from_options(workspace, options)
        # Enabling or disabling a model changes every fingerprint, possibly back to those of the run.
        keeps_models = update_skipped_models(workspace, cache.detect.state, options) == cache.detect.state
        changes = []
        if not find_settings_source(workspace, options):
            protocol, _, settings = _resolve_recipe(workspace, options)
            task = options.get("task") or "recognition"
            seed = options.get("seed") or 0
            has_objects = keeps_models and len(cache.spec.categories) > 1
            changes += list_requested_changes(run, task, protocol, seed, settings, has_objects=has_objects)
        if keeps_models:
            changes += DataComparer(cache).list_changes(run) or []
        run.report_changes(changes, overwrite=overwrite)

    def plan_jobs(self, request: JobRequest, upstream_jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
        options = self.select_options(request.options) | {"sweep": request.options.get("sweep")}
        fold_jobs = []
        if not options.get("final") or options.get("fold") is not None:
            fold_jobs = list(self._plan_fold_jobs(request, options | {"final": False}, upstream_jobs))
        yield from fold_jobs
        # The final model is a dependent job, because with keep=best it reads the folds' selected epochs.
        if options.get("final") and (upstream_jobs or fold_jobs or is_final_model_pending(request.workspace, options)):
            yield PlannedJob("final", self.command, options, Hardware.SINGLE_GPU)

    def _plan_fold_jobs(
        self, request: JobRequest, options: Options, upstream_jobs: Sequence[PlannedJob]
    ) -> Iterator[PlannedJob]:
        # Under `run`, --shards applies to clips, and each fold gets its own task.
        is_shard_count_explicit = request.command == self.command and request.shard_count > 1
        max_shard_count = request.shard_count if is_shard_count_explicit else MAX_SHARD_COUNT
        shard_count, shard_indices = find_unfinished_shards(
            request.workspace, options, max_shard_count, bool(upstream_jobs)
        )
        if shard_indices:
            array_indices = shard_indices if shard_count > 1 else []
            yield PlannedJob(self.command, self.command, options, Hardware.SINGLE_GPU, shard_count, array_indices)


CLIP_STAGES: tuple[ClipStageSpec, ...] = (
    DetectStageSpec("detect", run_detect_stage),
    EmbedStageSpec("embed", run_embed_stage),
    CacheStageSpec("build-cache", run_cache_stage),
)
"""The last of these writes the cache that `TRAIN_STAGE` reads."""
TRAIN_STAGE = TrainStageSpec("train", run_train_stage)
STAGES: Mapping[str, StageSpec[Any]] = {spec.command: spec for spec in (*CLIP_STAGES, TRAIN_STAGE)}


def select_stages(command: str, workspace: Workspace, options: Options) -> list[StageSpec[Any]]:
    """Return the stages of `command`, which is `run` or one stage's command, after checking their `options`."""
    if command == "run":
        specs = [spec for spec in STAGES.values() if spec.is_required(workspace, options)]
    else:
        specs = [STAGES[command]]
    for spec in specs:
        spec.check_options(workspace, options)
    return specs


def plan_missing_jobs(request: JobRequest) -> list[PlannedJob]:
    """Return the jobs that complete `request.command`, in execution order."""
    jobs: list[PlannedJob] = []
    for spec in select_stages(request.command, request.workspace, request.options):
        jobs.extend(spec.plan_jobs(request, tuple(jobs)))
    return jobs


def open_stored_stages(workspace: Workspace) -> StoredStages:
    """Open every per-clip stage that applies to `workspace`, including each named cache."""
    stored = StoredStages()
    for spec in CLIP_STAGES:
        spec.open_stored(workspace, stored)
    return stored
