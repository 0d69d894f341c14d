"""The base class of per-clip stages: skips current outputs, processes the rest and isolates failures."""

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.data.io.files import escape_file_name, list_temporary_files, list_visible_entries, write_atomically
from hoi_pipeline.pipeline.execution.progress import log, track_progress
from hoi_pipeline.pipeline.execution.throughput import FrameProgress, FrameReporter, log_throughput
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.workspace import Workspace

type ClipState = Literal["done", "stale", "failed", "missing"]
_MESSAGE_SUFFIX = ".txt"
_CODE_SUFFIX = ".code"


class FailureCode(StrEnum):
    """The category of a clip's failure. The values are stored."""

    INVALID_INPUT = "invalid_input"
    MISSING_VIDEO = "missing_video"
    MISSING_DETECTIONS = "missing_detections"
    MISSING_EMBEDDINGS = "missing_embeddings"
    CORRUPT_FILE = "corrupt_file"
    JOINTS_OUTSIDE_IMAGE = "joints_outside_image"


@dataclass(frozen=True, slots=True)
class Job:
    clip: Clip
    output_path: Path
    fingerprint: str
    inputs: Any
    """The second value that `Stage.compute_fingerprint` returned."""


@dataclass(frozen=True, slots=True)
class JobResult:
    """The result of one job. If it failed, `error` is the message and `error_code` the category.

    `counts` are summed over the stage. `frame_count` is the number of video frames that this job processed.
    """

    error: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    error_code: FailureCode = field(default=FailureCode.INVALID_INPUT, kw_only=True)
    frame_count: int = field(default=0, kw_only=True)


@dataclass(slots=True)
class StageResult:
    """`seconds` excludes start-up. `failures` and `failure_codes` map each failed clip to its message and code."""

    done: int = 0
    skipped: int = 0
    failed: int = 0
    seconds: float = 0
    failures: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    failure_codes: dict[str, FailureCode] = field(default_factory=dict)


