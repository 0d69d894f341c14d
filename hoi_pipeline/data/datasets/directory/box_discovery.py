"""Finds the box files of a dataset directory in the layouts that annotation tools export, and names their clips."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.discovery import DiscoveredFile, iterate_files, parse_file_path
from hoi_pipeline.data.formats.objects import BOX_SUFFIXES, coco, cvat, label_studio, mot, yolo
from hoi_pipeline.data.formats.objects.class_names import find_class_file, is_class_file
from hoi_pipeline.data.formats.objects.clip_names import parse_image_prefix, strip_export_affixes
from hoi_pipeline.data.formats.objects.signatures import describe_unsupported_format
from hoi_pipeline.data.notes import report_unused, report_unused_file, report_used
from hoi_pipeline.errors import InputError

_SUBSET = r"(?:train|val|valid|validation|test|default)"
_EXPORT_DIRECTORY = re.compile(
    rf"{_SUBSET}|obj_{_SUBSET}_data|annotations|labels|runs|detect|segment|obb|predict|track", re.IGNORECASE
)
_COCO_EXPORT_NAME = re.compile(rf"(?:_annotations\.coco|result|instances_{_SUBSET}[0-9]*)\.json", re.IGNORECASE)
_METADATA_NAME = re.compile(rf"{_SUBSET}\.txt|notes\.json|readme(?:\.\w+)?\.txt", re.IGNORECASE)


class _File(NamedTuple):
    """`directories` are the names between `objects/` and `path`."""

    directories: tuple[str, ...]
    path: Path

    def list_parents(self) -> Sequence[Path]:
        """Return the directories that contain the file, from its own up to `objects/`."""
        return self.path.parents[: len(self.directories) + 1]


def find_objects(directory: Path | None) -> list[DiscoveredFile]:
    """Return one entry for each clip's boxes. Its paths end with the class file and `seqinfo.ini`, if any."""
    files = [_File(*entry) for entry in iterate_files(directory, BOX_SUFFIXES) if not is_class_file(entry[1])]
    discovered_files = list(_find_yolo_clips(files))
    yolo_paths = {path for file in discovered_files for path in file.paths}
    class_directories = {path.parent for path in yolo_paths if is_class_file(path)}
    coco_exports = []
    for file in files:
        path = file.path
        if path in yolo_paths:
            continue
        if path.parent in class_directories and _METADATA_NAME.fullmatch(path.name):
            report_unused_file(path, "it is metadata of a YOLO export")
        elif _is_superseded_detection_file(path):
            report_unused_file(path, "the sequence's ground truth, gt.txt, is used")
        elif _COCO_EXPORT_NAME.fullmatch(path.name) and not label_studio.is_label_studio_file(path):
            coco_exports.append(file)
        else:
            discovered_files += _find_file_clips(file)
    return [*discovered_files, *_find_coco_clips(coco_exports)]


def apply_sequence_info(clip: Clip) -> Clip:
    """Fill in the frame rate, length and size that a clip without a video lacks from its `seqinfo.ini`."""
    if clip.video:
        return clip
    info = mot.read_sequence_info(clip.objects)
    return replace(clip, fps=clip.fps or info.fps, frames=clip.frames or info.frame_count, size=clip.size or info.size)


def _strip_export_directories(directories: tuple[str, ...]) -> tuple[str, ...]:
    while directories and _EXPORT_DIRECTORY.fullmatch(directories[-1]):
        directories = directories[:-1]
    return directories


