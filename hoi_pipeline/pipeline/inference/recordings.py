"""Converts the path arguments of `predict` to clips and a dataset that reads them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hoi_pipeline.configs.layout import NUMBERED_LAYOUT, Layout
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.datasets import BUILT_IN_DATASETS, find_dataset_class
from hoi_pipeline.data.datasets.directory import DirectoryDataset, discovery
from hoi_pipeline.data.datasets.directory.box_discovery import find_objects
from hoi_pipeline.data.datasets.directory.inventory import find_unused_files
from hoi_pipeline.data.datasets.directory.matching import (
    ClipFiles,
    FileAssignment,
    MatchResult,
    build_clip_keys,
    match_files,
)
from hoi_pipeline.data.datasets.directory.pose_discovery import find_poses, parse_pose_path
from hoi_pipeline.data.datasets.directory.video_discovery import find_videos, parse_video_path
from hoi_pipeline.data.formats.poses import POSE_SUFFIXES, pyskl
from hoi_pipeline.data.io.files import find_child
from hoi_pipeline.data.io.video_files import is_video_file
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.data.usage_notes import describe_unused_files
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.workspace.workspace import PathLike

_DATASET_BY_POSE_FILE = {".skeleton": "ntu60", "joint_positions.mat": "jhmdb", "sklworld.mat": "sysu"}


class InferenceDataset(DirectoryDataset):
    """Reads the formats of a dataset directory, and the pose files of the built-in datasets."""

    def __init__(self, name: str, root: Path, layout: Layout) -> None:
        super().__init__(name, root)
        self.model_layout = layout

    def read_skeleton(self, clip: Clip) -> Skeleton:
        path = clip.poses[0]
        dataset_name = _DATASET_BY_POSE_FILE.get(path.suffix.lower()) or _DATASET_BY_POSE_FILE.get(path.name.lower())
        if dataset_name == "sysu" and path.with_name("sklImage.mat").exists():
            clip = replace(clip, poses=(path, path.with_name("sklImage.mat")))
        if dataset_name is None:
            try:
                return self._assign_model_layout(super().read_skeleton(clip))
            except InputError:
                if self.name not in BUILT_IN_DATASETS or self.name in _DATASET_BY_POSE_FILE.values():
                    raise
            dataset_name = self.name
        dataset_class = find_dataset_class(dataset_name)
        assert dataset_class
        return dataset_class(dataset_name, self.root).read_skeleton(clip)

    def _assign_model_layout(self, skeleton: Skeleton) -> Skeleton:
        """Interpret unnamed joints as the model's, if the joint counts are equal."""
        layout = skeleton.layout
        is_compatible = layout.name == NUMBERED_LAYOUT and len(layout.names) == len(self.model_layout.names)
        return replace(skeleton, layout=self.model_layout) if is_compatible else skeleton


@dataclass(frozen=True, slots=True, kw_only=True)
class Recordings:
    """The input of `predict`.

    Attributes:
        failures: the reason for each clip id that is missing from `clips`.
        warnings: the dataset's problems that do not affect a prediction, and the files that belong to no clip.
        input_paths: the dataset directory, or else every file that was found.
    """

    dataset: Dataset
    clips: list[Clip]
    failures: dict[str, str]
    warnings: list[str]
    input_paths: list[Path]


def _open_dataset_directory(dataset: InferenceDataset) -> Recordings:
    catalog = dataset.scan()
    failure_reasons = set(catalog.failures.values())
    warnings = [problem for problem in catalog.problems if problem not in failure_reasons]
    warnings += [note for note in catalog.notes if "belong to no listed clip" in note]
    return Recordings(
        dataset=dataset,
        clips=catalog.clips,
        failures=dict(catalog.failures),
        warnings=warnings,
        input_paths=[dataset.root],
    )


