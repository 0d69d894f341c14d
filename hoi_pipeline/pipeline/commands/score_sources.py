"""Reads the two arguments of `score`, each a label file or a directory in any format, as segment tables."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from hoi_pipeline.configs.resources import check_file_size, normalize_name
from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.datasets.directory.discovery import strip_video_suffix
from hoi_pipeline.data.datasets.directory.label_discovery import (
    list_directory_labels,
    list_label_files,
    parse_media_name,
)
from hoi_pipeline.data.formats.labels import LabelContent, ms_tcn, read_labels
from hoi_pipeline.data.formats.labels.boris import BorisExport, split_observation
from hoi_pipeline.data.formats.labels.elan import SUFFIX as ELAN_SUFFIX
from hoi_pipeline.data.formats.labels.elan import ElanDocument
from hoi_pipeline.data.formats.labels.overlaps import trim_subframe_overlaps
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.data.formats.labels.time_units import ROUNDING_TOLERANCE_SECONDS, UNIT_REMEDY, assign_unit
from hoi_pipeline.data.formats.labels.tracks import assign_boris_tracks, assign_elan_tracks
from hoi_pipeline.data.formats.labels.unsupported import UnknownFormatError
from hoi_pipeline.data.io.video import DEFAULT_FPS
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.progress import log


def _list_files(path: Path) -> list[Path]:
    if path.suffix.lower() == ms_tcn.BUNDLE_SUFFIX:
        return ms_tcn.list_bundle_files(path)
    if not path.is_dir():
        return [path]
    paths = list_label_files(path)
    # Loose ELAN files do not make a directory a dataset.
    if all(file.parent == path and file.suffix.lower() == ELAN_SUFFIX for file in paths):
        paths = [file for file in list_directory_labels(path) if file.stem.lower() != "clips"]
    if not paths:
        raise InputError(f"{path} has no label files. Pass a label file, or a directory of them.")
    return paths


def _get_file_name(path: Path) -> str:
    return strip_video_suffix(normalize_name(path.stem))


def _parse_base_name(url_or_path: str) -> str:
    return parse_media_name(url_or_path).rpartition("/")[2]


def _read_files(path: Path) -> dict[Path, LabelContent]:
    contents = {}
    for file in _list_files(path):
        check_file_size(file)
        try:
            contents[file] = read_labels(file, _get_file_name(file))
        except UnknownFormatError as error:
            if file == path:
                raise
            log.warning("%s", error)
    return contents


def _list_table_names(table: SegmentTable, name: str) -> list[str]:
    return [name, strip_video_suffix(name), _parse_base_name(name), table.alternative_names.get(name, name)]


def _list_elan_names(path: Path, document: ElanDocument) -> list[str]:
    """`predict` names its files `<output>-<clip>.eaf`."""
    parts = _get_file_name(path).split("-")
    suffixes = ["-".join(parts[index:]) for index in range(1, len(parts))] if document.is_unedited_prediction else []
    return [_get_file_name(path), *(_parse_base_name(video.url) for video in document.videos), *suffixes]


def _iterate_names(contents: dict[Path, LabelContent]) -> Iterator[str]:
    """Yield every name that a clip of `contents` may have."""
    for path, content in contents.items():
        if isinstance(content, ElanDocument):
            yield from _list_elan_names(path, content)
        elif isinstance(content, BorisExport):
            for observation in content.observations:
                yield from (observation.name, *map(_parse_base_name, observation.playlist))
        else:
            for name in content.segments:
                yield from _list_table_names(content, name)


class _TableBuilder:
    """Merges one argument's files. Each clip gets the first of its names that is among `other_names`."""

    def __init__(self, path: Path, other_names: Collection[str], fps: float) -> None:
        self.path = path
        self.other_names = other_names
        self.fps = fps
        self.tables: list[SegmentTable] = []
        self.elan_segments: dict[str, list[Segment]] = defaultdict(list)
        self.boris_segments: dict[str, list[Segment]] = defaultdict(list)
        self.boris_categories: dict[str, str] = {}

    def _select_name(self, names: list[str]) -> str:
        names = list(filter(None, names))
        return next((name for name in names if name in self.other_names), names[0])

    def add_content(self, path: Path, content: LabelContent) -> None:
        if isinstance(content, ElanDocument):
            name = self._select_name(_list_elan_names(path, content))
            videos = [video for video in content.videos if _parse_base_name(video.url) == name] or content.videos
            self.elan_segments[name] += content.shift_segments(videos[0].origin if videos else 0)
        elif isinstance(content, BorisExport):
            self.boris_categories |= content.categories
            for observation in content.observations:
                aliases = [observation.name, _get_file_name(path)] if len(observation.playlist) == 1 else []
                for media, segments in split_observation(path, observation, lambda _: None):
                    self.boris_segments[self._select_name([_parse_base_name(media), *aliases])] += segments
        else:
            predicted_seconds = content.predicted_seconds and self._rename_clips(content, content.predicted_seconds)
            renamed_segments = self._rename_clips(content, content.segments)
            self.tables.append(content._replace(segments=renamed_segments, predicted_seconds=predicted_seconds))

    def _rename_clips(self, table: SegmentTable, segments: dict[str, list[Segment]]) -> dict[str, list[Segment]]:
        """A name is kept if renaming would merge two clips, as for `anna/take1` and `ben/take1`."""
        new_names = [self._select_name(_list_table_names(table, name)) for name in segments]
        return (
            dict(zip(new_names, segments.values(), strict=True)) if len(set(new_names)) == len(segments) else segments
        )

    def build_table(self) -> SegmentTable:
        tables = list(self.tables)
        for group in (
            assign_elan_tracks(self.elan_segments, lambda _: self.fps),
            assign_boris_tracks(self.boris_segments, self.boris_categories, lambda _: self.fps),
        ):
            if segments := {name: list(rows) for name, rows in group.items() if rows}:
                tables.append(SegmentTable(self.path, segments, TimeUnit.SECONDS, is_unit_named=True))
        units = {table.unit for table in tables if table.unit and table.segments}
        if len(units) > 1:
            raise InputError(f"{self.path} has label files in frames and in seconds. {UNIT_REMEDY}")
        unit = next(iter(units), None)
        tables = [assign_unit(table, unit) if unit and not table.unit else table for table in tables]
        merged_segments = _merge_groups([table.segments for table in tables])
        has_both_units = bool(tables) and all(table.predicted_seconds is not None for table in tables)
        return SegmentTable(
            self.path,
            {name: trim_subframe_overlaps(rows, self.fps) for name, rows in merged_segments.items()},
            unit,
            predicted_seconds=(
                _merge_groups([table.predicted_seconds or {} for table in tables]) if has_both_units else None
            ),
            is_frame_wise=bool(tables) and all(table.is_frame_wise for table in tables),
        )


