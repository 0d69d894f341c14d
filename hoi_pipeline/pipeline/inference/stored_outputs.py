"""Finds the detections and embeddings that a run's workspace already has for a video, by the video's content."""

import contextlib
import functools
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.files import hash_content, list_visible_entries
from hoi_pipeline.data.io.video import DEFAULT_FPS
from hoi_pipeline.detection.provenance import DetectionProvenance
from hoi_pipeline.detection.storage import Detections, read_detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings, read_embeddings
from hoi_pipeline.pipeline.execution.stage import Stage
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.stages.detect_state import DetectState
from hoi_pipeline.pipeline.stages.embed import EmbedStage
from hoi_pipeline.pipeline.workspace.runs import open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace
from hoi_pipeline.training.runs.storage import Run


def _index_clip_ids(stage: Stage) -> dict[str, list[str]]:
    """Map the sampled video hash of each output of `stage`, or the full hash if it stores none, to clip ids."""
    clip_ids_by_hash = defaultdict(list)
    for entry in list_visible_entries(stage.directory):
        clip_id = urllib.parse.unquote(entry.name.removesuffix(".h5"))
        header = stage.read_header(clip_id) or {}
        if video_hash := header.get("video_sampled_hash") or header.get("video_hash"):
            clip_ids_by_hash[video_hash].append(clip_id)
    stage.save_index()
    return dict(clip_ids_by_hash)


def _is_same_model(location: str, stored_location: str | None, stored_file_hash: str | None) -> bool:
    """Compare a model file or directory by content, and a built-in name or hub id by name."""
    if stored_file_hash and Path(location).exists():
        return hash_content(Path(location)) == stored_file_hash
    return not stored_file_hash and location == stored_location


def _has_same_frame_rate(detections: Detections, clip: Clip) -> bool:
    """The timestamps of a directory of frames come from `clip.fps`, which the fingerprint does not cover."""
    if not (clip.video and clip.video.is_dir()):
        return True
    times = detections.timeline.times
    return np.allclose(times, np.arange(len(times)) / (clip.fps or DEFAULT_FPS))


class _EmbeddingLookupStage(EmbedStage):
    """Locates the actor as `predict` does for the current clip, which requires no scan of the dataset."""

    reads_detections = False


@dataclass(frozen=True)
class StoredOutputs:
    """A lookup loads no model. It returns None unless the output is current and has the run's settings.

    An unreadable workspace or output also gives None, since `predict` can compute the same values.

    Attributes:
        overrides: the `detector`, `weights`, `pose_model` and `backbone` that the user passed, by setting name.
    """

    run: Run
    work: PathLike | None
    overrides: Mapping[str, str]

    def find_detections(self, clip: Clip) -> Detections | None:
        """Return the boxes of `clip.video`, with the estimated poses if `clip` has no pose file."""
        with contextlib.suppress(InputError, OSError):
            stage = self._detect_stage
            if not self._has_run_detector:
                return None
            for clip_id in self._detection_clip_ids.get(stage.get_sampled_hash(clip) or "", ()):
                candidate = replace(clip, id=clip_id)
                if not stage.get_current_fingerprint(candidate) or not self._is_video_verified(candidate):
                    continue
                detections = read_detections(stage.get_output_path(clip_id))
                if _has_same_frame_rate(detections, clip):
                    return replace(detections, poses=None) if clip.poses else detections
        return None

    def find_embeddings(self, clip: Clip, *, uses_detections: bool) -> ClipEmbeddings | None:
        """Return the embeddings of `clip.video`. `uses_detections` is true if detections locate the actor."""
        with contextlib.suppress(InputError, OSError):
            stage = self._embed_stage
            if not self._has_run_backbone or (uses_detections and not self._has_run_detector):
                return None
            stage.reads_detections = uses_detections
            video_hash = self._detect_stage.video_hasher.hash_full_video(clip)
            for clip_id in self._embedding_clip_ids.get(video_hash or "", ()):
                for candidate in self._iterate_frame_rate_variants(replace(clip, id=clip_id)):
                    if stage.get_current_fingerprint(candidate):
                        return read_embeddings(stage.get_output_path(clip_id))
        return None

    @functools.cached_property
    def _workspace(self) -> Workspace:
        return open_run_workspace(self.run, work=self.work)

    @functools.cached_property
    def _workspace_clips(self) -> dict[str, Clip]:
        return {clip.id: clip for clip in self._workspace.catalog.clips}

    @functools.cached_property
    def _detect_stage(self) -> DetectStage:
        return DetectStage(self._workspace)

    @functools.cached_property
    def _embed_stage(self) -> _EmbeddingLookupStage:
        return _EmbeddingLookupStage(self._workspace, self._detect_stage)

    @functools.cached_property
    def _detection_clip_ids(self) -> dict[str, list[str]]:
        return _index_clip_ids(self._detect_stage)

    @functools.cached_property
    def _embedding_clip_ids(self) -> dict[str, list[str]]:
        return _index_clip_ids(self._embed_stage)

    @functools.cached_property
    def _has_run_detector(self) -> bool:
        """Whether the workspace's detector, pose model and settings are those of the run and of `overrides`."""
        if not self.run.metadata.detector:
            return False
        provenance = DetectionProvenance.from_json(self.run.metadata.detector)
        run_state = DetectState(
            settings=provenance.settings,
            weights_hash=provenance.weights_hash,
            pose_hash=provenance.pose_hash,
            pose_revision=provenance.pose_revision,
        )
        state = self._detect_stage.state
        return state.method == run_state.method and all(
            _is_same_model(location, getattr(state.settings, key), state.file_hashes.get(key))
            for key, location in self.overrides.items()
            if key != "backbone"
        )

    @functools.cached_property
    def _has_run_backbone(self) -> bool:
        """Whether the workspace's backbone is that of the run and of `overrides`."""
        state = self._embed_stage.state
        provenance = self.run.metadata.appearance
        if not provenance or provenance["weights_hash"] != state.weights_hash:
            return False
        location = self.overrides.get("backbone")
        return location is None or _is_same_model(location, state.backbone, state.directory_hash)

    def _is_video_verified(self, clip: Clip) -> bool:
        """Detections of release 0.2.0 store only a sampled hash, so `clip.video` must equal the dataset's video."""
        stage = self._detect_stage
        full_hash = stage.video_hasher.hash_full_video(clip)
        header = stage.read_header(clip.id) or {}
        if header.get("video_sampled_hash") or header.get("video_hash") == full_hash:
            return True
        workspace_clip = self._workspace_clips.get(clip.id)
        return workspace_clip is not None and stage.video_hasher.hash_full_video(workspace_clip) == full_hash

    def _iterate_frame_rate_variants(self, clip: Clip) -> Iterator[Clip]:
        """Yield `clip`, then `clip` with the dataset's `fps`: it is in the fingerprint, but a file has timestamps."""
        yield clip
        workspace_clip = self._workspace_clips.get(clip.id)
        if workspace_clip and workspace_clip.fps != clip.fps and clip.video and clip.video.is_file():
            yield replace(clip, fps=workspace_clip.fps)
