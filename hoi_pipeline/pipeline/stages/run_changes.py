"""Describes how the data and the settings differ from those of a stored run. This works before any stage has run."""

import functools
from collections.abc import Sequence

from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.data.dataset import Clip, Fold
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.errors import format_truncated_list
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader, compute_data_fingerprint
from hoi_pipeline.pipeline.workspace.manifest import Manifest
from hoi_pipeline.training.runs.migrations import add_omitted_settings
from hoi_pipeline.training.runs.records import ClipSnapshot, DataSnapshot
from hoi_pipeline.training.runs.storage import UNSPECIFIED_DATA_CHANGE, Run

_DATA_DEPENDENT_SETTINGS = ("objects", "appearance", "unit", "gaps", "tracks", "background")


def _hash_splits(folds: Sequence[Fold]) -> str:
    return hash_values([(fold.train, fold.test, fold.validation) for fold in folds])


def _hash_clip_sources(stage: CacheStage, clip: Clip) -> str:
    """Hash the labels and files of `clip`. Unlike its cache fingerprint, this is independent of every stage."""
    paths = clip.poses + clip.objects if stage.objects == "provided" else clip.poses
    file_hashes = [stage.inputs.get(path, hash_content) for path in paths]
    uses_video = stage.reads_detections or stage.embed.is_configured or stage.workspace.dataset.measure_videos
    video_hash = stage.detect.get_sampled_hash(clip) if uses_video and clip.video else None
    return hash_values(clip.label, clip.subject, clip.view, clip.segments, file_hashes, video_hash)


def create_data_snapshot(cache_reader: CacheReader, folds: Sequence[Fold]) -> DataSnapshot:
    stage = cache_reader.stage
    clips = stage.workspace.catalog.clips if stage.workspace.dataset.root.exists() else []
    source_hashes = {clip.id: _hash_clip_sources(stage, clip) for clip in clips}
    stage.save_index()
    snapshots = {
        entry.id: ClipSnapshot(
            fingerprint=None if entry.id in cache_reader.unavailable_reasons else entry.fingerprint,
            source_hash=source_hashes.get(entry.id),
        )
        for entry in cache_reader.manifest.entries
    }
    return DataSnapshot(clips=snapshots, splits_hash=_hash_splits(folds))


class DataComparer:
    """Compares runs with the current dataset, as `stage` would cache it. The dataset must be available."""

    def __init__(self, stage: CacheStage) -> None:
        self._stage = stage

    @functools.cached_property
    def _manifest(self) -> Manifest:
        return self._stage.build_manifest()

    def list_changes(self, run: Run) -> list[str] | None:
        """Describe each change. Return None if that cannot be determined before the pending stages have run."""
        metadata = run.metadata
        folds = self._manifest.protocols.get(metadata.protocol, [])
        if compute_data_fingerprint(self._manifest.entries, folds) == metadata.cache_fingerprint:
            return []
        snapshot = run.read_data_snapshot() or self._recover_snapshot(run)
        if snapshot is None:
            return self._compare_fingerprints(run, folds)
        changes = self._list_clip_changes(snapshot)
        if not changes and _hash_splits(folds) != snapshot.splits_hash:
            changes.append(f"the splits of the protocol {metadata.protocol} changed")
        used_clips = [clip for clip in self._stage.workspace.catalog.clips if snapshot.get_fingerprint(clip.id)]
        return changes if changes or all(map(self._has_current_inputs, used_clips)) else None

    def _compare_fingerprints(self, run: Run, folds: Sequence[Fold]) -> list[str] | None:
        if run.metadata.is_partial:
            entries = self._manifest.entries
            cached_entries = [entry for entry in entries if self._stage.has_fingerprint(entry.id, entry.fingerprint)]
            is_unchanged = compute_data_fingerprint(cached_entries, folds) == run.metadata.cache_fingerprint
            return [] if is_unchanged else None
        is_determined = all(map(self._has_current_inputs, self._stage.workspace.catalog.clips))
        return [UNSPECIFIED_DATA_CHANGE] if is_determined else None

    def _recover_snapshot(self, run: Run) -> DataSnapshot | None:
        """Runs of 0.2.0 store no snapshot. The cache's manifest is one, if it has not been rebuilt since."""
        stored_manifest = self._stage.workspace.load_state(f"{self._stage.name}.listing")
        if not stored_manifest:
            return None
        manifest = Manifest.from_json(stored_manifest)
        folds = manifest.protocols.get(run.metadata.protocol, [])
        if compute_data_fingerprint(manifest.entries, folds) != run.metadata.cache_fingerprint:
            return None
        clips = {entry.id: ClipSnapshot(entry.fingerprint, source_hash=None) for entry in manifest.entries}
        return DataSnapshot(clips=clips, splits_hash=_hash_splits(folds))

    def _has_current_inputs(self, clip: Clip) -> bool:
        """Return whether the cache fingerprint of `clip` is final: `detect` and `embed` will not change it."""
        _, inputs = self._stage.compute_fingerprint(clip)
        lacks_detections = self._stage.reads_detections and not inputs.has_detections
        lacks_embeddings = self._stage.embed.is_configured and not inputs.has_embeddings
        return not lacks_detections and not lacks_embeddings

    def _list_clip_changes(self, snapshot: DataSnapshot) -> list[str]:
        clips = {clip.id: clip for clip in self._stage.workspace.catalog.clips}
        ids_by_change = {"removed": [clip_id for clip_id in snapshot.clips if clip_id not in clips]}
        for clip in clips.values():
            if change := self._classify_change(clip, snapshot.clips.get(clip.id)):
                ids_by_change.setdefault(change, []).append(clip.id)
        return [
            f"{len(clip_ids)} clip{'s' * (len(clip_ids) > 1)} {change} ({format_truncated_list(clip_ids)})"
            for change, clip_ids in sorted(ids_by_change.items())
            if clip_ids
        ]

    def _classify_change(self, clip: Clip, stored: ClipSnapshot | None) -> str | None:
        if stored is None:
            return "added"
        fingerprint, _ = self._stage.compute_fingerprint(clip)
        if stored.fingerprint is None:
            return "newly cached" if self._stage.has_fingerprint(clip.id, fingerprint) else None
        if stored.fingerprint == fingerprint:
            return None
        if stored.source_hash and stored.source_hash != _hash_clip_sources(self._stage, clip):
            return "edited"
        if not self._has_current_inputs(clip):
            return None
        if stored.source_hash is None:
            return "edited or with other cache settings"
        return "with other cache settings, classes, detections or embeddings"


def list_requested_changes(
    run: Run, task: str, protocol: str, seed: int, settings: TrainSettings, *, has_objects: bool
) -> list[str]:
    """Describe the differences that are certain before the cache has resolved the `auto` values of `settings`."""
    metadata = run.metadata
    if task != metadata.task:
        return [f"task {metadata.task} to {task}"]
    stored_values = {"protocol": metadata.protocol, "seed": metadata.seed} | add_omitted_settings(metadata.settings)
    values = {"protocol": protocol, "seed": seed} | add_omitted_settings(settings.model_dump(mode="json"))
    is_certain = {
        "objects": has_objects or not settings.objects,
        "appearance": settings.appearance is not None,
        "unit": values.get("unit") is not None,
        "gaps": settings.gaps == "ignore",
        "tracks": bool(settings.tracks),
    }
    return [
        f"{key} {stored_values[key]} to {value}"
        for key, value in values.items()
        if stored_values.get(key, value) != value and (key not in _DATA_DEPENDENT_SETTINGS or is_certain.get(key))
    ]
