"""The `build-cache` stage."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from hoi_pipeline.configs.layout import Layout, infer_layout
from hoi_pipeline.configs.stages import MIN_STORED_SCORE, ZERO_SHOT_DETECTOR, CacheSettings
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.datasets.directory.conventions import Survey
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.errors import InputError, find_spelling_conflicts, format_truncated_list
from hoi_pipeline.features.build import CacheSpec
from hoi_pipeline.features.image_bounds import JointCounts
from hoi_pipeline.features.priors import CategorySelection, read_prior, select_categories
from hoi_pipeline.features.provenance import CacheProvenance
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.execution.sharding import estimate_pose_lengths, select_shard_clips
from hoi_pipeline.pipeline.execution.stage import FailureCode, Job, JobResult, Stage, StageResult
from hoi_pipeline.pipeline.execution.workers import choose_worker_count, map_in_workers
from hoi_pipeline.pipeline.stages.cache_rejections import RejectionMarkers, find_bounds_errors
from hoi_pipeline.pipeline.stages.cache_worker import CacheInputs, CacheJobResult, CacheWorker
from hoi_pipeline.pipeline.stages.conventions import resolve_conventions
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.stages.embed import STAGE_NAME as EMBED_STAGE_NAME
from hoi_pipeline.pipeline.stages.embed import EmbedStage
from hoi_pipeline.pipeline.stages.prompts import PERSON_PROMPT, is_deleted_prior, resolve_prior_name
from hoi_pipeline.pipeline.workspace.manifest import Manifest, ManifestEntry
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.names import get_cache_directory_name, load_detections_name, parse_output_name
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace

REVISION = 1
"""Increment it when the same inputs would produce a different file."""
_JOBS_PER_CHUNK = 128


def select_detections(workspace: Workspace, options: Mapping[str, Any]) -> tuple[Workspace, dict[str, Any]]:
    """Return `workspace` and `options` with the detections and the cache that all stages of a command use.

    `cache` defaults to the name of the detections, and `detections` to those that the cache was built from.
    """
    cache = options.get("cache") or parse_output_name("--detections", options.get("detections"))
    detections = options.get("detections") or load_detections_name(workspace.directory, cache)
    names = {key: name for key, name in {"cache": cache, "detections": detections}.items() if name}
    return workspace.select_detections(detections), {**options, **names}


class CacheStage(Stage):
    """Builds the cache named `cache` with the workspace's stored settings, and the `overrides` that are not None."""

    def __init__(
        self,
        workspace: Workspace,
        cache: str | None = None,
        detect: DetectStage | None = None,
        detections: str | None = None,
        **overrides: Any,
    ) -> None:
        workspace = workspace.select_detections(detections or load_detections_name(workspace.directory, cache))
        super().__init__(workspace, get_cache_directory_name(cache))
        self.detect = detect if detect and detect.name == workspace.detections_stage_name else DetectStage(workspace)
        self.embed = EmbedStage(workspace, self.detect)
        self._fingerprints: dict[str, tuple[str, CacheInputs]] = {}
        self._empty_clips: list[str] = []
        self._joint_counts: dict[str, JointCounts] = {}
        self._rejected_clips = RejectionMarkers(self.failures)
        self.stored = workspace.load_state(self.name)
        self.settings = CacheSettings.parse(self.stored.get("settings", {})).with_values(**overrides)

    @classmethod
    def from_options(cls, workspace: Workspace, options: Mapping[str, Any]) -> Self:
        """Create the stage from the options of a command that runs several stages."""
        overrides = {key: options.get(key) for key in CacheSettings.model_fields}
        return cls(workspace, options.get("cache"), detections=options.get("detections"), **overrides)

    @functools.cached_property
    def objects(self) -> str:
        """The source of the boxes. The default is the detections if they exist, and otherwise the provided boxes."""
        if self.settings.objects:
            return self.settings.objects
        clips = self.workspace.catalog.clips
        has_detections = bool(self.detect.vocabulary) and not self.detect.is_disabled
        if (not has_detections or self.workspace.catalog.needs_poses) and any(clip.objects for clip in clips):
            return "provided"
        if has_detections:
            return "detected"
        is_detector_optional = self.embed.is_configured or self.detect.is_disabled
        # `configure` reports that `detect` has not run.
        return "detected" if not is_detector_optional and any(clip.video for clip in clips) else "none"

    @property
    def has_poses(self) -> bool:
        """Whether the dataset has pose files, or `detect` estimates poses."""
        return not self.workspace.catalog.needs_poses or self.detect.estimates_poses

    @property
    def reads_detections(self) -> bool:
        """Whether the detections are needed, for their boxes or their estimated poses."""
        return self.objects == "detected" or self.detect.estimates_poses

    @functools.cached_property
    def prior(self) -> tuple[str, ...] | None:
        if self.objects == "none":
            return None
        name = self.settings.prior
        if not name and self.objects == "detected":
            name = self.detect.state.prior
            if is_deleted_prior(name):
                return tuple(prompt for prompt in self.detect.settings.prompts if prompt != PERSON_PROMPT)
        if is_deleted_prior(name) and name == self.stored.get("prior_file"):
            return tuple(self.stored["prior"])  # The prior file is gone, for example after a move.
        return read_prior(name or self.workspace.dataset.get_prior())

    @functools.cached_property
    def survey(self) -> Survey:
        """The summary of the dataset's files. The first access also sets the dataset's coordinate conventions."""
        workspace = self.workspace
        with_boxes = self.objects == "provided"
        return resolve_conventions(
            workspace.dataset, workspace.catalog.clips, workspace.directory / "index", with_boxes=with_boxes
        )

    def _get_vocabulary(self) -> tuple[str, ...]:
        dataset = self.workspace.dataset
        if self.objects != "provided":
            return self.detect.vocabulary if self.objects == "detected" else ()
        if dataset.categories is not None:
            return dataset.categories
        if isinstance(dataset, DirectoryDataset):
            return self.survey.list_categories()
        return self._scan_provided_categories()

    def _scan_provided_categories(self) -> tuple[str, ...]:
        """Return the union of the categories in the dataset's box files."""
        dataset = self.workspace.dataset
        clips_by_path = {clip.objects[0]: clip for clip in self.workspace.catalog.clips if clip.objects}
        index_path = self.workspace.directory / "index" / f"categories-{self._shared_files_hash[:8]}.json"
        metadata_cache = FileMetadataCache(index_path)

        def read_categories(path: Path) -> tuple[str, ...]:
            return dataset.read_objects(clips_by_path[path]).vocabulary

        categories: set[str] = set()
        for path in clips_by_path:
            with contextlib.suppress(InputError):  # An unreadable file fails later, when its clip is built.
                categories.update(metadata_cache.get(path, read_categories) or ())
        metadata_cache.save()
        return tuple(sorted(categories))

    def _list_dropped_categories(self) -> list[str] | None:
        """Return the provided categories that the prior excludes."""
        if self.objects != "provided":
            return None
        return sorted(set(self._get_vocabulary()) - set(self.selection.categories))

    def _infer_common_layout(self) -> Layout | None:
        clips = [clip for clip in self.workspace.catalog.clips if self.workspace.dataset.lists_joints(clip)]
        names = self.survey.list_joint_names(clips)
        return infer_layout(names) if names else None

    @functools.cached_property
    def selection(self) -> CategorySelection:
        return select_categories(self.prior, self._get_vocabulary())

    @functools.cached_property
    def spec(self) -> CacheSpec:
        settings = self.settings
        catalog = self.workspace.catalog
        uses_detector = self.reads_detections or (self.embed.is_configured and self.embed.reads_detections)
        provenance: CacheProvenance = {
            "dataset": self.workspace.dataset.name,
            "objects": self.objects,
            "prior": None if self.prior is None else list(self.prior),
            "dropped_categories": self._list_dropped_categories(),
            "threshold": settings.threshold,
            "detector": self.detect.get_provenance() if uses_detector else None,
        }
        if self.embed.is_configured:
            provenance["appearance"] = self.embed.get_provenance()
        return CacheSpec(
            categories=self.selection.categories,
            threshold=settings.threshold,
            slots=settings.slots,
            classes=catalog.segment_classes,
            tracks=catalog.tracks,
            layout=self._infer_common_layout(),
            provenance=provenance,
        )

    @functools.cached_property
    def _shared_files_hash(self) -> str:
        return hash_values([self.inputs.get(path, hash_content) for path in self.workspace.dataset.list_shared_files()])

    @functools.cached_property
    def _spec_hash(self) -> str:
        """The part of the fingerprint that all clips share."""
        spec_terms = self.spec.get_fingerprint_terms()
        dataset_terms = self.workspace.dataset.list_fingerprint_terms()
        return hash_values(REVISION, self.objects, spec_terms, self._shared_files_hash, *dataset_terms)

    def compute_fingerprint(self, clip: Clip) -> tuple[str, CacheInputs]:
        if clip.id not in self._fingerprints:
            self._fingerprints[clip.id] = self._hash_clip_inputs(clip)
        return self._fingerprints[clip.id]

    def _hash_clip_inputs(self, clip: Clip) -> tuple[str, CacheInputs]:
        input_paths = clip.poses + clip.objects if self.objects == "provided" else clip.poses
        hashes = [self.inputs.get(path, hash_content) for path in input_paths]
        detections_fingerprint = None
        if self.reads_detections:
            detections_fingerprint = self.detect.get_current_fingerprint(clip)
            hashes.append(detections_fingerprint)
        elif self.workspace.dataset.measure_videos and clip.video:
            # Only the video's size and timestamps are used.
            hashes.append(self.detect.corrections.tag_geometry(self.detect.get_sampled_hash(clip), clip.video))
        embeddings_fingerprint = None
        if self.embed.is_configured:
            embeddings_fingerprint = self.embed.get_current_fingerprint(clip)
            hashes.append(f"embeddings:{embeddings_fingerprint}")
        hashes += self.survey.list_fingerprint_terms(clip)
        clip_metadata = (
            clip.id,
            clip.label,
            clip.subject,
            clip.view,
            clip.frames,
            clip.size,
            clip.fps,
            clip.pose_fps,
        )
        inputs = CacheInputs(has_detections=bool(detections_fingerprint), has_embeddings=bool(embeddings_fingerprint))
        return hash_values(self._spec_hash, hashes, clip_metadata, clip.segments), inputs

    def read_header(self, clip_id: str) -> dict[str, Any] | None:
        """Return a rejected file's header without its fingerprint, so that it is stale until it is rebuilt."""
        header = super().read_header(clip_id)
        if header and clip_id in self._rejected_clips:
            return header | {"fingerprint": None}
        return header

    def save_index(self) -> None:
        super().save_index()
        self.detect.save_index()
        self.embed.save_index()

    def configure(self) -> None:
        """Validate the settings against the dataset, and store them in the workspace."""
        self.workspace.check_detections_exist()
        catalog = self.workspace.catalog
        dataset = self.workspace.dataset
        if self.detect.estimates_poses and not self.detect.pose_hash:
            raise InputError(f"{dataset.name} has no poses yet. Run `hoi-pipeline detect` first, to estimate them.")
        if not self.has_poses and not self.embed.is_configured:
            raise InputError(
                f"{dataset.name} has neither poses nor embeddings. Run `hoi-pipeline embed` first, to train on "
                "appearance, or `hoi-pipeline detect` with a --detector and a --pose-model."
            )
        if self.objects == "detected" and self.detect.is_disabled:
            raise InputError(
                "--objects is detected, but the detector is none. Pass --objects none, or run `hoi-pipeline detect` "
                "with a --detector."
            )
        if self.objects == "detected" and not self.detect.vocabulary:
            raise InputError(
                f"{dataset.name} has no detections yet. Run `hoi-pipeline detect` first, or pass --objects none."
            )
        if self.objects == "detected" and self.settings.threshold < MIN_STORED_SCORE:
            raise InputError(f"Detections store scores from {MIN_STORED_SCORE} up, so --threshold cannot be lower.")
        if self.objects == "provided" and not any(clip.objects for clip in catalog.clips):
            raise InputError(f"{dataset.root} comes with no object boxes. Pass --objects detected or none.")
        categories = self.spec.categories
        if self.objects == "provided":
            for conflict in find_spelling_conflicts("category", categories):
                raise InputError(f"{dataset.root}: {conflict}")
        if unmatched_names := self.selection.unmatched_names:
            if len(categories) == 1:
                raise InputError(
                    f"None of the prior's names ({format_truncated_list(unmatched_names)}) is among the object classes "
                    f"({format_truncated_list(self._get_vocabulary())}). Correct the prior, or pass --prior none."
                    f"{self._describe_detector_remedy()}"
                )
            log.warning(
                "Prior names that match no object class: %s.%s",
                ", ".join(unmatched_names),
                self._describe_detector_remedy(),
            )
        if (
            self.objects == "none"
            and not (self.settings.objects or self.detect.is_disabled)
            and self.embed.is_configured
        ):
            log.info("`detect` has not run, so the cache has no objects.")
        stored = {"settings": self.settings.model_dump(), "prior_file": self.settings.prior}
        if detections_name := self.workspace.detections_name:
            stored["detections"] = detections_name
            if not self.embed.is_configured and self.workspace.load_state(EMBED_STAGE_NAME):
                log.warning("This cache has no appearance. To add it, run `embed --detections %s`.", detections_name)
        self.workspace.save_state(self.name, stored | {"prior": self.prior and list(self.prior)})

    def _describe_detector_remedy(self) -> str:
        """Return the sentence, with a leading space, that says how to detect the prior's unmatched names."""
        if self.objects != "detected":
            return ""
        if self.detect.settings.prompts:
            return " To add these names to the detector's prompts, run `detect` with this --prior and --overwrite."
        return (
            " A zero-shot detector finds objects by these names: run `detect` with this --prior, "
            f"--detector {ZERO_SHOT_DETECTOR} and --detections NAME."
        )

    def build_manifest(self) -> Manifest:
        """List the current clips, each with the fingerprint that its cache file must have."""
        catalog = self.workspace.catalog
        entries = [
            ManifestEntry(clip.id, self.compute_fingerprint(clip)[0], clip.label, clip.subject, clip.view, clip.group)
            for clip in catalog.clips
        ]
        self.save_index()
        return Manifest(entries, catalog.protocols, catalog.classes)

    def save_manifest(self) -> None:
        self.workspace.save_state(f"{self.name}.listing", self.build_manifest().to_json(), indent=None)

    def run(self, clips: Sequence[Clip], workers: int | None = None) -> StageResult:
        result = super().run(clips, workers)
        self._reject_clips_outside_image(clips, result)
        empty_clips = self._empty_clips
        if empty_clips and not self.embed.is_configured:
            log.warning("%d clips have nobody in any frame: %s.", len(empty_clips), format_truncated_list(empty_clips))
        elif empty_clips and self.has_poses:
            log.info("%d clips have nobody in any frame, and are labelled by appearance alone.", len(empty_clips))
        return result

    def _reject_clips_outside_image(self, clips: Sequence[Clip], result: StageResult) -> None:
        """Fail built and skipped clips whose joints are outside the image. Their files are kept."""
        cached_clips = [clip for clip in clips if clip.id not in result.failures]
        index_path = self.workspace.directory / "index" / f"{self.name}.joint-counts.json"
        errors = find_bounds_errors(cached_clips, self._joint_counts, self.get_output_path, index_path)
        for clip_id, error in errors.items():
            if clip_id in self._joint_counts:
                result.done -= 1
            else:
                result.skipped -= 1
            self._record_result(clip_id, JobResult(error, error_code=FailureCode.JOINTS_OUTSIDE_IMAGE), result)
            self._rejected_clips.add_clip(clip_id)

    def _record_result(self, clip_id: str, job_result: JobResult, result: StageResult) -> None:
        super()._record_result(clip_id, job_result, result)
        if isinstance(job_result, CacheJobResult):
            self._joint_counts[clip_id] = job_result.joint_counts
        if not job_result.error:
            self._rejected_clips.discard_clip(clip_id)
        if job_result.counts.get("empty_clips"):
            self._empty_clips.append(clip_id)

    def process_jobs(self, jobs: list[Job], workers: int | None) -> Iterator[JobResult]:
        worker = CacheWorker(
            dataset=self.workspace.dataset,
            spec=self.spec,
            object_source=self.objects,
            has_pose_files=not self.workspace.catalog.needs_poses,
            detections_directory=self.detect.directory if self.reads_detections else None,
            embeddings_directory=self.embed.directory if self.embed.is_configured else None,
        )
        worker_count = workers or choose_worker_count(len(jobs))
        return map_in_workers(worker.process_jobs, jobs, worker_count, chunk=_JOBS_PER_CHUNK)


