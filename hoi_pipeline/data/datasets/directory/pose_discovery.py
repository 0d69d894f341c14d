"""Finds the pose files of a dataset directory, and derives clip names from the names that pose tools give them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.datasets.directory.discovery import (
    DiscoveredFile,
    iterate_files,
    parse_file_path,
    strip_video_suffix,
)
from hoi_pipeline.data.formats.poses import POSE_SUFFIXES, pyskl, sleap
from hoi_pipeline.data.formats.poses.keypoint_json import OPENPOSE_FILE
from hoi_pipeline.data.notes import report_unused_file

_DEEPLABCUT_SCORER = re.compile(r"(?<=.)(?:DLC_|DeepCut_|_superanimal_)")
"""The start of the model name that DeepLabCut appends to the video's name."""
_SLEAP_STEM = re.compile(r"(?:.+?\.\d{3}_)?(.+?)(?:\.predictions(?:\.slp)?)?\.(?:analysis|predictions)", re.IGNORECASE)
"""`<project>.<video index>_<video>.analysis` from the GUI, or `<video>.predictions` from the command line."""
_FILTERED_SUFFIX = "_filtered"


def parse_pose_path(directories: tuple[str, ...], path: Path) -> DiscoveredFile:
    """Derive the candidate clip names of one pose file."""
    file = parse_file_path(directories, path)
    stem = normalize_name(path.stem)
    # The video's own name may contain a scorer prefix, and 3D output has an underscore before it.
    video_names = [stem[: match.start()] for match in _DEEPLABCUT_SCORER.finditer(stem)]
    video_names += [name.rstrip("_") for name in video_names]
    if match := _SLEAP_STEM.fullmatch(stem):
        video_names.append(strip_video_suffix(match[1]))
    return replace(file, names=tuple(dict.fromkeys([*video_names, stem]))) if video_names else file


def _find_exclusion_reason(path: Path, all_paths: Collection[Path]) -> str | None:
    """Return why `path` is no clip's pose file, or None if it is one."""
    suffix = path.suffix.lower()
    if suffix == sleap.PROJECT_SUFFIX:
        return f"SLEAP's project files are not supported. {sleap.EXPORT_INSTRUCTION}"
    if _DEEPLABCUT_SCORER.search(path.stem):
        has_table = any(path.with_suffix(table_suffix) in all_paths for table_suffix in (".csv", ".h5"))
        is_adaptation_output = path.stem.endswith(("_before_adapt", "_after_adapt"))
        if suffix in pyskl.SUFFIXES or (suffix == ".json" and (has_table or is_adaptation_output)):
            return "it contains DeepLabCut's metadata or intermediate detections"
        if path.stem.endswith("_skeleton"):
            return "it contains DeepLabCut's bone lengths and orientations, not positions"
        for table_suffix in (".csv", ".h5"):
            filtered_path = path.with_name(f"{path.stem}{_FILTERED_SUFFIX}{table_suffix}")
            if filtered_path in all_paths:
                return f"DeepLabCut's filtered version (*{_FILTERED_SUFFIX}{table_suffix}) is used instead"
    if suffix == ".h5" and path.with_suffix(".csv") in all_paths:
        return "the CSV file of the same name is used instead"
    return None


def find_poses(directory: Path | None, pickle_paths: Iterable[Path]) -> list[DiscoveredFile]:
    """Find the pose files in `directory`, and the clips in the additional pyskl files `pickle_paths`."""
    pose_files = []
    pickle_paths = list(pickle_paths)
    openpose_paths: dict[tuple[str, ...], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    directories_by_path = {path: directories for directories, path in iterate_files(directory, POSE_SUFFIXES)}
    for path, directories in directories_by_path.items():
        if match := OPENPOSE_FILE.fullmatch(path.name):
            openpose_paths[directories][normalize_name(match[1] or "")].append(path)
        elif reason := _find_exclusion_reason(path, directories_by_path):
            report_unused_file(path, reason)
        elif path.suffix.lower() in pyskl.SUFFIXES:
            pickle_paths.append(path)
        else:
            pose_files.append(parse_pose_path(directories, path))
    for directories, videos in openpose_paths.items():
        for name, paths in videos.items():
            if len(videos) == 1 and directories:
                pose_files.append(DiscoveredFile(directories[:-1], (directories[-1], name), (paths[0].parent,)))
            else:
                pose_files.append(DiscoveredFile(directories, (name,), tuple(paths)))
    for path in pickle_paths:
        clips = pyskl.read_annotations(path).clips
        alternative_names = (normalize_name(path.stem),) if len(clips) == 1 else ()
        pose_files += [DiscoveredFile((), (clip_id, *alternative_names), (path,)) for clip_id in clips]
    return pose_files
