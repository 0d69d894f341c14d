"""Builds `Boxes` from rows that name their category and object track."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.io.files import get_natural_sort_key
from hoi_pipeline.data.limits import MAX_CATEGORIES, check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

_UNTRACKED_VALUES = ("", "-1", "None")


class BoxRow(NamedTuple):
    """One annotation. `box` is x1, y1, x2, y2, and `box3d` is the minimum and maximum corner."""

    frame_index: int
    box: ArrayLike
    category: str
    object_track_id: int | str | None = None
    score: float = 1
    box3d: ArrayLike = (np.nan,) * 6


class BoxSequence(NamedTuple):
    """The (N,) frame indices and (N, 4) boxes of one object."""

    frames: NDArray[np.int64]
    boxes: NDArray[np.float64]
    category: str
    object_track_id: int | None = None


def build_boxes_from_sequences(source: Path, sequences: Iterable[BoxSequence]) -> Boxes:
    frames: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
    boxes: list[NDArray[np.float64]] = [np.empty((0, 4))]
    categories: list[str] = []
    object_track_ids: list[int | None] = []
    for sequence in sequences:
        row_count = len(sequence.frames)
        check_extent(source, boxes=len(categories) + row_count)
        frames.append(sequence.frames)
        boxes.append(sequence.boxes)
        categories += [sequence.category] * row_count
        object_track_ids += [sequence.object_track_id] * row_count
    return build_named_boxes(
        source, frame=np.concatenate(frames), box=np.concatenate(boxes), category=categories, track=object_track_ids
    )


def build_boxes_from_rows(source: Path, rows: Sequence[BoxRow], *, has_3d_boxes: bool = False) -> Boxes:
    return build_named_boxes(
        source,
        frame=[row.frame_index for row in rows],
        box=np.array([row.box for row in rows]),
        category=[row.category for row in rows],
        track=[row.object_track_id for row in rows],
        score=[row.score for row in rows],
        box3d=np.array([row.box3d for row in rows]) if has_3d_boxes else None,
    )


def convert_xywh_to_xyxy(boxes: ArrayLike) -> np.ndarray:
    """Convert x, y, width, height to x1, y1, x2, y2."""
    array = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.concatenate([array[:, :2], array[:, :2] + array[:, 2:]], 1)


def _number_tracks(tracks: Sequence[Any]) -> NDArray[np.int32]:
    """Replace the values of `tracks` with object track ids from 0 in natural order, or -1 for no track."""
    name_by_value = {value: str(value).removesuffix(".0") for value in set(tracks)}
    names = sorted(set(name_by_value.values()).difference(_UNTRACKED_VALUES), key=get_natural_sort_key)
    id_by_name = {name: index for index, name in enumerate(names)}
    return np.fromiter((id_by_name.get(name_by_value[value], -1) for value in tracks), np.int32, len(tracks))


def build_named_boxes(
    source: Path,
    *,
    frame: ArrayLike,
    box: ArrayLike,
    category: Sequence[str],
    track: Sequence[Any] | None = None,
    score: ArrayLike = 1,
    box3d: ArrayLike | None = None,
) -> Boxes:
    """Validate the columns, and drop zero-area boxes, which annotation tools write for invisible objects."""
    frame = np.asarray(frame, np.int64)
    box = np.asarray(box, np.float64).reshape(-1, 4)
    check_extent(source, frames=int(frame.max(initial=0)))
    if frame.min(initial=0) < 0:
        raise InputError(f"{source} has a box before its first frame. Number frames as its format specifies.")
    if (is_inverted := (box[:, 2:] < box[:, :2]).any(1)).any():
        raise InputError(
            f"{source} has a box in frame {frame[is_inverted.argmax()]} whose second corner lies before its first. "
            "Check whether it gives corners, or a width and height."
        )
    normalized_names = {name: normalize_name(name) for name in set(category)}
    vocabulary = tuple(sorted(set(normalized_names.values())))
    if len(vocabulary) > MAX_CATEGORIES:
        raise InputError(f"{source} has over {MAX_CATEGORIES:,} categories. Check the order of its columns.")
    category_indices = {name: vocabulary.index(normalized_name) for name, normalized_name in normalized_names.items()}
    with np.errstate(over="ignore"):
        boxes = Boxes.of(
            vocabulary,
            frame=frame,
            box=box,
            category=[category_indices[name] for name in category],
            track=-1 if track is None else _number_tracks(track),
            score=np.nan_to_num(np.asarray(score, np.float64), nan=1).clip(0, 1),
            box3d=box3d,
        )
    is_valid = np.isfinite(boxes.box).all(1) & (box[:, 2:] > box[:, :2]).all(1)
    if boxes.box3d is not None:
        is_valid |= np.isfinite(boxes.box3d).all(1)
    if is_valid.all():
        return boxes
    for index in np.unique(boxes.category[~is_valid]):
        report_unused(source, f"Shapes of {vocabulary[index]!r} with no area, such as single points, are not used.")
    return boxes[is_valid]
