"""Selects the recordings of a dataset that have no labels, and locates their ELAN drafts."""

from dataclasses import replace
from pathlib import Path

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.formats.labels import elan
from hoi_pipeline.data.io.files import escape_file_name, find_child
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.inference.recordings import Recordings


def get_draft_path(root: Path, clip_id: str) -> Path:
    """Return the path in the dataset directory `root` from which the corrected draft is read as the clip's labels."""
    *directories, name = map(escape_file_name, clip_id.split("/"))
    return Path(find_child(root, "labels") or root / "labels", *directories, name + elan.SUFFIX)


def is_edited_draft(path: Path) -> bool:
    return path.exists() and not elan.is_unedited_prediction_file(path)


def select_unlabelled(recordings: Recordings, *, uses_segments: bool) -> Recordings:
    """Keep the clips without labels. If the model `uses_segments`, a label for the whole clip does not count."""
    root = recordings.dataset.root
    if not root.is_dir():
        raise InputError("--unlabelled needs a dataset directory, with videos/ or poses/: predict RUN DATASET.")

    def has_labels(clip: Clip) -> bool:
        return bool(clip.segments) or (clip.label is not None and not uses_segments)

    draft_paths = {clip.id: get_draft_path(root, clip.id) for clip in recordings.clips if not has_labels(clip)}
    edited_paths = {clip_id: path for clip_id, path in draft_paths.items() if is_edited_draft(path)}
    warnings = list(recordings.warnings)
    if edited_paths:
        warnings.append(
            f"{len(edited_paths)} clips have no segments, but get no draft because their ELAN files were edited: "
            f"{format_truncated_list(edited_paths.values())}. Delete a file to get a new draft."
        )
    if not draft_paths:
        warnings.append(f"Every clip in {root} has labels, so there is nothing to predict.")
    clips = [clip for clip in recordings.clips if clip.id in draft_paths and clip.id not in edited_paths]
    return replace(recordings, clips=clips, warnings=warnings)
