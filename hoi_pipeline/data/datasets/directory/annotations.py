"""Collects the segments of a dataset directory from all its label files."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import Clip, Segment
from hoi_pipeline.data.datasets.directory.discovery import strip_video_suffix
from hoi_pipeline.data.datasets.directory.label_discovery import list_label_files, parse_media_name
from hoi_pipeline.data.datasets.directory.lengths import estimate_fps, estimate_length, read_stated_length
from hoi_pipeline.data.formats.labels import read_labels
from hoi_pipeline.data.formats.labels.boris import DURATION_TOLERANCE, BorisExport, split_observation
from hoi_pipeline.data.formats.labels.elan import SUFFIX as ELAN_SUFFIX
from hoi_pipeline.data.formats.labels.elan import ElanDocument, report_empty_annotations
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.formats.labels.matching import ClipMatcher, check_single_name, select_misspelled_names
from hoi_pipeline.data.formats.labels.overlaps import describe_overlaps, find_overlaps, trim_subframe_overlaps
from hoi_pipeline.data.formats.labels.table import SegmentTable
from hoi_pipeline.data.formats.labels.time_units import resolve_units
from hoi_pipeline.data.formats.labels.tracks import assign_boris_tracks, assign_elan_tracks
from hoi_pipeline.data.formats.labels.unsupported import UnknownFormatError
from hoi_pipeline.data.notes import report_unused_file, report_used
from hoi_pipeline.errors import InputError, format_truncated_list

_MAX_MISSING_LABEL_RATE = 0.05
"""Frame-wise labels may be this fraction shorter than their clip, since decoders disagree about the last frames."""
_MAX_POSE_LENGTH_COUNT = 12
"""The number of frame-wise files that are compared with a length for which a pose file must be parsed."""


def _list_directories(root: Path, clip: Clip) -> set[str]:
    """Return the directory names between `videos/` or `poses/` and the clip's files."""
    paths = [path for path in (clip.video, *clip.poses[:1]) if path]
    return {normalize_name(part) for path in paths for part in path.parts[len(root.parts) + 1 : -1]}


def _build_matcher(root: Path, clips: Sequence[Clip]) -> ClipMatcher:
    directories = {clip.id: _list_directories(root, clip) for clip in clips}
    video_names = {clip.id: normalize_name(clip.video.name) for clip in clips if clip.video}
    return ClipMatcher(directories.keys(), directories, video_names)


def _list_names(table: SegmentTable, name: str) -> list[str]:
    return [name, strip_video_suffix(name), table.alternative_names.get(name, "")]


