"""The `embed` stage."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoi_pipeline.configs.stages import DEFAULT_BACKBONE
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.conventions import Survey
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.data.io.video import measure_timeline
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.features.embeddings.provenance import AppearanceProvenance, BackboneError
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.execution.sharding import estimate_video_lengths, select_shard_clips
from hoi_pipeline.pipeline.execution.stage import Job, JobResult, Stage, StageResult
from hoi_pipeline.pipeline.execution.throughput import describe_devices
from hoi_pipeline.pipeline.execution.workers import map_in_workers
from hoi_pipeline.pipeline.stages.conventions import resolve_conventions
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.stages.embed_worker import EmbeddingInputs, EmbeddingWorker, get_cached_backbone
from hoi_pipeline.pipeline.workspace.names import format_stage_name
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace

if TYPE_CHECKING:
    from hoi_pipeline.features.embeddings.backbone import Backbone

STAGE_NAME = "embeddings"
REVISION = 1
"""Incremented when the same inputs would give other embeddings."""
_JOB_CHUNK_SIZE = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class EmbedState:
    """The content of `settings/embeddings.json`.

    Attributes:
        backbone: a hub id, or the absolute path of a directory.
        weights_hash: None until the backbone has been loaded.
        directory_hash: the content hash of a backbone that is a directory.
    """

    backbone: str = DEFAULT_BACKBONE
    weights_hash: str | None = None
    embedding_size: int = 0
    directory_hash: str | None = None


def _resolve_backbone_name(backbone: PathLike) -> str:
    """Return a hub id unchanged, and an existing path as an absolute path."""
    return str(Path(backbone).resolve() if Path(backbone).exists() else backbone)


def _select_stage_name(workspace: Workspace) -> str:
    """Named detections have their own embeddings only if they locate the actor, in a dataset without poses."""
    stage_name = format_stage_name(STAGE_NAME, workspace.detections_name)
    if not workspace.detections_name or workspace.load_state(stage_name):
        return stage_name
    return stage_name if workspace.dataset.root.exists() and workspace.catalog.needs_poses else STAGE_NAME


class EmbedStage(Stage):
    """Writes the appearance embeddings of each clip. `state` is the stored one until options are applied."""

    header_keys = ("fingerprint", "video_hash", "weights_hash")

    def __init__(self, workspace: Workspace, detect: DetectStage | None = None) -> None:
        super().__init__(workspace, _select_stage_name(workspace))
        self.detect = detect or DetectStage(workspace)
        self.state = EmbedState(**workspace.load_state(self.name))
        self.device = "auto"
        # `resolve_conventions` modifies its dataset, and `build-cache` resolves those of the boxes too.
        self._dataset = copy.copy(workspace.dataset)

    @property
    def is_configured(self) -> bool:
        """Whether the workspace has a backbone."""
        return self.state.weights_hash is not None

    @property
    def embedding_size(self) -> int:
        """0 unless `is_configured`."""
        return self.state.embedding_size

    @property
    def reads_detections(self) -> bool:
        """Whether the detections locate the actor. Otherwise the dataset's poses do, if it has any."""
        return self.workspace.catalog.needs_poses and not self.detect.is_disabled

    def get_provenance(self) -> dict[str, Any]:
        """Return the `AppearanceProvenance` that caches and runs store. Requires `is_configured`."""
        assert self.state.weights_hash
        path = Path(self.state.backbone)
        provenance = AppearanceProvenance(
            backbone=path.name if path.is_absolute() else self.state.backbone,
            local=path.is_absolute(),
            weights_hash=self.state.weights_hash,
            embedding_size=self.state.embedding_size,
        )
        return dict(provenance)

    @functools.cached_property
    def _survey(self) -> Survey:
        index_directory = self.workspace.directory / "index"
        return resolve_conventions(self._dataset, self.workspace.catalog.clips, index_directory, with_boxes=False)

    def _get_video_hash(self, clip: Clip) -> str | None:
        """Users delete videos to free disk space, so a deleted video has the hash stored in its embeddings."""
        return self.detect.video_hasher.hash_full_video(clip) or (self.read_header(clip.id) or {}).get("video_hash")

    def compute_fingerprint(self, clip: Clip) -> tuple[str, EmbeddingInputs]:
        video_hash = self._get_video_hash(clip)
        actor_terms: list[Any] = []
        if video_hash and self.reads_detections:
            detections_fingerprint, _ = self.detect.compute_fingerprint(clip)
            actor_terms = [detections_fingerprint]
        elif video_hash and clip.poses:
            pose_hashes = [self.inputs.get(path, hash_content) for path in clip.poses]
            actor_terms = [pose_hashes, self._dataset_hash, clip.pose_fps, self._survey.list_fingerprint_terms(clip)]
        fingerprint = hash_values(REVISION, self.state.weights_hash, video_hash, clip.fps, actor_terms)
        return fingerprint, EmbeddingInputs(video_hash=video_hash)

    def _attach_detections(self, job: Job) -> Job:
        """Add the path of the clip's detections if they are current. Their timeline saves one decoding pass."""
        clip = job.clip
        if self.detect.is_disabled or not self.detect.get_current_fingerprint(clip):
            return job
        return replace(job, inputs=replace(job.inputs, detections_path=self.detect.get_output_path(clip.id)))

    @functools.cached_property
    def _dataset_hash(self) -> str:
        """Covers the files, such as the joint layout, that affect how every pose file is read."""
        file_hashes = [self.inputs.get(path, hash_content) for path in self._dataset.list_shared_files()]
        return hash_values(file_hashes, *self._dataset.list_fingerprint_terms())

    def save_index(self) -> None:
        super().save_index()
        self.detect.save_index()

    def apply_options(self, backbone: PathLike | None, device: str, *, overwrite: bool) -> None:
        """Update `state`. The backbone is loaded, to hash its weights, only if its name or directory changed."""
        self.device = device
        previous = self.state
        name = _resolve_backbone_name(backbone) if backbone else previous.backbone
        directory_hash = self.inputs.get(name, hash_content) if Path(name).is_absolute() else None
        # A deleted directory is not a change, so finished embeddings stay current without it.
        if self.is_configured and name == previous.backbone and directory_hash in (None, previous.directory_hash):
            return
        get_cached_backbone.cache_clear()
        model = get_cached_backbone(name, device)
        self.state = EmbedState(
            backbone=name,
            weights_hash=model.weights_hash,
            embedding_size=model.embedding_size,
            directory_hash=directory_hash,
        )
        if not overwrite and model.weights_hash != previous.weights_hash:
            self._reject_conflicting_outputs(previous)

    def _reject_conflicting_outputs(self, previous: EmbedState) -> None:
        for clip in self.workspace.catalog.clips:
            header = self.read_header(clip.id)
            if header and header["weights_hash"] != self.state.weights_hash:
                is_renamed = previous.weights_hash and previous.backbone != self.state.backbone
                raise InputError(
                    f"{self.directory} holds embeddings made with "
                    f"{previous.backbone if is_renamed else 'other weights'}, not {self.state.backbone}. "
                    "Pass --overwrite to replace them and keep the detections, or --work for another workspace."
                )

    def configure(self, backbone: PathLike | None = None, device: str = "auto", *, overwrite: bool = False) -> None:
        """Validate the options against the workspace, and store the state."""
        self.workspace.check_detections_exist()
        dataset = self.workspace.dataset
        if not self.is_configured and not any(clip.video for clip in self.workspace.catalog.clips):
            raise InputError(f"{dataset.root} has no videos, which `embed` needs. Add them, or skip this stage.")
        if self.reads_detections and not self.detect.state.weights_hash:
            raise InputError(
                f"{dataset.name} has no poses to locate the actor. Run `hoi-pipeline detect` first, or "
                "`hoi-pipeline detect --detector none` to embed only whole frames."
            )
        self.apply_options(backbone, device, overwrite=overwrite)
        self.workspace.save_state(self.name, asdict(self.state))

    def run(self, clips: Sequence[Clip], workers: int | None = None) -> StageResult:
        result = super().run(clips, workers)
        if clip_ids := [clip.id for clip in clips if self._get_video_hash(clip) is None]:
            log.warning("%d clips have no video, so no appearance: %s.", len(clip_ids), format_truncated_list(clip_ids))
        return result

    def prepare_run(self, clips: list[Clip]) -> None:
        if get_cached_backbone(self.state.backbone, self.device).weights_hash != self.state.weights_hash:
            raise BackboneError(
                f"The weights of {self.state.backbone} are not those that made {self.directory}. Restore them, or "
                "pass their directory as --backbone."
            )

    def process_jobs(self, jobs: list[Job], workers: int | None) -> Iterator[JobResult]:
        from hoi_pipeline.devices import list_worker_devices

        devices = list_worker_devices(self.device)
        worker_count = min(workers or len(devices), len(jobs))
        worker = EmbeddingWorker(
            dataset=self._dataset,
            backbone_name=self.state.backbone,
            devices=devices,
            worker_count=worker_count,
            report_frames=self.start_frame_reporting(describe_devices(devices), worker_count),
            reads_detections=self.reads_detections,
        )
        jobs = [self._attach_detections(job) for job in jobs]
        return map_in_workers(worker.process_jobs, jobs, worker_count, _JOB_CHUNK_SIZE)