def _find_yolo_clips(files: Iterable[_File]) -> Iterator[DiscoveredFile]:
    """Group per-frame text files by their directory and the video name in their prefix."""
    text_files: dict[tuple[str, ...], list[_File]] = defaultdict(list)
    for file in files:
        if file.path.suffix.lower() == ".txt" and not _METADATA_NAME.fullmatch(file.path.name):
            text_files[_strip_export_directories(file.directories)].append(file)
    for directories, members in text_files.items():
        files_by_prefix: dict[str, list[_File]] = defaultdict(list)
        for file, name in zip(members, strip_export_affixes([file.path.name for file in members]), strict=True):
            if (prefix := parse_image_prefix(name)) is not None:
                files_by_prefix[prefix].append(file)
        for prefix, frame_files in files_by_prefix.items():
            paths = tuple(file.path for file in frame_files)
            if not yolo.has_yolo_lines(paths):
                continue
            if class_path := find_class_file(frame_files[0].list_parents()):
                report_used(class_path)
                paths += (class_path,)
            if directories and (len(files_by_prefix) == 1 or not prefix):
                yield DiscoveredFile(directories[:-1], (directories[-1], prefix), paths)
            else:
                yield DiscoveredFile(directories, (prefix or normalize_name(paths[0].parent.name),), paths)


def _is_superseded_detection_file(path: Path) -> bool:
    ground_truth_paths = [path.with_name("gt.txt")]
    if path.parent.name == "det":
        ground_truth_paths.append(path.parent.with_name("gt") / "gt.txt")
    return path.name == "det.txt" and any(map(Path.is_file, ground_truth_paths))


def _find_coco_clips(files: Iterable[_File]) -> Iterator[DiscoveredFile]:
    """Merge the subsets of each export. Outside a clip's directory, the image names give the clips."""
    paths_by_clip: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for file in files:
        clip_paths = [_strip_export_directories(file.directories)]
        if not clip_paths[0]:
            video_names = []
            with contextlib.suppress(InputError):  # The error is reported if a clip reads the file.
                video_names = coco.list_video_names(file.path)
            clip_paths = [(name,) for name in video_names or file.directories[:1] or [file.path.stem]]
        for clip_path in clip_paths:
            paths_by_clip[clip_path].append(file.path)
    for clip_path, paths in paths_by_clip.items():
        # A clip may itself be named `result`.
        yield DiscoveredFile(clip_path[:-1], (clip_path[-1], paths[0].stem), tuple(paths))


def _list_mot_companions(file: _File) -> Iterator[Path]:
    parents = file.list_parents()
    labels_path = next(filter(Path.is_file, (parent / mot.MOT_LABELS_FILE for parent in parents)), None)
    if labels_path and file.directories:
        yield labels_path
    elif labels_path:  # `objects/labels.txt` is one of the dataset's shared files.
        report_used(labels_path)
    if file.path.name in ("gt.txt", "det.txt"):
        yield from filter(Path.is_file, (parent / mot.SEQUENCE_INFO_FILE for parent in parents[:2]))


def _find_file_clips(file: _File) -> list[DiscoveredFile]:
    """Return the clip that `file` is named after, or one clip for each task if it has several."""
    path = file.path
    named_file = parse_file_path(file.directories, path)
    suffix = path.suffix.lower()
    if suffix not in (".json", ".xml"):
        companion_paths = tuple(_list_mot_companions(file))
        report_used(*companion_paths)
        return [replace(named_file, paths=(path, *companion_paths))]
    # Per-frame files match no clip, so no reader would name their format.
    is_frame_file = file.directories and parse_image_prefix(path.name) is not None
    if is_frame_file and (description := describe_unsupported_format(path)):
        report_unused_file(path, f"it is {description}")
        return []
    task_names = _list_task_names(path)
    if len(task_names) > 1:
        return [DiscoveredFile(file.directories, names, (path,)) for names in task_names if names]
    return [replace(named_file, names=named_file.names + (task_names[0] if task_names else ()))]


def _list_task_names(path: Path) -> list[tuple[str, ...]]:
    try:
        if path.suffix.lower() == ".xml":
            return cvat.list_task_names(path)
        return label_studio.list_task_names(path) if label_studio.is_label_studio_file(path) else []
    except InputError as error:
        # If a clip reads the file, its reader raises the same error.
        report_unused(path, str(error))
        return []
