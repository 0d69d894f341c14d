"""The tables of `predict --summary`: bouts of each class, and episodes of object use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hoi_pipeline.pipeline.inference.results import ClipResult
from hoi_pipeline.pipeline.inference.writers import list_segments

_BOUT_COLUMNS = ("track", "label", "bouts", "total_seconds", "mean_seconds", "latency_seconds")
_EPISODE_COLUMNS = ("object", "object_track", "hand", "start", "end", "start_time", "end_time")
TABLE_NAMES = ("bouts", "object_use")


@dataclass(frozen=True, slots=True)
class SummaryTable:
    columns: tuple[str, ...]
    rows: list[list[Any]]

    def to_json(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def _list_bout_rows(
    segments: Sequence[dict[str, Any]], label_tracks: Sequence[str], classes: Sequence[str], start_time: float
) -> list[list[Any]]:
    """Return a row for each label track and class. Latency is measured from `start_time`."""
    bouts: dict[tuple[str, str], list[dict[str, Any]]] = {
        (label_track, label): [] for label_track in label_tracks for label in classes
    }
    for segment in segments:
        bouts.setdefault((segment["track"], segment["label"]), []).append(segment)
    rows = []
    for (label_track, label), class_bouts in bouts.items():
        total_seconds = round(float(sum(bout["end_time"] - bout["start_time"] for bout in class_bouts)), 6)
        mean_seconds = round(total_seconds / len(class_bouts), 6) if class_bouts else None
        latency_seconds = round(max(class_bouts[0]["start_time"] - start_time, 0.0), 6) if class_bouts else None
        rows.append([label_track, label, len(class_bouts), total_seconds, mean_seconds, latency_seconds])
    return rows


def build_summary(
    clips: Sequence[ClipResult], label_tracks: Sequence[str], classes: Sequence[str], *, per_person: bool
) -> dict[str, SummaryTable]:
    """Return the tables by name. Each of `classes` has a row for every clip or person, even without a bout."""
    key_columns = ("clip", "person") if per_person else ("clip",)
    bouts = SummaryTable((*key_columns, *_BOUT_COLUMNS), [])
    object_use = SummaryTable((*key_columns, *_EPISODE_COLUMNS), [])
    for clip in clips:
        for record in [clip] if clip.people is None else clip.people:
            record_json = record.to_json()
            key = [clip.clip_id, record_json["person"]] if per_person else [clip.clip_id]
            bout_rows = _list_bout_rows(list_segments(record_json), label_tracks, classes, clip.start_time)
            bouts.rows.extend([*key, *row] for row in bout_rows)
            episodes = [episode.to_json() for episode in record.output.episodes]
            object_use.rows.extend([*key, *(episode[column] for column in _EPISODE_COLUMNS)] for episode in episodes)
    return dict(zip(TABLE_NAMES, (bouts, object_use), strict=True))
