"""Validates and packs a cache for `train` and `evaluate`."""

import shutil
from collections.abc import Sequence

from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.features.fields import list_input_fields
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.pipeline.execution.progress import log, track_progress
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.workspace.manifest import Manifest, ManifestEntry
from hoi_pipeline.pipeline.workspace.notes import list_catalog_notes
from hoi_pipeline.pipeline.workspace.workspace import Workspace
from hoi_pipeline.training.data import packing

PACK_REVISION = 2


def _hash_entries(entries: Sequence[ManifestEntry]) -> str:
    return hash_values([(entry.id, entry.fingerprint) for entry in entries])


def compute_data_fingerprint(entries: Sequence[ManifestEntry], folds: Sequence[Fold]) -> str:
    """Return the `cache_fingerprint` of a run on the cached `entries`."""
    return hash_values(_hash_entries(entries), [(fold.train, fold.test, fold.validation) for fold in folds])


class CacheReader:
    """The current files of the cache named `cache`. Unless `partial` is true, every clip must have one.

    Attributes:
        entries: the manifest entries of the clips that have a current file.
        left_out: the reason, by clip id, for each clip that has none.
        first_clip: the clip whose layout and label tracks represent the cache.
    """

    def __init__(self, workspace: Workspace, cache: str | None, *, partial: bool) -> None:
        self.stage = CacheStage(workspace, cache)
        self.name = cache
        build_command = f"hoi-pipeline build-cache --cache {cache}" if cache else "hoi-pipeline build-cache"
        if not self.stage.stored:
            raise InputError(f"{self.stage.directory} has not been built. Run `{build_command}` first.")
        stored_manifest = (
            None if workspace.dataset.root.exists() else workspace.load_state(f"{self.stage.name}.listing")
        )
        self._is_dataset_available = not stored_manifest
        if stored_manifest:
            log.info("%s is unavailable, so the cache is used as it was last built.", workspace.dataset.root)
            self.manifest = Manifest.from_json(stored_manifest)
        else:
            self.manifest = self.stage.build_manifest()
        self.entries: list[ManifestEntry] = []
        self.unavailable_reasons: dict[str, str] = {}
        for entry in self.manifest.entries:
            if self.stage.has_fingerprint(entry.id, entry.fingerprint):
                self.entries.append(entry)
            else:
                self.unavailable_reasons[entry.id] = self._describe_unavailable(entry.id)
        self.stage.save_index()
        if not self.entries or (self.unavailable_reasons and not partial):
            raise InputError(
                f"{len(self.unavailable_reasons)} of {len(self.manifest.entries)} clips in {self.stage.directory} are "
                f"missing, stale or damaged ({format_truncated_list(self.unavailable_reasons)}). Run "
                f"`{build_command}`; `status` gives the reasons. Or pass --partial to continue without them."
            )
        self.fingerprint = _hash_entries(self.entries)
        self.first_clip = self._read_representative_clip()

    def _read_representative_clip(self) -> CachedClip:
        """Prefer a clip that has a person, because an empty clip may have no layout."""
        for entry in self.entries:
            clip = read_clip(self.stage.get_output_path(entry.id))
            if clip.skeleton.valid.any():
                return clip
        return read_clip(self.stage.get_output_path(self.entries[0].id))

    def _describe_unavailable(self, clip_id: str) -> str:
        if self.stage.read_failure_reason(clip_id):
            return "failed in build-cache, see `status`"
        header = self.stage.read_header(clip_id)
        if header is None:
            return "is missing from the cache"
        return "is stale in the cache" if header else "is damaged in the cache"

    def list_notes(self) -> list[str]:
        """Return the notes that `check` gives on the clips and splits, or none if the dataset is unavailable."""
        return list_catalog_notes(self.stage.workspace.catalog) if self._is_dataset_available else []

    def compute_fingerprint(self, folds: list[Fold]) -> str:
        return compute_data_fingerprint(self.entries, folds)

    def load_packed_arrays(self, schema: packing.PackSchema) -> packing.PackedArrays:
        """Memory-map the pack of `schema`, and write it first if it is missing."""
        packs_directory = self.stage.workspace.directory / "index" / f"{self.stage.name}.packs"
        field_names = [spec.name for spec in list_input_fields()]
        cache_hash = hash_values(PACK_REVISION, field_names, self.fingerprint)[:16]
        schema_hash = hash_values(schema.model_dump())[:8]
        directory = packs_directory / f"{cache_hash}-{schema_hash}"
        arrays = packing.map_pack(directory)
        if arrays is None:
            shutil.rmtree(directory, ignore_errors=True)
            cache_paths = [self.stage.get_output_path(entry.id) for entry in self.entries]
            with track_progress("packing", len(cache_paths)) as advance_progress:
                packing.write_pack(directory, cache_paths, schema, advance_progress)
            arrays = packing.map_pack(directory)
            assert arrays is not None
        for pack_directory in packs_directory.iterdir():
            is_outdated = not pack_directory.name.lstrip(".").startswith(cache_hash)
            is_unfinished_copy = pack_directory.name.startswith(f".{directory.name}")
            if is_outdated or is_unfinished_copy:
                # A process that has mapped these files can still read them.
                shutil.rmtree(pack_directory, ignore_errors=True)
        return arrays