class Stage(ABC):
    """Writes `<workspace>/<name>/<clip>.h5` for each clip."""

    header_keys: Sequence[str] = ("fingerprint",)

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace
        self.name = name
        self.directory = workspace.directory / name
        self.failures = workspace.directory / "failures" / name
        self.transient_directories = [self.failures]
        """Directories whose files are named after clips, and are deleted when those clips are done."""
        self.inputs = FileMetadataCache(workspace.directory / "index" / f"{name}.inputs.json")
        self._header_cache = FileMetadataCache(workspace.directory / "index" / f"{name}.json")
        self._output_prefix = f"{self.directory}{os.sep}"
        self._frame_progress: FrameProgress | None = None
        self._device_description: str | None = None

    @abstractmethod
    def compute_fingerprint(self, clip: Clip) -> tuple[str, Any]:
        """Return the fingerprint of a current output for `clip`, and the value of its `Job.inputs`."""

    @abstractmethod
    def process_jobs(self, jobs: list[Job], workers: int | None) -> Iterator[JobResult]:
        """Write each job's output, and yield the results in the order of `jobs`."""

    def prepare_run(self, clips: list[Clip]) -> None:  # noqa: B027
        """Load what the pending `clips` require. Called only if there are any, and not included in `seconds`."""

    def start_frame_reporting(self, device_description: str, worker_count: int) -> FrameReporter | None:
        """Log the device of a `process_jobs` that decodes videos. Return a reporter if it runs in this process."""
        self._device_description = device_description
        workers = f", in {worker_count} workers" if worker_count > 1 else ""
        log.info("%s: running on %s%s.", self.name, device_description, workers)
        return self._frame_progress.report_frames if self._frame_progress and worker_count == 1 else None

    def get_output_path(self, clip_id: str) -> Path:
        return self.directory / f"{escape_file_name(clip_id)}.h5"

    def read_header(self, clip_id: str) -> dict[str, Any] | None:
        """Return the output's `header_keys` attributes: None if there is no file, and empty if it is corrupt."""
        return self._header_cache.get(f"{self._output_prefix}{escape_file_name(clip_id)}.h5", self._read_attributes)

    def has_fingerprint(self, clip_id: str, fingerprint: str) -> bool:
        return (self.read_header(clip_id) or {}).get("fingerprint") == fingerprint

    def get_current_fingerprint(self, clip: Clip) -> str | None:
        """Return the fingerprint of the output for `clip`, or None if that is missing or stale."""
        header = self.read_header(clip.id)
        if not header:
            return None
        fingerprint, _ = self.compute_fingerprint(clip)
        return fingerprint if header["fingerprint"] == fingerprint else None

    def _read_attributes(self, path: Path) -> dict[str, Any]:
        try:
            return hdf5.read_attributes(path, self.header_keys)
        except hdf5.CorruptFileError:
            return {}

    def get_clip_states(self, clips: Sequence[Clip]) -> dict[str, ClipState]:
        failure_file_names = {entry.name for entry in list_visible_entries(self.failures)}
        states: dict[str, ClipState] = {}
        for clip in clips:
            if self.get_current_fingerprint(clip):
                states[clip.id] = "done"
            elif failure_file_names and self._get_failure_path(clip.id, _MESSAGE_SUFFIX).name in failure_file_names:
                states[clip.id] = "failed"
            else:
                states[clip.id] = "missing" if self.read_header(clip.id) is None else "stale"
        self.save_index()
        return states

    def save_index(self) -> None:
        self._header_cache.save()
        self.inputs.save()

    def _get_failure_path(self, clip_id: str, suffix: str) -> Path:
        return self.failures / f"{escape_file_name(clip_id)}{suffix}"

    def read_failure_reason(self, clip_id: str) -> str:
        """Return the message of the clip's last failure, or an empty string."""
        path = self._get_failure_path(clip_id, _MESSAGE_SUFFIX)
        return path.read_text(encoding="utf-8").strip() if path.exists() else ""

    def read_failure_code(self, clip_id: str) -> FailureCode | None:
        """Return the code of the clip's last failure, or None. Release 0.2.0 stored no codes."""
        try:
            return FailureCode(self._get_failure_path(clip_id, _CODE_SUFFIX).read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None

    def run(self, clips: Sequence[Clip], workers: int | None = None) -> StageResult:
        start_time = time.perf_counter()
        states = self.get_clip_states(clips)
        pending_clips = [clip for clip in clips if states[clip.id] != "done"]
        result = StageResult(skipped=len(clips) - len(pending_clips), seconds=time.perf_counter() - start_time)
        if pending_clips:
            self.prepare_run(pending_clips)
            start_time = time.perf_counter()
            jobs = [Job(clip, self.get_output_path(clip.id), *self.compute_fingerprint(clip)) for clip in pending_clips]
            self.save_index()
            with track_progress(self.name, len(jobs)) as advance_progress:
                self._frame_progress = FrameProgress(advance_progress)
                frame_count = 0
                for job, job_result in zip(jobs, self.process_jobs(jobs, workers), strict=True):
                    self._record_result(job.clip.id, job_result, result)
                    states[job.clip.id] = "failed" if job_result.error else "done"
                    frame_count += job_result.frame_count
                    frame_rate = frame_count / (time.perf_counter() - start_time)
                    advance_progress(note=f"{frame_rate:,.1f} frames/s" if frame_count else "")
            if self._device_description and frame_count:
                log_throughput(self.name, frame_count, time.perf_counter() - start_time, self._device_description)
            self.save_index()
            result.seconds += time.perf_counter() - start_time
        self._remove_temporary_files(states)
        return result

    def _record_result(self, clip_id: str, job_result: JobResult, result: StageResult) -> None:
        """Add `job_result` to `result`, and store it if it is a failure."""
        if job_result.error:
            result.failed += 1
            result.failures[clip_id] = job_result.error
            result.failure_codes[clip_id] = job_result.error_code
            log.warning("%s failed: %s", clip_id, job_result.error)
            encoded_message = f"{job_result.error}\n".encode(errors="replace")
            write_atomically(self._get_failure_path(clip_id, _CODE_SUFFIX), job_result.error_code.encode())
            write_atomically(self._get_failure_path(clip_id, _MESSAGE_SUFFIX), encoded_message)
        else:
            result.done += 1
            self.read_header(clip_id)  # Index the file while it is in the page cache.
        for key, count in job_result.counts.items():
            result.counts[key] = result.counts.get(key, 0) + count

    def _remove_temporary_files(self, states: dict[str, ClipState]) -> None:
        """Delete the files of interrupted jobs, only for finished outputs: the others may belong to a running job."""
        finished_stems = {escape_file_name(clip_id) for clip_id, state in states.items() if state == "done"}
        clip_files = list(list_temporary_files(self.directory))
        for directory in self.transient_directories:
            clip_files += list_temporary_files(directory)
            clip_files += [(Path(entry.path), entry.name) for entry in list_visible_entries(directory)]
        obsolete_paths = [path for path, name in clip_files if name.rpartition(".")[0] in finished_stems]
        for directory in (self.failures, self.workspace.directory / "settings", self.workspace.directory / "index"):
            obsolete_paths += [path for path, name in list_temporary_files(directory) if (directory / name).exists()]
        for path in obsolete_paths:
            with contextlib.suppress(OSError):
                path.unlink()
