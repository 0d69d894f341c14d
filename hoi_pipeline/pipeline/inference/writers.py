"""Writes predictions as JSON, CSV or ELAN."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.labels.elan_writer import format_elan
from hoi_pipeline.data.formats.labels.table import PREDICTION_COLUMNS
from hoi_pipeline.data.io.files import escape_file_name, write_atomically, write_json
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.pipeline.reporting.tables import format_csv
from hoi_pipeline.pipeline.workspace.workspace import PathLike

_DIRECTORY_FORMATS = ("ms-tcn",)


def _is_directory_path(path: Path) -> bool:
    return path.is_dir() or not path.suffix


def check_output_options(output: PathLike | None, output_format: str | None, render: PathLike | None) -> None:
    if output_format is not None and output_format.lower() not in _DIRECTORY_FORMATS:
        raise build_unknown_name_error("format", output_format, _DIRECTORY_FORMATS)
    if output_format and not output:
        raise InputError(f"--format {output_format} writes a directory. Name it with --output.")
    output_file = None if output_format else output
    render_file = None if render and _is_directory_path(Path(render)) else render
    for path, suffixes in ((output_file, (".json", ".csv", ".eaf")), (render_file, (".mp4",))):
        if path and Path(path).suffix.lower() not in suffixes:
            raise InputError(f"{path} has an unsupported suffix. Use {' or '.join(suffixes)}.")


def get_output_path(path: Path, clip_id: str, clip_count: int) -> Path:
    """Return `path`, with `clip_id` appended to its stem if `clip_count` exceeds 1."""
    return path.with_stem(f"{path.stem}-{escape_file_name(clip_id)}") if clip_count > 1 else path


def get_render_path(render: Path, clip_id: str, clip_count: int) -> Path:
    """`render` is an .mp4 file or a directory."""
    if _is_directory_path(render):
        return render / f"{escape_file_name(clip_id)}.mp4"
    return get_output_path(render, clip_id, clip_count)


def list_output_paths(output: Path, clip_ids: Sequence[str]) -> list[Path]:
    """List the paths that `write_predictions` writes for `clip_ids`: one per clip for ELAN, otherwise `output`."""
    if output.suffix.lower() != ".eaf":
        return [output]
    return [get_output_path(output, clip_id, len(clip_ids)) for clip_id in clip_ids]


def list_records(clip: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the people of one of the `clips` that `predict` returns, or the clip itself if it is labelled whole."""
    return clip.get("people", [clip])


def list_segments(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the segments of a clip or person. A single label is one segment that spans the record."""
    if "segments" in record:
        return record["segments"]
    if "person" in record:
        span = {key: record[key] for key in ("start", "end", "start_time", "end_time")}
    else:
        duration = record["seconds"] * record["frames"] / max(record["frames"] - 1, 1)
        span = {"start": 0, "end": record["frames"], "start_time": 0, "end_time": round(duration, 6)}
    return [span | {"track": DEFAULT_LABEL_TRACK} | record["top"][0]]


def list_frame_segments(record: dict[str, Any], frame_count: int) -> list[Segment]:
    """Return the segments, in frames, of a clip or person."""
    if "segments" not in record and "person" not in record:
        return [Segment(0, frame_count, record["label"])]
    return [Segment(row["start"], row["end"], row["label"], row["track"]) for row in list_segments(record)]


def write_predictions(path: Path, predictions: dict[str, Any]) -> None:
    """Write `predictions`, the JSON document that `predict` returns, in the format of the suffix of `path`."""
    suffix = path.suffix.lower()
    clips = predictions["clips"]
    if suffix == ".json":
        write_json(path, predictions)
    elif suffix == ".csv":
        _write_csv(path, clips)
    else:
        for clip in clips:
            write_elan_file(get_output_path(path, clip["clip"], len(clips)), clip)


def _write_csv(path: Path, clips: Sequence[dict[str, Any]]) -> None:
    person_columns = ["person"] if any("people" in clip for clip in clips) else []
    rows = [
        [clip["clip"], *(record[key] for key in person_columns), *(segment[key] for key in PREDICTION_COLUMNS)]
        for clip in clips
        for record in list_records(clip)
        for segment in list_segments(record)
    ]
    write_atomically(path, format_csv([["clip", *person_columns, *PREDICTION_COLUMNS], *rows]))


def write_elan_file(path: Path, clip: dict[str, Any]) -> None:
    """Write one of the `clips` that `predict` returns, with a tier for each person and label track."""
    segments = []
    for record in list_records(clip):
        tier_prefix = f"person {record['person']}: " if "person" in record else ""
        segments += [
            Segment(row["start_time"], row["end_time"], row["label"], tier_prefix + row["track"], timed=True)
            for row in list_segments(record)
        ]
    video_path = Path(clip["video"]) if clip["video"] else None
    write_atomically(path, format_elan(segments, video_path))
