"""Derives clip names from the image and task names of exports that may contain several videos."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.io.files import ROBOFLOW_SUFFIX
from hoi_pipeline.data.io.video_files import PREFERRED_VIDEO_SUFFIXES, VIDEO_SUFFIXES
from hoi_pipeline.errors import InputError, format_truncated_list

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:-|__)")
_FRAME_SUFFIX = re.compile(
    r"(?:(?:^|[-_. ])(?:frames?|img|image))?[-_. ]*(?<![0-9])[0-9]+(?:\.[A-Za-z]\w*)?$", re.IGNORECASE
)
# Roboflow replaces the dot with an underscore. Rare suffixes are excluded there, since `pick_nut` is a clip name.
_VIDEO_ENDINGS = (*VIDEO_SUFFIXES, *(suffix.replace(".", "_") for suffix in (*PREFERRED_VIDEO_SUFFIXES, ".h264")))
_VIDEO_SUFFIX = re.compile(f"(?:{'|'.join(map(re.escape, _VIDEO_ENDINGS))})$", re.IGNORECASE)


def parse_video_name(path: str) -> str:
    """Return the last component of `path` without a video extension, which Roboflow spells `_mp4`."""
    return _VIDEO_SUFFIX.sub("", normalize_name(PureWindowsPath(path).name))


def strip_export_affixes(image_paths: Sequence[str]) -> list[str]:
    """Return the original file names, without Roboflow's hash and Label Studio's upload prefix."""
    names = [ROBOFLOW_SUFFIX.sub("", path.replace("\\", "/").rpartition("/")[2]) for path in image_paths]
    # A date has the same pattern as an upload prefix, but only decimal digits.
    if all(map(_UPLOAD_PREFIX.match, names)) and not all(name[:8].isdecimal() for name in names):
        return [_UPLOAD_PREFIX.sub("", name, count=1) for name in names]
    return names


def parse_image_prefix(image_name: str) -> str | None:
    """Return `a` for `a_mp4-0007.jpg`, an empty string for `frame_7.jpg`, and None if there is no trailing number."""
    match = _FRAME_SUFFIX.search(image_name)
    return _VIDEO_SUFFIX.sub("", normalize_name(image_name[: match.start()])) if match else None


def select_task(path: Path, task_names: Sequence[Collection[str]], clip_id: str | None) -> int:
    """Return the index of the only task in `path`, or of the one that has the name of `clip_id`."""
    if len(task_names) == 1:
        return 0
    clip_name = parse_video_name(clip_id or "")
    indices = [index for index, names in enumerate(task_names) if clip_name in names]
    if len(indices) != 1:
        listed_names = format_truncated_list(name for names in task_names for name in names)
        raise InputError(
            f"{path} has {len(indices)} tasks for clip {clip_name!r}; its task names are: {listed_names}. "
            "Export the clip's task alone, or name the clip after its task."
        )
    return indices[0]
