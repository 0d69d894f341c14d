"""Lists the clips of a user's dataset directory, from `clips.csv` or else from the files."""

import dataclasses
from pathlib import Path

from hoi_pipeline.data.dataset import Catalog, Clip, Fold
from hoi_pipeline.data.datasets.directory.annotations import collect_segments, read_subsets
from hoi_pipeline.data.datasets.directory.box_discovery import apply_sequence_info, find_objects
from hoi_pipeline.data.datasets.directory.clip_table import read_clip_table
from hoi_pipeline.data.datasets.directory.discovery import DiscoveredFile
from hoi_pipeline.data.datasets.directory.inventory import find_unused_files
from hoi_pipeline.data.datasets.directory.matching import (
    ClipFiles,
    ClipKey,
    FileAssignment,
    build_clip_keys,
    match_files,
)
from hoi_pipeline.data.datasets.directory.pose_discovery import find_poses
from hoi_pipeline.data.datasets.directory.protocols import (
    SPLIT_NAMES,
    ProtocolBuilder,
    build_named_folds,
    build_subset_folds,
    unify_identifiers,
)
from hoi_pipeline.data.datasets.directory.split_bundles import BUNDLE_PROTOCOL, read_bundle_folds
from hoi_pipeline.data.datasets.directory.video_discovery import find_videos
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.formats.poses import pyskl
from hoi_pipeline.data.io.files import find_child, list_visible_entries
from hoi_pipeline.data.io.spreadsheets import WORKBOOK_SUFFIXES
from hoi_pipeline.data.io.tables import find_table
from hoi_pipeline.data.notes import UsageReport, report_unused_file, report_used
from hoi_pipeline.data.usage_notes import describe_unused_files, summarize_paths
from hoi_pipeline.errors import InputError, find_spelling_conflicts, format_truncated_list

UNASSIGNED_REASON = "no listed clip has this name"
"""The reason for the unused files that `Catalog.notes` already lists."""


def scan_directory(root: Path) -> Catalog:
    if not root.is_dir():
        raise InputError(f"{root} no longer exists. Pass its new path with --dataset.")
    problems: list[str] = []
    notes: list[str] = []
    pickle_paths = sorted(
        Path(entry.path) for entry in list_visible_entries(root) if entry.name.lower().endswith(pyskl.SUFFIXES)
    )
    videos = find_videos(find_child(root, "videos"))
    poses = find_poses(find_child(root, "poses"), [] if find_child(root, "poses") else pickle_paths)
    boxes = find_objects(find_child(root, "objects"))

    split_by_clip: dict[str, str] = {}
    failures: dict[str, str] = {}
    if table_path := find_table(root, "clips"):
        report_used(table_path)
        file_names = {name for file in (*videos, *poses) for name in file.names}
        listed_clips, split_by_clip, failures = read_clip_table(table_path, file_names, problems, notes)
        if (
            listed_clips
            and listed_clips[-1].id.casefold() in ("total", "totals", "sum")
            and listed_clips[-1].id not in file_names
        ):
            total_row = listed_clips.pop()
            failures.pop(total_row.id, None)
            notes.append(f"The last row of {table_path}, {total_row.id}, is treated as a total and ignored.")
        if (workbook := find_child(root, "clips", WORKBOOK_SUFFIXES)) and workbook != table_path:
            notes.append(f"{workbook} is not read, because {table_path.name} exists.")
            report_used(workbook)
        keys = [
            ClipKey.parse(clip.id, (clip.label, clip.subject, clip.view, split_by_clip.get(clip.id)))
            for clip in listed_clips
        ]
    else:
        # A video with no pose file is a clip too, which `build-cache` reports.
        unmatched_videos = FileAssignment(videos, build_clip_keys(poses)).list_unassigned_files()
        keys = build_clip_keys([*poses, *unmatched_videos])
        listed_clips = [Clip(id=key.id) for key in keys]
    if not listed_clips:
        raise _build_empty_dataset_error(root, table_path)

    matches = match_files(keys, videos, poses, boxes)
    failures |= matches.failures
    has_split_directories = any(
        file.directories and SPLIT_NAMES.get(file.directories[0].lower()) == "train" for file in (*videos, *poses)
    )
    clips = []
    for clip in listed_clips:
        if clip.id in failures:
            continue
        try:
            clips.append(_attach_files(clip, matches.clips[clip.id], split_by_clip, has_split_directories))
        except InputError as error:
            failures[clip.id] = str(error)
    problems += dict.fromkeys(failures.values())
    notes += _report_assignment(root, [*videos, *poses, *boxes], matches.unassigned)

    segments = collect_segments(root, clips, problems, notes)
    clips = [dataclasses.replace(clip, segments=tuple(sorted(segments.get(clip.id, ())))) for clip in clips]
    clips.sort(key=lambda clip: clip.id)
    problems += find_spelling_conflicts("label", (clip.label for clip in clips))
    track_labels = [(segment.track, segment.label) for clip in clips for segment in clip.segments]
    free_text_tracks = find_free_text_tracks(track_labels)
    problems += find_spelling_conflicts(
        "label", (label for track, label in track_labels if track not in free_text_tracks)
    )
    problems += find_spelling_conflicts("track", (track for track, _ in track_labels if track not in free_text_tracks))
    clips = unify_identifiers(clips, problems, notes)

    named_folds = _read_published_protocols(root, clips, problems, notes)
    builder = ProtocolBuilder(clips, table_path or root, problems, notes)
    folds = builder.build_protocols(split_by_clip, named_folds)
    return Catalog(
        clips=clips,
        protocols=folds,
        problems=problems,
        notes=notes,
        needs_poses=bool(videos and not poses),
        failures=failures,
        random_groups=builder.random_groups,
    )


