"""Finds and marks the cache files whose joints lie outside the image."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.files import escape_file_name, list_visible_entries, write_atomically
from hoi_pipeline.data.io.hdf5 import CorruptFileError
from hoi_pipeline.features.image_bounds import JointCounts, count_joints, describe_clip_error, find_dataset_errors
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache

_MARKER_SUFFIX = ".rejected"


def _get_marker_name(clip_id: str) -> str:
    return f"{escape_file_name(clip_id)}{_MARKER_SUFFIX}"


class RejectionMarkers:
    """The set of rejected clip ids, stored as empty files in the stage's failure `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = {entry.name for entry in list_visible_entries(directory) if entry.name.endswith(_MARKER_SUFFIX)}

    def __contains__(self, clip_id: str) -> bool:
        return bool(self._names) and _get_marker_name(clip_id) in self._names

    def add_clip(self, clip_id: str) -> None:
        write_atomically(self._directory / _get_marker_name(clip_id), b"")
        self._names.add(_get_marker_name(clip_id))

    def discard_clip(self, clip_id: str) -> None:
        """Remove the id in memory. The stage deletes the marker together with the clip's failure file."""
        self._names.discard(_get_marker_name(clip_id))


def find_bounds_errors(
    clips: Sequence[Clip],
    new_counts: Mapping[str, JointCounts],
    get_cache_path: Callable[[str], Path],
    index_path: Path,
) -> dict[str, str]:
    """Return an error message, by clip id, for each of `clips` whose joints are outside the image.

    `new_counts` are those of the clips just built. Another clip's file is read only if `index_path` lacks its counts.
    """
    metadata_cache = FileMetadataCache(index_path)
    counts = dict(new_counts)

    def load_counts(clip: Clip, path: Path) -> JointCounts:
        return new_counts.get(clip.id) or count_joints(clip, read_clip(path))

    for clip in clips:
        with contextlib.suppress(CorruptFileError):  # The command that uses the file reports it.
            stored_counts = metadata_cache.get(get_cache_path(clip.id), functools.partial(load_counts, clip))
            counts[clip.id] = JointCounts(*stored_counts or ())
    metadata_cache.save()
    dataset_errors = find_dataset_errors(counts)
    errors = {}
    for clip in clips:
        if error := describe_clip_error(clip, counts.get(clip.id, JointCounts())) or dataset_errors.get(clip.id):
            errors[clip.id] = error
    return errors