class _LabelCollector:
    """Reads label files and assigns their segments to clips. Decisions that span files are left to the caller."""

    def __init__(self, root: Path, clips: Sequence[Clip], notes: list[str]) -> None:
        self.root = root
        self.clips = {clip.id: clip for clip in clips}
        self.matcher = _build_matcher(root, clips)
        self.notes = notes
        self.elan_segments: dict[str, list[Segment]] = defaultdict(list)
        self.boris_segments: dict[str, list[Segment]] = defaultdict(list)
        self.boris_categories: dict[str, str] = {}
        self.elan_paths: dict[str, list[Path]] = defaultdict(list)
        self.tables: list[SegmentTable] = []
        self.sources: dict[str, list[Path]] = defaultdict(list)
        self.unmatched_names: dict[Path, list[str]] = defaultdict(list)
        self.prediction_paths: list[Path] = []
        self.empty_paths: list[Path] = []

    def read_fps(self, clip_id: str) -> float:
        return estimate_fps(self.clips[clip_id])

    def add_file(self, path: Path) -> None:
        # The file's path names a clip too; its first directory is `labels` or `videos`.
        directories = path.parts[len(self.root.parts) + 1 : -1]
        file_name = strip_video_suffix(normalize_name("/".join([*directories, path.stem])))
        is_multi_clip_table = path.stem.lower() == "segments"
        try:
            content = read_labels(path, None if is_multi_clip_table else file_name.rpartition("/")[2])
        except UnknownFormatError:
            report_unused_file(path, "it is neither ActivityNet JSON nor a Label Studio export")
            return
        if isinstance(content, ElanDocument):
            self._add_elan(path, file_name, content)
        elif isinstance(content, BorisExport):
            self._add_boris(path, file_name, content)
        else:
            self._add_table(path, file_name, content)

    def _match_clip(self, path: Path, names: Sequence[str]) -> str | None:
        clip_id = self.matcher.find_clip(names, path)
        if clip_id is None:
            self.unmatched_names[path].append(next(filter(None, names), ""))
        else:
            self.sources[clip_id].append(path)
        return clip_id

    def _add_elan(self, path: Path, file_name: str, document: ElanDocument) -> None:
        if document.is_unedited_prediction:
            self.prediction_paths.append(path)
            return
        if not document.segments:
            self.empty_paths.append(path)
        video_names = [parse_media_name(video.url) for video in document.videos]
        clip_id = self._match_clip(path, [file_name, *video_names])
        if clip_id is None:
            return
        video_path = self.clips[clip_id].video
        file_names = (video_path.stem, video_path.name) if video_path else (clip_id,)
        clip_names = {clip_id.rpartition("/")[2], *map(normalize_name, file_names)}
        videos = list(zip(video_names, document.videos, strict=True))
        clip_videos = [video for name, video in videos if f"/{name}".endswith(f"/{clip_id}")]
        clip_videos = clip_videos or [video for name, video in videos if name.rpartition("/")[2] in clip_names]
        origins = {video.origin for video in clip_videos or document.videos}
        if len(origins) > 1:
            raise InputError(
                f"{path} links videos with different TIME_ORIGIN values ({format_truncated_list(video_names)}), "
                f"and their names do not identify the clip {clip_id}. Link the clip's video by its file name in ELAN."
            )
        for tier_name in {segment.track for segment in document.segments if not segment.label}:
            self.elan_paths[tier_name].append(path)
        self.elan_segments[clip_id] += document.shift_segments(max(origins, default=0))

    def _add_boris(self, path: Path, file_name: str, export: BorisExport) -> None:
        if export.point_event_count:
            self.notes.append(f"{path}: {export.point_event_count} point events have no duration, and are ignored.")
        recordings = [
            (observation, media, segments)
            for observation in export.observations
            for media, segments in split_observation(path, observation, lambda media: self._read_duration(path, media))
        ]
        if not recordings:
            self.empty_paths.append(path)
        self.boris_categories |= export.categories
        video_count = len({media for _, media, _ in recordings})
        for observation, media, segments in recordings:
            names = [parse_media_name(media)]
            has_one_video = len(observation.playlist) == 1
            # The observation's name and the file's identify a clip only if they stand for one video.
            if has_one_video:
                names.append(observation.name)
                names += [file_name] if video_count == 1 else []
            clip_id = self._match_clip(path, names)
            if clip_id is None:
                continue
            length = read_stated_length(self.clips[clip_id]) if has_one_video and observation.total_duration else None
            if length and observation.total_duration > length.duration + DURATION_TOLERANCE:
                raise InputError(
                    f"{path}: `Total length` is {observation.total_duration:g} s, but {clip_id} lasts "
                    f"{length.duration:.2f} s, so the observation may span several videos or another cut of this "
                    "one. Export it from BORIS 8 or later, or make one observation for each video."
                )
            self.boris_segments[clip_id] += segments

    def _read_duration(self, path: Path, media: str) -> float | None:
        clip_id = self.matcher.find_clip([parse_media_name(media)], path)
        length = read_stated_length(self.clips[clip_id]) if clip_id else None
        return length.duration if length else None

    def _check_label_count(self, path: Path, clip: Clip, label_count: int) -> None:
        """Reject frame-wise labels of a subsampled video. Too many labels are reported when the clip is cached."""
        length = estimate_length(clip) if len(self.tables) < _MAX_POSE_LENGTH_COUNT else read_stated_length(clip)
        if length and label_count + 1 < (1 - _MAX_MISSING_LABEL_RATE) * length.frame_count:
            raise InputError(
                f"{path} has {label_count} labels, but {clip.id} has {length.frame_count} frames. "
                "Write one label for each frame, at the frame rate of the clip."
            )

    def _add_table(self, path: Path, file_name: str, table: SegmentTable) -> None:
        base_name = file_name.rpartition("/")[2]
        if table.predicted_seconds is not None:
            raise InputError(
                f"{path} has the columns that `predict` writes, and predictions are not ground truth. "
                "Move it out of the dataset or, once it has been reviewed, delete its `probability` column."
            )
        if table.is_prediction:
            raise InputError(
                f"{path} is a model's output, and predictions are not ground truth. Move it out of the dataset or, "
                "if it is in groundTruth/ and has been reviewed, delete its copy in results/."
            )
        if not table.segments:
            self.empty_paths.append(path)
        segments: dict[str, list[Segment]] = defaultdict(list)
        names_by_clip: dict[str, str] = {}
        for name, rows in table.segments.items():
            names = [file_name] if name == base_name else _list_names(table, name)
            if clip_id := self._match_clip(path, names):
                check_single_name(names_by_clip, clip_id, strip_video_suffix(name), path)
                if table.is_frame_wise:
                    self._check_label_count(path, self.clips[clip_id], int(rows[-1].end))
                segments[clip_id] += rows
        self.tables.append(table._replace(segments=segments))

    def report_unused_files(self, problems: list[str]) -> None:
        if self.prediction_paths:
            self.notes.append(
                f"{len(self.prediction_paths)} ELAN files are unedited output of `predict`, and are not used as "
                f"labels: {format_truncated_list(self.prediction_paths)}. Correct and save a file in ELAN, or "
                "change its author to accept it unedited."
            )
        if self.empty_paths:
            self.notes.append(
                f"{len(self.empty_paths)} label files have no segments: {format_truncated_list(self.empty_paths)}."
            )
        unlabelled_ids = self.clips.keys() - self.sources.keys()
        matched_paths = {path for paths in self.sources.values() for path in paths}
        all_names = [name for names in self.unmatched_names.values() for name in names]
        misspelled_names = set(select_misspelled_names(all_names, unlabelled_ids))
        is_mostly_unmatched = min(len(all_names), len(unlabelled_ids)) > max(len(self.sources), 1)
        for path, names in self.unmatched_names.items():
            # Labels of clips that were removed from the clip table are not an error.
            is_unused_table = (
                path not in matched_paths and path.parent == self.root and path.suffix.lower() != ELAN_SUFFIX
            )
            is_error = is_unused_table or is_mostly_unmatched or not misspelled_names.isdisjoint(names)
            (problems if is_error else self.notes).append(
                f"{path} labels clips that the dataset lacks: {format_truncated_list(names)}. Use the clip ids "
                f"({format_truncated_list(sorted(unlabelled_ids) if is_error and unlabelled_ids else self.clips, 2)}), "
                "or remove those labels."
            )