def load_run_backbone(provenance: Mapping[str, Any], device: str, backbone: PathLike | None = None) -> "Backbone":
    """Load the backbone that `provenance` records. `backbone` is another location of its weights."""
    recorded_name = provenance["backbone"]
    if not backbone and provenance["local"] and not Path(recorded_name).is_dir():
        raise BackboneError(f"The run's backbone was the local directory {recorded_name}. Pass its path as --backbone.")
    model = get_cached_backbone(_resolve_backbone_name(backbone or recorded_name), device)
    if model.weights_hash != provenance["weights_hash"]:
        raise BackboneError(
            f"The weights of {model.name} are not those of the run's backbone, {recorded_name}. "
            "Pass the directory of the original weights as --backbone."
        )
    return model


def embed_video(
    provenance: Mapping[str, Any],
    clip: Clip,
    skeleton: Skeleton | None,
    detections: Detections | None,
    device: str,
    backbone: PathLike | None = None,
) -> ClipEmbeddings:
    """Embed `clip.video` as the stage that recorded `provenance` did. `backbone` is another location of its weights."""
    from hoi_pipeline.features.embeddings.extraction import extract_embeddings  # imports OpenCV

    if not clip.video:
        raise InputError(f"{clip.id} has no video, which a run that uses appearance needs. Pass its video.")
    model = load_run_backbone(provenance, device, backbone)
    timeline = detections.timeline if detections else measure_timeline(clip.video, clip.fps)
    return extract_embeddings(model, clip, timeline, skeleton, detections)


def embed(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    detections: str | None = None,
    backbone: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Embed the frame, the main actor and the hands in each clip's video with a frozen image model.

    `backbone` is a hub id or a directory, and by default the workspace's. Another backbone requires `overwrite`.
    `detections` names the detections that locate the actor in a dataset without poses.
    """
    workspace = open_workspace(dataset, root=root, work=work)
    return run_embed_stage(
        workspace,
        detections=detections,
        backbone=backbone,
        overwrite=overwrite,
        device=device,
        jobs=jobs,
        shard=shard,
        limit=limit,
    )


def run_embed_stage(
    workspace: Workspace,
    *,
    detections: str | None = None,
    backbone: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Run `embed` in an open `workspace`."""
    workspace = workspace.select_detections(detections)
    stage = EmbedStage(workspace)
    clips = select_shard_clips(
        workspace.catalog.clips, shard, limit, functools.partial(estimate_video_lengths, workspace)
    )
    stage.configure(backbone, device, overwrite=overwrite)
    return stage.run(clips, jobs)
