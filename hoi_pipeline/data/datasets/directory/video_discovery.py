"""Finds the video files and directories of frames below a directory."""

import os
from collections import defaultdict
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.datasets.directory.discovery import DiscoveredFile
from hoi_pipeline.data.io.files import walk_files
from hoi_pipeline.data.io.video_files import IMAGE_SUFFIXES, PREFERRED_VIDEO_SUFFIXES, get_video_stem, is_video_file
from hoi_pipeline.data.notes import report_unused_file


def parse_video_path(directories: tuple[str, ...], path: Path) -> DiscoveredFile:
    return DiscoveredFile(directories, (normalize_name(get_video_stem(path)), normalize_name(path.name)), (path,))


def find_videos(directory: Path | None, *, may_contain_frames: bool = False) -> list[DiscoveredFile]:
    """If `may_contain_frames` is true, `directory` itself can be one clip's directory of frames."""
    if directory is None:
        return []
    names_by_parent: dict[str, list[str]] = defaultdict(list)
    for entry in walk_files(directory):
        names_by_parent[os.path.dirname(entry.path)].append(entry.name)
    videos = []
    for parent, names in names_by_parent.items():
        directories = tuple(map(normalize_name, Path(parent).relative_to(directory).parts))
        if not directories and may_contain_frames and len(names_by_parent) == 1:
            return _find_directory_videos(
                directory, directories, names, normalize_name(Path(os.path.abspath(directory)).stem)
            )
        videos += _find_directory_videos(Path(parent), directories, names, directories[-1] if directories else None)
    return sorted(videos, key=lambda video: str(video.paths[0]))


def _find_directory_videos(
    parent: Path, directories: tuple[str, ...], names: list[str], frames_clip_name: str | None
) -> list[DiscoveredFile]:
    """Return the videos among the files `names` of `parent`, or `parent` itself if it is a directory of frames.

    `frames_clip_name` is the clip name in that case, or None if `parent` cannot be a directory of frames.
    """
    image_names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    other_paths = [parent / name for name in names if not name.lower().endswith(IMAGE_SUFFIXES)]
    video_paths = list(filter(is_video_file, other_paths))
    preferred_stems = {path.stem for path in video_paths if path.suffix.lower() in PREFERRED_VIDEO_SUFFIXES}
    video_stems = set(map(get_video_stem, video_paths))
    frame_count = sum(name.rpartition(".")[0] not in video_stems for name in image_names)
    if frames_clip_name and not preferred_stems and frame_count > len(video_paths):
        for path in video_paths:
            report_unused_file(path, "the images in the same directory are read as the clip's frames")
        return [DiscoveredFile(directories[:-1], (frames_clip_name,), (parent,))]
    videos = []
    for path in video_paths:
        if path.suffix.lower() not in PREFERRED_VIDEO_SUFFIXES and get_video_stem(path) in preferred_stems:
            report_unused_file(path, "a video of the same name in a more common container is used")
        else:
            videos.append(parse_video_path(directories, path))
    return videos