def collect_segments(
    root: Path, clips: Sequence[Clip], problems: list[str], notes: list[str]
) -> dict[str, list[Segment]]:
    """Return the segments of each clip id, and append to `problems` and `notes`."""
    collector = _LabelCollector(root, clips, notes)
    for path in list_label_files(root):
        report_used(path)
        try:
            collector.add_file(path)
        except InputError as error:
            problems.append(str(error))
    collector.report_unused_files(problems)

    valued_tiers = {segment.track for rows in collector.elan_segments.values() for segment in rows if segment.label}
    for tier_name in sorted(valued_tiers):
        for path in collector.elan_paths[tier_name]:
            report_empty_annotations(path, tier_name)
    groups = [assign_elan_tracks(collector.elan_segments, collector.read_fps)]
    try:
        groups.append(assign_boris_tracks(collector.boris_segments, collector.boris_categories, collector.read_fps))
    except InputError as error:
        problems.append(f"{root}: {error}")
    try:
        tables = resolve_units(collector.tables, lambda clip_id: estimate_length(collector.clips[clip_id]))
        groups += [table.segments for table in tables]
    except InputError as error:
        problems.append(str(error))

    segments_by_clip: dict[str, list[Segment]] = defaultdict(list)
    for group in groups:
        for clip_id, segments in group.items():
            segments_by_clip[clip_id] += segments
    free_text_tracks = find_free_text_tracks(
        (segment.track, segment.label) for segments in segments_by_clip.values() for segment in segments
    )
    for clip_id, segments in segments_by_clip.items():
        location = f"{format_truncated_list(dict.fromkeys(collector.sources[clip_id]))}, clip {clip_id}"
        if len({segment.timed for segment in segments if segment.track not in free_text_tracks}) > 1:
            problems.append(f"{location}: some segments are in frames and some in seconds. Use one unit.")
        elif any(find_overlaps(segments)):
            segments[:] = trim_subframe_overlaps(segments, collector.read_fps(clip_id))
            pairs = describe_overlaps(segment for segment in segments if segment.track not in free_text_tracks)
            remedy = "behavioral category" if clip_id in collector.boris_segments else "track"
            problems += [f"{location}: {pair}. Shorten one, or give it another {remedy}." for pair in pairs]
    return segments_by_clip


def read_subsets(root: Path, clips: Sequence[Clip]) -> dict[str, str]:
    """Return the lowercase `subset` of each clip id in ActivityNet files. `collect_segments` reports their errors."""
    paths = [path for path in list_label_files(root) if path.suffix.lower() == ".json"]
    if not paths:
        return {}
    matcher = _build_matcher(root, clips)
    subsets = {}
    for path in paths:
        with contextlib.suppress(InputError):
            table = read_labels(path, None)
            assert isinstance(table, SegmentTable)
            for name, subset in table.subsets.items():
                if clip_id := matcher.find_clip(_list_names(table, name), path):
                    subsets[clip_id] = subset
    return subsets
