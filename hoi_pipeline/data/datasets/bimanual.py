"""KIT Bimanual Actions."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout, normalize_joint_name
from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Segment, build_leave_one_out_folds
from hoi_pipeline.data.datasets.single_actor import select_actor
from hoi_pipeline.data.formats.objects.rows import BoxRow, build_boxes_from_rows
from hoi_pipeline.data.io.files import hash_values, list_visible_entries, read_json
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.coordinates import (
    CoordinateStatistics,
    DatasetUnit,
    compute_statistics,
    infer_unit,
    resolve_unit,
)
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.data.structures.skeleton import Skeleton, is_measured
from hoi_pipeline.errors import InputError

ACTIONS = (
    *("idle", "approach", "retreat", "lift", "place", "hold", "pour"),
    *("cut", "hammer", "saw", "stir", "screw", "drink", "wipe"),
)
HANDS = ("left_hand", "right_hand")
IMAGE_SIZE = 640, 480
_REVISION = 2
"""Incremented when the same files would produce a different cache."""
_SAMPLED_TAKE_COUNT = 25
_SAMPLED_FRAME_COUNT = 10

type RowsByFrame = dict[int, list[BoxRow]]
type PointReader = Callable[[Path], NDArray[Any]]


class Bimanual(Dataset):
    download_instructions = (
        "Download it from https://bimanual-actions.humanoids.kit.edu and unpack bimacs_rgbd_data_ground_truth/, "
        "bimacs_derived_data/ and bimacs_rgbd_data/ side by side."
    )
    categories = (
        *("banana", "bottle", "bowl", "cereals", "cup", "cuttingboard", "hammer"),
        *("harddrive", "knife", "saw", "screwdriver", "sponge", "whisk", "woodenwedge"),
    )

    def scan(self) -> Catalog:
        clips = []
        problems = []
        unknown_rate_count = 0
        for path in sorted(self.root.glob("bimacs_rgbd_data_ground_truth/subject_*/task_*/take_*.json")):
            take = Path(*path.parts[-3:-1], path.stem)
            derived_directory = self.root / "bimacs_derived_data" / take
            rgb_directory = self.root / "bimacs_rgbd_data" / take / "rgb"
            try:
                fps = _read_frame_rate(rgb_directory / "metadata.csv")
                segments = _read_segments(path)
            except InputError as error:
                problems.append(str(error))
                continue
            if fps is None:
                unknown_rate_count += 1
            clips.append(
                Clip(
                    id=take.as_posix(),
                    label=re.sub(r"task_\d+_\w_", "", take.parts[1]),
                    subject=take.parts[0],
                    size=IMAGE_SIZE,
                    fps=fps or 30,
                    video=rgb_directory if (rgb_directory / "chunk_0").is_dir() else None,
                    poses=(derived_directory / "body_pose",),
                    objects=tuple(
                        derived_directory / directory_name
                        for directory_name in ("2d_objects", "3d_objects")
                        if (derived_directory / directory_name).is_dir()
                    ),
                    segments=segments,
                )
            )
        if not clips and not problems:
            raise self.build_missing_data_error("bimacs_rgbd_data_ground_truth/subject_N/<task>/take_N.json files")
        note = f"{unknown_rate_count} takes have no rgb/metadata.csv and default to 30 fps; some are 15 fps."
        return Catalog(
            clips=clips,
            protocols={"cross-subject": build_leave_one_out_folds(clips, "subject")},
            segment_classes=ACTIONS,
            tracks=HANDS,
            problems=problems,
            notes=[note] if unknown_rate_count else [],
        )

    @functools.cached_property
    def _joint_unit(self) -> DatasetUnit | None:
        return self._infer_unit("body_pose", _read_joint_positions)

    @functools.cached_property
    def _box_unit(self) -> DatasetUnit | None:
        return self._infer_unit("2d_objects", _read_box_centers)

    def _infer_unit(self, directory_name: str, read_points: PointReader) -> DatasetUnit | None:
        """Infer the unit from a deterministic sample of takes. Return None if `directory_name` has no points."""
        directories = sorted(
            self.root.glob(f"bimacs_derived_data/subject_*/task_*/take_*/{directory_name}"),
            key=lambda directory: hash_values(directory.parts[-4:]),
        )
        statistics = filter(None, (_sample_statistics(directory, read_points) for directory in directories))
        sample = list(itertools.islice(statistics, _SAMPLED_TAKE_COUNT))
        return infer_unit(sample) if sample else None

    def list_fingerprint_terms(self) -> list[str | int]:
        return [_REVISION, *(unit.unit if unit else "" for unit in (self._joint_unit, self._box_unit))]

    def read_skeleton(self, clip: Clip) -> Skeleton:
        """Every take has one actor, so other detections are dropped."""
        directory = clip.poses[0]
        files = _list_frame_files(directory)
        bodies = [_read_bodies(path) for _, path in files]
        frame = np.repeat([frame_index for frame_index, _ in files], [len(detections) for detections in bodies])
        values = np.concatenate(bodies)
        joints = values[..., :2]
        scores = values[..., 2]
        actor = select_actor(frame, joints, scores)
        statistics = compute_statistics(directory, joints[is_measured(joints, scores)])
        scale = _resolve_scale(statistics, self._joint_unit, "joints")
        detections = PoseDetections(
            source=directory,
            frame_count=files[-1][0] + 1,
            frame=frame[actor.rows],
            joints=joints[actor.rows] * scale,
            scores=scores[actor.rows],
        )
        skeleton = detections.to_skeleton(load_packaged_layout("body-25"), joint_unit=DatasetUnit("pixels"))
        return replace(skeleton, dropped_body_count=actor.dropped_count)

    def _convert_to_pixels(self, directory: Path, boxes: RowsByFrame) -> RowsByFrame:
        corners = np.array([row.box for rows in boxes.values() for row in rows]).reshape(-1, 2, 2)
        statistics = compute_statistics(directory, corners.mean(1))
        scale = np.tile(_resolve_scale(statistics, self._box_unit, "boxes"), 2)
        return {frame_index: [row._replace(box=scale * row.box) for row in rows] for frame_index, rows in boxes.items()}

    def read_objects(self, clip: Clip) -> Boxes:
        """Read the tracked 3D boxes and the 2D boxes, paired where possible."""
        boxes_2d: RowsByFrame = {}
        boxes_3d: RowsByFrame = {}
        for directory in clip.objects:
            if directory.name == "2d_objects":
                boxes_2d = self._convert_to_pixels(directory, self._read_object_rows(directory, _parse_box_2d))
            else:
                boxes_3d = self._read_object_rows(directory, _parse_box_3d)
        rows = []
        for frame_index in sorted(boxes_2d.keys() | boxes_3d.keys()):
            rows += _pair_boxes(boxes_2d.get(frame_index, []), boxes_3d.get(frame_index, []))
        boxes = build_boxes_from_rows(clip.objects[0], rows, has_3d_boxes=True) if rows else Boxes.of()
        return boxes if boxes_3d else replace(boxes, box3d=None)

    def _read_object_rows(self, directory: Path, parse_entry: Callable[[int, Any], BoxRow]) -> RowsByFrame:
        rows_by_frame = {}
        for frame_index, path in _list_frame_files(directory):
            entries = read_json(path)
            with translate_parse_errors(path, "a Bimanual Actions object file"):
                rows = [parse_entry(frame_index, entry) for entry in entries]
                rows_by_frame[frame_index] = [row for row in rows if row.category in self.categories]
        return rows_by_frame


def _pair_boxes(rows_2d: list[BoxRow], rows_3d: list[BoxRow]) -> list[BoxRow]:
    """Merge each 3D box of a frame with the 2D box of its category and nearest certainty. Keep unmatched boxes."""
    rows = []
    unmatched_rows = rows_2d
    for row_3d in sorted(rows_3d, key=lambda row: -row.score):
        candidates = [row for row in unmatched_rows if row.category == row_3d.category]
        match = min(candidates, key=lambda row: abs(row.score - row_3d.score), default=None)
        unmatched_rows = [row for row in unmatched_rows if row is not match]
        rows.append(row_3d._replace(box=match.box) if match else row_3d)
    return rows + unmatched_rows


def _resolve_scale(
    statistics: CoordinateStatistics | None, unit: DatasetUnit | None, content_name: str
) -> tuple[int, int]:
    """Return the factors that convert a take's x and y to pixels."""
    return (1, 1) if resolve_unit(statistics, unit, content_name) == "pixels" else IMAGE_SIZE


