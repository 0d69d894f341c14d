"""Builds cache files. It runs in the worker processes of `build-cache`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hoi_pipeline.data.dataset import Dataset
from hoi_pipeline.data.io.files import WriteError
from hoi_pipeline.data.io.hdf5 import CorruptFileError
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.build import CacheSpec, build_clip, build_empty_skeleton
from hoi_pipeline.features.embeddings.storage import read_embeddings
from hoi_pipeline.features.image_bounds import JointCounts, count_joints, describe_clip_error
from hoi_pipeline.features.inputs import read_inputs
from hoi_pipeline.features.storage import write_clip
from hoi_pipeline.pipeline.execution.stage import FailureCode, Job, JobResult


class CacheInputs(NamedTuple):
    """Whether a clip has current outputs of the earlier stages."""

    has_detections: bool
    has_embeddings: bool


@dataclass(frozen=True, slots=True)
class CacheJobResult(JobResult):
    joint_counts: JointCounts = field(default_factory=JointCounts)


@dataclass(frozen=True, slots=True, kw_only=True)
class CacheWorker:
    """The picklable state that all jobs share. A directory is None if its files are not read."""

    dataset: Dataset
    spec: CacheSpec
    object_source: str
    has_pose_files: bool
    detections_directory: Path | None
    embeddings_directory: Path | None

    def process_jobs(self, jobs: list[Job], worker_index: int) -> Iterator[JobResult]:
        """Yield a result for each job. Invalid input fails one clip, and a `WriteError` stops the stage."""
        for job in jobs:
            try:
                result = self._build_file(job)
            except WriteError:
                raise
            except CorruptFileError as error:
                result = JobResult(str(error), error_code=FailureCode.CORRUPT_FILE)
            except InputError as error:
                result = JobResult(str(error))
            yield result

    def _build_file(self, job: Job) -> JobResult:
        clip = job.clip
        detections_path = None
        if self.detections_directory:
            if not job.inputs.has_detections:
                return JobResult(
                    f"{clip.id} has no current detections. Run `detect`, or see `status` for why it failed.",
                    error_code=FailureCode.MISSING_DETECTIONS,
                )
            detections_path = self.detections_directory / job.output_path.name
        embeddings = None
        if self.embeddings_directory:
            if not job.inputs.has_embeddings:
                return JobResult(
                    f"{clip.id} has no current embeddings. Run `embed`, or see `status` for why it failed.",
                    error_code=FailureCode.MISSING_EMBEDDINGS,
                )
            embeddings = read_embeddings(self.embeddings_directory / job.output_path.name)
        inputs = read_inputs(self.dataset, clip, self.object_source, detections_path, poses=self.has_pose_files)
        skeleton = build_empty_skeleton() if inputs.skeleton is None else inputs.skeleton
        cached_clip = build_clip(clip, skeleton, inputs.boxes, inputs.timeline, self.spec, embeddings)
        joint_counts = count_joints(clip, cached_clip)
        if bounds_error := describe_clip_error(clip, joint_counts):
            return CacheJobResult(bounds_error, error_code=FailureCode.JOINTS_OUTSIDE_IMAGE, joint_counts=joint_counts)
        write_clip(job.output_path, cached_clip, job.fingerprint)
        counts = {
            "frames": len(cached_clip.times),
            "boxes": len(cached_clip.instances),
            "dropped_bodies": cached_clip.skeleton.dropped_body_count,
            "empty_clips": 0 if cached_clip.skeleton.valid.any() else 1,
        }
        return CacheJobResult(counts=counts, joint_counts=joint_counts)
