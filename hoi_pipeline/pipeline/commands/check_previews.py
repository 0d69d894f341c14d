"""Selects and validates the preview files that `check` writes."""

from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.datasets.directory.discovery import strip_video_suffix
from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from hoi_pipeline.pipeline.workspace.workspace import PathLike

PREVIEW_VIDEO_SUFFIX = ".mp4"
_PREVIEW_COUNT = 8


def check_preview_options(directory: PathLike | None, clip_names: Sequence[str]) -> None:
    if clip_names and not directory:
        raise InputError("--preview-clip writes <clip>.mp4 to a directory. Name it with --preview.")
    if directory and Path(directory).suffix.lower() == PREVIEW_VIDEO_SUFFIX and not Path(directory).is_dir():
        raise InputError(f"--preview is {directory}, but takes a directory. For a video, add --preview-clip CLIP.")


def select_image_paths(clips: Sequence[Clip], directory: PathLike) -> dict[str, Path]:
    """Return an image path by clip id, for evenly spaced `clips`."""
    stride = max(1, len(clips) // _PREVIEW_COUNT)
    return {clip.id: Path(directory, f"{escape_file_name(clip.id)}.jpg") for clip in clips[::stride][:_PREVIEW_COUNT]}


def select_video_paths(clips: Sequence[Clip], directory: PathLike, clip_names: Sequence[str]) -> dict[str, Path]:
    """Return a video path by clip id. Each of `clip_names` is a clip id, with or without a video suffix."""
    clip_ids = dict.fromkeys(clip.id for clip in clips)
    paths = {}
    for name in map(normalize_name, clip_names):
        clip_id = name if name in clip_ids else strip_video_suffix(name)
        if clip_id not in clip_ids:
            raise InputError(f"--preview-clip {name!r} is not a clip. Choose from: {format_truncated_list(clip_ids)}.")
        paths[clip_id] = Path(directory, f"{escape_file_name(clip_id)}{PREVIEW_VIDEO_SUFFIX}")
    return paths


def check_preview_paths(
    paths: list[Path], dataset: Dataset, clips: list[Clip], work: PathLike | None, *, overwrite: bool
) -> None:
    """A clip's directory of frame images would gain a frame from a preview, even in a built-in dataset."""
    if not paths:
        return
    source_paths = {path for clip in clips for path in (clip.video, *clip.poses, *clip.objects) if path}
    preview_directory = paths[0].parent.resolve()
    for source_path in source_paths:
        if source_path.is_dir() and preview_directory.is_relative_to(source_path.resolve()):
            raise InputError(f"--preview is inside the source directory {source_path}. Choose another directory.")
    inputs = source_paths if dataset.built_in else {dataset.root}
    check_output_paths(paths, inputs=inputs, overwrite=overwrite, workspace=work)