def _sample_statistics(directory: Path, read_points: PointReader) -> CoordinateStatistics | None:
    """Summarize the first frames that have points. An unreadable file is reported when its take is read."""
    with contextlib.suppress(InputError):
        frames: Iterator[NDArray[Any]] = (read_points(path) for _, path in _list_frame_files(directory))
        if sample := list(itertools.islice(filter(len, frames), _SAMPLED_FRAME_COUNT)):
            return compute_statistics(directory, np.concatenate(sample))
    return None


def _read_bodies(path: Path) -> NDArray[Any]:
    """Return (detections, 25, 3) x, y and confidence."""
    names = load_packaged_layout("body-25").names
    people = read_json(path)
    bodies = []
    with translate_parse_errors(path, "a Bimanual Actions pose file"):
        for person in people:
            joints = {normalize_joint_name(name): joint for name, joint in person.items() if "confidence" in joint}
            bodies.append(
                [[float(joints.get(name, {}).get(key, 0)) for key in ("x", "y", "confidence")] for name in names]
            )
    return np.reshape(bodies, (-1, len(names), 3))


def _read_joint_positions(path: Path) -> NDArray[Any]:
    bodies = _read_bodies(path)
    return bodies[is_measured(bodies[..., :2], bodies[..., 2]), :2]


