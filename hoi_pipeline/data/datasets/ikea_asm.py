"""IKEA ASM, from its top camera."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Segment, split_clips
from hoi_pipeline.data.formats.objects.rows import build_named_boxes, convert_xywh_to_xyxy
from hoi_pipeline.data.formats.poses.keypoint_json import list_openpose_files
from hoi_pipeline.data.io.files import list_visible_entries, parse_frame_number, read_json
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton, is_measured
from hoi_pipeline.errors import InputError

IMAGE_SIZE = 1920, 1080
_MIN_ASSEMBLER_AREA = 20_000
"""In square pixels, as in the dataset's baselines."""
_REVISION = 2
"""Incremented when the same files would produce a different cache."""
_FIRST_IMAGE_IDS = {"manual_coco_format.json": 0, "pseudo_gt_coco_format.json": 1}
"""The ground truth files, and the `image_id` of the first entry of each one's `images`."""
_MAX_LOGIT = 30
"""Keeps the sigmoid above 0, which would mask the joint."""


class _Person(NamedTuple):
    """`keypoints` is (17, 3) x, y and confidence. `box` is x1, y1, x2, y2."""

    keypoints: NDArray[Any]
    box: NDArray[Any]


class IkeaAsm(Dataset):
    download_instructions = (
        "Download it from https://ikeaasm.github.io and unpack gt_segments.json, and the poses and parts as "
        "<furniture>/<scan>/dev3/, into one directory or its subdirectories."
    )
    categories = ("table_top", "leg", "shelf", "side_panel", "front_panel", "bottom_panel", "rear_panel")

    def scan(self) -> Catalog:
        base_directories = [
            self.root,
            *sorted(Path(entry.path) for entry in list_visible_entries(self.root) if entry.is_dir()),
        ]
        path = next(
            (file for base_directory in base_directories if (file := base_directory / "gt_segments.json").exists()),
            None,
        )
        if path is None:
            raise self.build_missing_data_error("gt_segments.json")
        content = read_json(path)
        with translate_parse_errors(path, "IKEA ASM's labels"):
            scans = content["database"]
            clips = [self._build_clip(name, scan, base_directories) for name, scan in sorted(scans.items())]
            fold = split_clips(clips, lambda clip: scans[clip.id]["subset"] == "testing")
        return Catalog(clips=clips, protocols={"cross-environment": [fold]})

    def _build_clip(self, name: str, scan: Any, base_directories: list[Path]) -> Clip:
        directories = [
            directory for base_directory in base_directories if (directory := base_directory / name / "dev3").is_dir()
        ]

        def find_first_path(*patterns: str) -> Path | None:
            return next(
                (path for pattern in patterns for directory in directories for path in sorted(directory.glob(pattern))),
                None,
            )

        poses = find_first_path(
            *(f"predictions/pose2d/{method}" for method in ("keypoint_rcnn_ft_all", "keypoint_rcnn*", "openpose*"))
        )
        if detections := find_first_path("seg/[!.]*.json"):
            objects = [detections, find_first_path("seg/tracklets_interp_*.txt")]
        else:
            objects = [find_first_path(file_name) for file_name in _FIRST_IMAGE_IDS]
        # Ends are inclusive.
        segments = (
            Segment(int(annotation["segment"][0]), int(annotation["segment"][1]) + 1, str(annotation["label"]))
            for annotation in scan["annotation"]
        )
        return Clip(
            id=name,
            label=name.partition("/")[0],
            size=IMAGE_SIZE,
            fps=25,
            video=find_first_path("images/scan_video.avi", "images"),
            poses=(poses,) if poses else (),
            objects=tuple(filter(None, objects)),
            segments=tuple(segments),
        )

    def list_fingerprint_terms(self) -> list[str | int]:
        return [_REVISION]

    def read_skeleton(self, clip: Clip) -> Skeleton:
        files = list_openpose_files(clip.poses) if clip.poses else {}
        if not files:
            raise InputError(f"{clip.id} has no files in dev3/predictions/pose2d/. {self.download_instructions}")
        values = np.zeros((max(files) + 1, 1, 17, 3))
        for frame, path in files.items():
            content = read_json(path)
            with translate_parse_errors(path, "an IKEA ASM pose file"):
                people = [person for entry in content["people"] if (person := _parse_person(entry))]
                if people:
                    values[frame] = min(people, key=_compute_person_rank).keypoints
        return Skeleton.measured(values[..., :2], load_packaged_layout("coco-17"), units="px", scores=values[..., 2])

    def read_objects(self, clip: Clip) -> Boxes:
        """Return the tracked detections, or else the union of the manual and the pseudo ground truth."""
        if clip.objects[0].name in _FIRST_IMAGE_IDS:
            return Boxes.concatenate([self._read_parts(path, {}) for path in clip.objects])
        object_track_ids = {}
        for file in clip.objects[1:]:
            with translate_parse_errors(file, "IKEA ASM's tracks"):
                fields = [line.split() for line in read_text(file).splitlines() if line.strip()]
                object_track_ids = {int(float(row[6])): int(float(row[4])) for row in fields}
        return self._read_parts(clip.objects[0], object_track_ids)

    def _read_parts(self, path: Path, object_track_ids: dict[int, int]) -> Boxes:
        """Read one file. `object_track_ids` is keyed by annotation id. The vocabulary is always `categories`."""
        content = read_json(path)
        with translate_parse_errors(path, "IKEA ASM's parts"):
            frames = _map_image_ids_to_frames(content, _FIRST_IMAGE_IDS.get(path.name))
            rows = content["annotations"]
            coordinates = [row["bbox"] for row in rows]
            boxes = build_named_boxes(
                path,
                frame=[frames[row["image_id"]] for row in rows],
                # The detections use COCO's schema, but `bbox` is x1, y1, x2, y2.
                box=convert_xywh_to_xyxy(coordinates) if path.name in _FIRST_IMAGE_IDS else coordinates,
                category=[self.categories[row["category_id"] - 1] for row in rows],
                track=[object_track_ids.get(row.get("id")) for row in rows],
                score=[row.get("score", 1) for row in rows],
            )
        indices = np.array([self.categories.index(name) for name in boxes.vocabulary], np.int16)
        return replace(boxes, category=indices[boxes.category], vocabulary=self.categories)