def build_cache(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    cache: str | None = None,
    detections: str | None = None,
    objects: str | None = None,
    prior: PathLike | None = None,
    threshold: float | None = None,
    slots: int | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Write one HDF5 file per clip. Omitted settings keep the values stored in the workspace.

    `detections` names the detections to use, and is the default of `cache`.
    """
    return run_cache_stage(
        open_workspace(dataset, root=root, work=work),
        cache=cache,
        detections=detections,
        objects=objects,
        prior=prior,
        threshold=threshold,
        slots=slots,
        jobs=jobs,
        shard=shard,
        limit=limit,
    )


def run_cache_stage(
    workspace: Workspace,
    *,
    cache: str | None = None,
    detections: str | None = None,
    objects: str | None = None,
    prior: PathLike | None = None,
    threshold: float | None = None,
    slots: int | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Run `build_cache` in an open `workspace`, without scanning the dataset again."""
    if prior is not None:
        prior = resolve_prior_name(prior)
    if not cache and (cache := parse_output_name("--detections", detections)):
        log.info("The cache is named after the detections. Pass --cache %s to `train`.", cache)
    stage = CacheStage(
        workspace, cache, detections=detections, objects=objects, prior=prior, threshold=threshold, slots=slots
    )
    clips = select_shard_clips(workspace.catalog.clips, shard, limit, estimate_pose_lengths)
    stage.configure()
    result = stage.run(clips, jobs)
    stage.save_manifest()
    return result
