"""Hashes the videos of a stage, and verifies detections from release 0.2.0, which store only a sampled hash."""

import functools
from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.files import hash_content, walk_files
from hoi_pipeline.detection.storage import DetectionsHeader
from hoi_pipeline.pipeline.execution.stage import Stage
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache

_MAX_MODIFIED_VIDEO_COUNT = 20
"""If more videos than this are newer than their detections, they are assumed to have been copied."""


def _get_modification_time(path: Path) -> float:
    return max(entry.stat().st_mtime for entry in walk_files(path)) if path.is_dir() else path.stat().st_mtime


class VideoHasher:
    """Users delete videos to free disk space, so a deleted video has the hashes stored in its detections."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._full_hashes = FileMetadataCache(stage.workspace.directory / "index" / f"{stage.name}.full-hashes.json")
        self._baseline_state_name = f"{stage.name}.video-hashes"
        self._baselines: dict[str, str] = stage.workspace.load_state(self._baseline_state_name)
        """For detections that store only a sampled hash: the video's full hash when `detect` first read them."""

    def save_index(self) -> None:
        self._full_hashes.save()

    def get_full_hash(self, clip: Clip, header: DetectionsHeader | None) -> str | None:
        if full_hash := self.hash_full_video(clip):
            return full_hash
        return header.video_hash if header else None

    def get_sampled_hash(self, clip: Clip) -> str | None:
        if sampled_hash := self._hash_video_samples(clip):
            return sampled_hash
        header = self._read_header(clip)
        return (header.video_sampled_hash or header.video_hash) if header else None

    def get_legacy_hash(self, clip: Clip, header: DetectionsHeader | None) -> str | None:
        """Return the sampled hash if the detections store only that, and there is no evidence of an edit."""
        baseline_key = self._get_baseline_key(clip, header)
        if baseline_key is None:
            return None
        if baseline_key in self._baselines:
            is_edited = self._baselines[baseline_key] != self.hash_full_video(clip)
        else:
            is_edited = clip.id in self._modified_clip_ids
        return None if is_edited else self._hash_video_samples(clip)

    def is_video_newer(self, clip: Clip) -> bool:
        """Return True after an edit, but also after a copy that did not preserve modification times."""
        output_path = self._stage.get_output_path(clip.id)
        return clip.video is not None and _get_modification_time(clip.video) > output_path.stat().st_mtime

    def record_baselines(self, clips: Sequence[Clip]) -> list[Clip]:
        """Store the full hashes that the detections lack. Return the clips for which an edit cannot be excluded."""
        new_baselines = {}
        unverified_clips = []
        for clip in clips:
            baseline_key = self._get_baseline_key(clip, self._read_header(clip))
            if baseline_key is None or baseline_key in self._baselines or clip.id in self._modified_clip_ids:
                continue
            if full_hash := self.hash_full_video(clip):
                new_baselines[baseline_key] = full_hash
                if full_hash != self._hash_video_samples(clip) and self.is_video_newer(clip):
                    unverified_clips.append(clip)
        if new_baselines:
            workspace = self._stage.workspace
            self._baselines = workspace.load_state(self._baseline_state_name) | new_baselines
            workspace.save_state(self._baseline_state_name, self._baselines, indent=None)
        return unverified_clips

    def _read_header(self, clip: Clip) -> DetectionsHeader | None:
        return DetectionsHeader.from_attributes(self._stage.read_header(clip.id))

    def _hash_video_samples(self, clip: Clip) -> str | None:
        return self._stage.inputs.get(clip.video, functools.partial(hash_content, sampled=True)) if clip.video else None

    def hash_full_video(self, clip: Clip) -> str | None:
        return self._full_hashes.get(clip.video, hash_content) if clip.video else None

    def _get_baseline_key(self, clip: Clip, header: DetectionsHeader | None) -> str | None:
        """Return None unless the stored detections have only a sampled hash, which matches the video."""
        if header is None or header.video_sampled_hash:
            return None
        sampled_hash = self._hash_video_samples(clip)
        return f"{clip.id}:{sampled_hash}" if sampled_hash and header.video_hash == sampled_hash else None

    @functools.cached_property
    def _modified_clip_ids(self) -> set[str]:
        """Clips with only a sampled hash whose videos were modified individually; a copy makes all videos newer."""
        all_clips = self._stage.workspace.catalog.clips
        clips = [clip for clip in all_clips if self._get_baseline_key(clip, self._read_header(clip))]
        newer_ids = {clip.id for clip in clips if self.is_video_newer(clip)}
        return newer_ids if len(newer_ids) <= min(_MAX_MODIFIED_VIDEO_COUNT, len(clips) / 2) else set()