def _map_image_ids_to_frames(content: Any, first_image_id: int | None) -> dict[int, int]:
    """In the ground truth, the toolkit reads `image_id` as an index into `images`, counted from `first_image_id`.

    Detections, and files with an `image_id` that is no such index, refer to each image's `id`, as in COCO.
    """
    images = content["images"]
    frames = [parse_frame_number(image["file_name"]) for image in images]
    if first_image_id is not None:
        frames_by_index = dict(enumerate(frames, first_image_id))
        if all(row["image_id"] in frames_by_index for row in content["annotations"]):
            return frames_by_index
    return {image["id"]: frame for image, frame in zip(images, frames, strict=True)}


def _parse_person(entry: Any) -> _Person | None:
    """Return None if no joint is visible, as in the placeholder that Keypoint R-CNN writes for an empty frame."""
    keypoints = np.array(entry["pose_keypoints_2d"], float).reshape(-1, 3)
    if "keypoint_visibility" in entry:
        # Keypoint R-CNN's third value is a heatmap logit, which can be negative for a visible joint.
        confidence = 1 / (1 + np.exp(-keypoints[:, 2].clip(-_MAX_LOGIT, _MAX_LOGIT)))
        keypoints[:, 2] = np.where(np.array(entry["keypoint_visibility"], float) > 0, confidence, 0)
    if len(keypoints) != 17:
        openpose_names = load_packaged_layout("body-25").names
        keypoints = keypoints[[openpose_names.index(name) for name in load_packaged_layout("coco-17").names]]
    visible_points = keypoints[is_measured(keypoints[:, :2], keypoints[:, 2]), :2]
    if not len(visible_points):
        return None
    box = entry.get("boxes") or [*visible_points.min(0), *visible_points.max(0)]
    return _Person(keypoints, np.array(box, float).reshape(4))


def _compute_person_rank(person: _Person) -> tuple[bool, float]:
    """Return a sort key that puts the assembler first: of the large boxes, the one nearest the image center."""
    area = (person.box[2:] - person.box[:2]).prod()
    offset = (person.box[:2] + person.box[2:] - IMAGE_SIZE) / 2
    return area <= _MIN_ASSEMBLER_AREA, float(np.hypot(*offset))
