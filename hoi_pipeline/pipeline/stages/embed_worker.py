"""The part of the `embed` stage that runs in a worker process."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.files import WriteError
from hoi_pipeline.data.io.hdf5 import CorruptFileError
from hoi_pipeline.data.io.video import Timeline, apply_frame_rate, measure_timeline
from hoi_pipeline.detection.storage import Detections, read_detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.embeddings.provenance import BackboneError
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings, write_embeddings
from hoi_pipeline.pipeline.execution.stage import FailureCode, Job, JobResult
from hoi_pipeline.pipeline.execution.throughput import FrameReporter, choose_decoding_thread_count

if TYPE_CHECKING:
    from hoi_pipeline.features.embeddings.backbone import Backbone


@functools.lru_cache(maxsize=1)
def get_cached_backbone(name: str, device: str) -> "Backbone":
    from hoi_pipeline.features.embeddings.backbone import Backbone  # imports torch

    return Backbone(name, device)


@dataclass(frozen=True, slots=True, kw_only=True)
class EmbeddingInputs:
    """The `Job.inputs` of the `embed` stage.

    Attributes:
        video_hash: for a deleted video, the hash in its embeddings file. None if the clip has never had a video.
        detections_path: None if the clip's detections are missing or stale.
    """

    video_hash: str | None
    detections_path: Path | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EmbeddingWorker:
    """The picklable state that all jobs share. `reads_detections` is true if they locate the actor."""

    dataset: Dataset
    backbone_name: str
    devices: list[str]
    reads_detections: bool
    worker_count: int = 1
    report_frames: FrameReporter | None = None

    def process_jobs(self, jobs: list[Job], worker_index: int) -> Iterator[JobResult]:
        """Yield a result for each job. Invalid input fails one clip, and a backbone or write error stops the stage."""
        backbone = get_cached_backbone(self.backbone_name, self.devices[worker_index % len(self.devices)])
        for job in jobs:
            try:
                result = self._write_file(job, backbone)
            except (BackboneError, WriteError):
                raise
            except CorruptFileError as error:
                result = JobResult(str(error), error_code=FailureCode.CORRUPT_FILE)
            except InputError as error:
                result = JobResult(str(error))
            yield result

    def _write_file(self, job: Job, backbone: "Backbone") -> JobResult:
        clip = job.clip
        inputs: EmbeddingInputs = job.inputs
        frame_count = 0
        if inputs.video_hash is None:
            embeddings = ClipEmbeddings.create_masked(np.zeros(1, np.int32), np.zeros(1), backbone.embedding_size)
        elif not (clip.video and clip.video.exists()):
            return JobResult(
                f"The embeddings of {clip.id} are stale, and its video is missing. Restore the video, or delete "
                f"{job.output_path} to use the clip without appearance.",
                error_code=FailureCode.MISSING_VIDEO,
            )
        elif self.reads_detections and not inputs.detections_path:
            return JobResult(
                f"{clip.id} has no current detections. Run `detect`, or see `status` for why it failed.",
                error_code=FailureCode.MISSING_DETECTIONS,
            )
        else:
            detections = self._read_detections(inputs.detections_path)
            # The times of a directory of images follow `clip.fps`, which may have changed since `detect`.
            has_timeline = self.reads_detections or clip.video.is_file()
            timeline = detections.timeline if detections and has_timeline else measure_timeline(clip.video, clip.fps)
            timeline = apply_frame_rate(timeline, clip.video, clip.fps)
            embeddings = self._embed_clip(clip, timeline, detections, backbone)
            frame_count = len(timeline.times)
        write_embeddings(
            job.output_path,
            embeddings,
            clip=clip.id,
            fingerprint=job.fingerprint,
            video_hash=inputs.video_hash,
            weights_hash=backbone.weights_hash,
        )
        return JobResult(counts={"images": int(embeddings.valid.sum())}, frame_count=frame_count)

    def _read_detections(self, path: Path | None) -> Detections | None:
        """Unless `reads_detections`, the file only saves the decoding pass for the timeline, so it may be corrupt."""
        try:
            return read_detections(path) if path else None
        except CorruptFileError:
            if self.reads_detections:
                raise
            return None

    def _embed_clip(
        self, clip: Clip, timeline: Timeline, detections: Detections | None, backbone: "Backbone"
    ) -> ClipEmbeddings:
        from hoi_pipeline.features.embeddings.extraction import extract_embeddings  # imports OpenCV

        skeleton = None
        if clip.poses and not self.reads_detections:
            skeleton = self.dataset.read_skeleton(replace(clip, size=timeline.size, frames=len(timeline.times)))
        return extract_embeddings(
            backbone,
            clip,
            timeline,
            skeleton,
            detections if self.reads_detections else None,
            thread_count=choose_decoding_thread_count(backbone, self.worker_count),
            report_progress=functools.partial(self.report_frames, clip) if self.report_frames else None,
        )
