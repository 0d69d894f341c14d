"""NTU RGB+D."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.resources import read_text, read_vocabulary
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Fold, split_clips
from hoi_pipeline.data.formats.kinect import read_bodies
from hoi_pipeline.data.indexing import RowIndices, assign_slots, group_rows_by_id, scatter_rows
from hoi_pipeline.data.io.files import walk_files
from hoi_pipeline.data.structures.skeleton import Skeleton

_CLIP_ID_PATTERN = r"S\d{3}C\d{3}P\d{3}R\d{3}A\d{3}"
TRAINING_PERFORMERS = frozenset(
    {1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38}
    | {45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103}
)
HOI_ACTIONS = frozenset({*range(1, 10), *range(11, 22), 24, 25, *range(28, 34)})
# SGN's thresholds for rejecting false detections, such as furniture.
_MIN_TRACK_LENGTH = 12
_MAX_ASPECT_RATIO = 0.8
_MAX_WIDE_FRAME_FRACTION = 0.69754


def rank_bodies(joints: NDArray[Any], bodies: list[RowIndices]) -> list[RowIndices]:
    """Return the `bodies` that pass SGN's filters, in order of decreasing motion. At least one is kept."""
    if len(bodies) < 2:
        return bodies
    extent = np.ptp(joints, axis=1)
    is_wide = extent[:, 0] > _MAX_ASPECT_RATIO * extent[:, 1]
    bodies = [rows for rows in bodies if len(rows) >= _MIN_TRACK_LENGTH] or bodies
    bodies = [rows for rows in bodies if is_wide[rows].mean() < _MAX_WIDE_FRAME_FRACTION] or [
        min(bodies, key=lambda rows: is_wide[rows].mean())
    ]

    def compute_motion(rows: RowIndices) -> float:
        row_subsets = [subset for subset in (rows, rows[~is_wide[rows]]) if len(subset)]
        return min(float(joints[subset].reshape(-1, 3).var(0).sum()) for subset in row_subsets)

    return sorted(bodies, key=compute_motion, reverse=True)


class Ntu60(Dataset):
    download_instructions = (
        "Request it at https://rose1.ntu.edu.sg/dataset/actionRecognition/ and unpack the archives anywhere "
        "below one directory (*.skeleton, and *_rgb.avi for objects), with the list "
        "*_samples_with_missing_skeletons.txt from https://github.com/shahroudy/NTURGB-D."
    )
    class_count = 60

    def scan(self) -> Catalog:
        skeletons: dict[str, Path] = {}
        videos: dict[str, Path] = {}
        missing_skeleton_ids: set[str] = set()
        pattern = re.compile(rf"({_CLIP_ID_PATTERN})(\.skeleton|_rgb\.avi)")
        for entry in walk_files(self.root):
            if match := pattern.fullmatch(entry.name):
                if int(match[1][-3:]) <= self.class_count:
                    paths_by_id = skeletons if match[2] == ".skeleton" else videos
                    paths_by_id[match[1]] = Path(entry.path)
            elif entry.name.endswith("missing_skeletons.txt"):
                missing_skeleton_ids |= set(re.findall(_CLIP_ID_PATTERN, read_text(Path(entry.path))))
        if not skeletons:
            raise self.build_missing_data_error("*.skeleton files")
        classes = read_vocabulary("ntu")[: self.class_count]
        clips = [
            Clip(
                id=name,
                label=classes[int(name[-3:]) - 1],
                subject=name[8:12],
                view=name[4:8],
                size=(1920, 1080),
                fps=30,
                video=videos.get(name),
                poses=(path,),
            )
            for name, path in sorted(skeletons.items())
            if name not in missing_skeleton_ids
        ]
        catalog = Catalog(clips=clips, protocols=self.build_protocols(clips), classes=classes)
        if missing_skeleton_ids:
            catalog.notes.append(f"{len(skeletons) - len(clips)} clips on the missing-skeleton list are excluded.")
        elif len(skeletons) > 50_000:
            # Only the complete dataset must follow the published protocols; a subset needs no list.
            catalog.problems.append(str(self.build_missing_data_error("list of samples with missing skeletons")))
        return catalog

    def build_protocols(self, clips: list[Clip]) -> dict[str, list[Fold]]:
        hoi_clips = [clip for clip in clips if int(clip.id[-3:]) in HOI_ACTIONS]
        return {
            f"{prefix}{name}": [split_clips(selected_clips, is_test)]
            for prefix, selected_clips in (("", clips), ("hoi-", hoi_clips))
            for name, is_test in (("cross-subject", is_test_performer), ("cross-view", is_test_camera))
        }

    def read_skeleton(self, clip: Clip) -> Skeleton:
        bodies = read_bodies(clip.poses[0], joint_count=25, columns=(0, 1, 2, 5, 6))
        joints = np.nan_to_num(bodies.values[..., :3], posinf=0, neginf=0)
        measured_rows = np.flatnonzero(joints.any((1, 2)))
        body_tracks = [measured_rows[rows] for rows in group_rows_by_id(bodies.ids[measured_rows])]
        ranked_tracks = rank_bodies(joints, body_tracks)
        slot_indices, unassigned_count = assign_slots(bodies.frame, ranked_tracks, 2)
        values = scatter_rows(bodies.values, bodies.frame, slot_indices, bodies.frame_count)
        return Skeleton.measured(
            values[..., :3],
            load_packaged_layout("kinect-v2"),
            units="m",
            pixels=values[..., 3:],
            dropped_body_count=len(body_tracks) - len(ranked_tracks) + unassigned_count,
        )


class Ntu120(Ntu60):
    class_count = 120

    def build_protocols(self, clips: list[Clip]) -> dict[str, list[Fold]]:
        return {
            "cross-subject": [split_clips(clips, is_test_performer)],
            "cross-setup": [split_clips(clips, lambda clip: int(clip.id[1:4]) % 2 == 1)],
        }


def is_test_performer(clip: Clip) -> bool:
    return int(clip.id[9:12]) not in TRAINING_PERFORMERS


def is_test_camera(clip: Clip) -> bool:
    return clip.view == "C001"