def _read_published_protocols(
    root: Path, clips: list[Clip], problems: list[str], notes: list[str]
) -> dict[str, list[Fold]]:
    """Read the splits in pyskl files, MS-TCN's bundles and ActivityNet's subsets."""
    named_folds: dict[str, list[Fold]] = {}
    for path in dict.fromkeys(clip.poses[0] for clip in clips if _is_pyskl_file(clip.poses)):
        named_folds |= build_named_folds(clips, pyskl.read_annotations(path).splits)
    try:
        if bundle_folds := read_bundle_folds(root, clips):
            named_folds[BUNDLE_PROTOCOL] = bundle_folds
    except InputError as error:
        problems.append(str(error))
    subset_by_clip = read_subsets(root, clips)
    if subset_folds := build_subset_folds(clips, subset_by_clip):
        named_folds["subset"] = subset_folds
    elif subset_by_clip:
        notes.append("The `subset` values in the label files are not used, because they give no train and test split.")
    return named_folds


def _build_empty_dataset_error(root: Path, table_path: Path | None) -> InputError:
    if table_path:
        return InputError(f"{root} has no clips, because {table_path.name} has no rows. List the clips, or remove it.")
    message = (
        f"{root} has no clips. Put videos in videos/<label>/<clip>.mp4, or pose files in poses/ and list them "
        "in clips.csv."
    )
    other_paths = [Path(entry.path) for entry in list_visible_entries(root)]
    source_directories = [path for path in other_paths if path.name.lower() in ("videos", "poses")]
    excluded_paths = [path for path in other_paths if path not in source_directories]
    unused_files = find_unused_files(root, UsageReport(), excluded_paths) if source_directories else {}
    return InputError(" ".join([message, *describe_unused_files(unused_files, root)]))


def _report_assignment(
    root: Path, files: list[DiscoveredFile], unassigned: dict[str, list[DiscoveredFile]]
) -> list[str]:
    """Report each of `files` as used or unused, and return the notes on the `unassigned` ones."""
    unassigned_files = {file for group in unassigned.values() for file in group}
    used_paths = {path for file in files if file not in unassigned_files for path in file.paths}
    report_used(*used_paths)
    for path in {path for file in unassigned_files for path in file.paths} - used_paths:
        report_unused_file(path, UNASSIGNED_REASON)
    notes = []
    for file_type, group in unassigned.items():
        if paths := dict.fromkeys(file.paths[0] for file in group if file.paths[0] not in used_paths):
            notes.append(f"{len(paths)} extra {file_type} belong to no listed clip: {summarize_paths(paths, root)}.")
        if names := [file.names[0] for file in group if file.paths[0] in used_paths]:
            notes.append(
                f"{len(names)} entries of multi-clip {file_type} belong to no listed clip: "
                f"{format_truncated_list(names)}."
            )
    return notes


def _is_pyskl_file(paths: tuple[Path, ...]) -> bool:
    return bool(paths) and paths[0].suffix.lower() in pyskl.SUFFIXES


def _attach_files(clip: Clip, files: ClipFiles, split_by_clip: dict[str, str], has_split_directories: bool) -> Clip:
    """Add the clip's files and the label in their path, `<split>/<label>/<clip>`. Update `split_by_clip`."""
    poses = files.poses
    directories = next((file.directories for file in (files.video, poses) if file and file.directories), ())
    if has_split_directories and directories and directories[0].lower() in SPLIT_NAMES:
        split_by_clip.setdefault(clip.id, SPLIT_NAMES[directories[0].lower()])
        directories = directories[1:]
    metadata = pyskl.ClipMetadata()
    if poses and _is_pyskl_file(poses.paths):
        metadata = pyskl.read_clip_metadata(poses.paths[0], poses.names[0])
    clip = dataclasses.replace(
        clip,
        label=clip.label or (directories[-1] if directories else metadata.label),
        size=clip.size or metadata.size,
        video=files.video.paths[0] if files.video else None,
        poses=poses.paths if poses else (),
        objects=files.boxes.paths if files.boxes else (),
    )
    return apply_sequence_info(clip)