def _read_box_centers(path: Path) -> NDArray[Any]:
    entries = read_json(path)
    with translate_parse_errors(path, "a Bimanual Actions object file"):
        return np.reshape([[float(entry["bounding_box"][key]) for key in "xy"] for entry in entries], (-1, 2))


def _parse_box_2d(frame_index: int, entry: Any) -> BoxRow:
    best_candidate = max(entry["candidates"], key=lambda candidate: candidate["certainty"])
    center = np.array([float(entry["bounding_box"][key]) for key in "xy"])
    size = np.array([float(entry["bounding_box"][key]) for key in "wh"])
    corners = np.concatenate([center - size / 2, center + size / 2])
    return BoxRow(frame_index, corners, best_candidate["class_name"], score=float(best_candidate["certainty"]))


def _parse_box_3d(frame_index: int, entry: Any) -> BoxRow:
    corners = [float(entry["bounding_box"][axis + corner]) for corner in "01" for axis in "xyz"]
    return BoxRow(
        frame_index, [np.nan] * 4, entry["class_name"], entry["instance_name"], float(entry["certainty"]), corners
    )


def _list_frame_files(directory: Path) -> list[tuple[int, Path]]:
    files = sorted(
        (int(match[1]), Path(entry.path))
        for entry in list_visible_entries(directory)
        if (match := re.fullmatch(r"frame_(\d{1,7})\.json", entry.name))
    )
    if not files:
        raise InputError(f"{directory} has no frame_N.json files. Unpack the derived data there.")
    return files


def _read_frame_rate(path: Path) -> float | None:
    match = re.search(r"(?m)^fps,[^,]*,\s*([1-9]\d*(?:\.\d+)?)", read_text(path)) if path.exists() else None
    return float(match[1]) if match else None


def _read_segments(path: Path) -> tuple[Segment, ...]:
    content = read_json(path)
    segments = []
    with translate_parse_errors(path, "Bimanual Actions labels"):
        for hand in HANDS:
            # The list alternates boundaries and action indices. Only the last boundary is inclusive.
            boundaries = [*content[hand][:-1:2], content[hand][-1] + 1]
            for (start, end), action in zip(itertools.pairwise(boundaries), content[hand][1::2], strict=True):
                if action is not None and end > start:
                    segments.append(Segment(int(start), int(end), ACTIONS[action], hand))
    return tuple(segments)