def _merge_groups(groups: list[dict[str, list[Segment]]]) -> dict[str, list[Segment]]:
    segments: dict[str, list[Segment]] = defaultdict(list)
    for group in groups:
        for name, rows in group.items():
            segments[name] += rows
    return dict(segments)


def _build_table(
    path: Path, contents: dict[Path, LabelContent], other_contents: dict[Path, LabelContent], fps: float | None
) -> SegmentTable:
    builder = _TableBuilder(path, set(_iterate_names(other_contents)), fps or DEFAULT_FPS)
    for file, content in contents.items():
        builder.add_content(file, content)
    table = builder.build_table()
    return _convert_to_frames(table, fps) if fps and table.unit is TimeUnit.SECONDS else table


def _convert_to_frames(table: SegmentTable, fps: float) -> SegmentTable:
    def convert_time(seconds: float) -> int:
        return max(math.ceil((seconds - ROUNDING_TOLERANCE_SECONDS) * fps), 0)

    segments = {
        name: [row._replace(start=convert_time(row.start), end=convert_time(row.end), timed=False) for row in rows]
        for name, rows in table.segments.items()
    }
    return table._replace(segments=segments, unit=TimeUnit.FRAMES)


def _is_named_by_file(table: SegmentTable) -> bool:
    return table.path.is_file() and list(table.segments) == [_get_file_name(table.path)]


def read_score_tables(truth: Path, predicted: Path, fps: float | None) -> tuple[SegmentTable, SegmentTable]:
    """Return the true and the predicted segments. With `fps`, seconds are converted to frames."""
    true_contents = _read_files(truth)
    predicted_contents = _read_files(predicted)
    true_table = _build_table(truth, true_contents, predicted_contents, fps)
    predicted_table = _build_table(predicted, predicted_contents, true_contents, fps)
    # Two files that name no clip, such as truth.eaf and predicted.eaf, label the same one.
    if _is_named_by_file(predicted_table) and _is_named_by_file(true_table):
        segments = dict(zip(true_table.segments, predicted_table.segments.values(), strict=True))
        predicted_table = predicted_table._replace(segments=segments)
    return true_table, predicted_table