def _match_input_files(
    videos: list[discovery.DiscoveredFile],
    poses: list[discovery.DiscoveredFile],
    boxes: list[discovery.DiscoveredFile],
    *,
    is_single_video: bool,
) -> MatchResult:
    """Single files form one clip whatever their names. A single video selects its files from directories."""
    if max(map(len, (videos, poses, boxes))) == 1:
        (key,) = build_clip_keys(videos or poses)
        files = ClipFiles(*(next(iter(candidates), None) for candidates in (videos, poses, boxes)))
        return MatchResult({key.id: files}, {}, {})
    if is_single_video:
        return replace(match_files(build_clip_keys(videos), videos, poses, boxes), unassigned={})
    poses_without_video = FileAssignment(poses, build_clip_keys(videos)).list_unassigned_files()
    return match_files(build_clip_keys([*videos, *poses_without_video]), videos, poses, boxes)


def _discover_files(
    path: PathLike | None,
    find_files: Callable[[Path], list[discovery.DiscoveredFile]],
    parse_path: Callable[[tuple[str, ...], Path], discovery.DiscoveredFile] = discovery.parse_file_path,
) -> list[discovery.DiscoveredFile]:
    """Return the files that `find_files` finds in `path`. A file, or a directory of frames, is one clip."""
    if not path:
        return []
    files = find_files(Path(path)) if Path(path).is_dir() else []
    return files or [parse_path((), Path(path))]


def _discover_videos(path: Path) -> list[discovery.DiscoveredFile]:
    if path.is_dir():
        return _discover_files(path, lambda directory: find_videos(directory, may_contain_frames=True))
    if not is_video_file(path):
        raise InputError(
            f"{path} is not a video that FFmpeg decodes; images, text and playlists are not videos. "
            "Pass a video file, a directory of frames, or a pose file with --poses."
        )
    return [parse_video_path((), path)]


def open_recordings(
    dataset_name: str,
    layout: Layout,
    recording: PathLike | None,
    video: PathLike | None,
    poses: PathLike | None,
    objects: PathLike | None,
) -> Recordings:
    """Match the input files to clips. `dataset_name` and `layout` are those of the model's training data."""
    for path in filter(None, (recording, video, poses, objects)):
        if not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    if recording and (find_child(Path(recording), "videos") or find_child(Path(recording), "poses")):
        return _open_dataset_directory(InferenceDataset(dataset_name, Path(recording), layout))
    if recording and Path(recording).suffix.lower() in (*POSE_SUFFIXES, ".skeleton", ".mat") and not poses:
        poses = recording
    else:
        video = video or recording
    if not video and not poses:
        raise InputError("There is nothing to label. Give a video, a directory, or --poses.")
    with collect_usage() as usage:
        videos = _discover_videos(Path(video)) if video else []
        box_files = _discover_files(objects, find_objects)
        pose_files = _discover_files(poses, lambda directory: find_poses(directory, []), parse_pose_path)
    if poses and Path(poses).suffix.lower() in pyskl.SUFFIXES:
        pose_files = find_poses(None, [Path(poses)])
    is_single_video = bool(video) and Path(video or "").is_file()
    matches = _match_input_files(videos, pose_files, box_files, is_single_video=is_single_video)
    clips = [
        Clip(
            id=clip_id,
            video=files.video.paths[0] if files.video else None,
            poses=files.poses.paths if files.poses else (),
            objects=files.boxes.paths if files.boxes else (),
        )
        for clip_id, files in matches.clips.items()
    ]
    warnings = [
        f"{len(files)} {file_type} belong to no clip, and are not used: "
        f"{format_truncated_list(file.paths[0] for file in files)}."
        for file_type, files in matches.unassigned.items()
        if files
    ]
    input_paths = [path for file in (*videos, *pose_files, *box_files) for path in file.paths]
    usage.used_paths.update(input_paths)
    unused_files = dict(usage.unused_files)
    if video and Path(video).is_dir() and Path(video) not in usage.used_paths:
        skipped_paths = find_unused_files(Path(video), usage)
        unused_files = dict.fromkeys(skipped_paths, "only videos and directories of frames are read") | unused_files
    warnings += describe_unused_files(unused_files, Path())
    return Recordings(
        # There is no dataset directory, so no layout file must be read.
        dataset=InferenceDataset(dataset_name, Path(os.devnull), layout),
        clips=clips,
        failures=dict(matches.failures),
        warnings=warnings,
        input_paths=input_paths,
    )
