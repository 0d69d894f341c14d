"""The reader of a user's dataset directory."""

import functools
from dataclasses import replace
from pathlib import Path

from hoi_pipeline.configs.layout import Layout, read_layout
from hoi_pipeline.data.anamorphic import read_display_boxes, read_display_skeleton
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset
from hoi_pipeline.data.datasets.directory.conventions import Conventions
from hoi_pipeline.data.datasets.directory.scan import scan_directory
from hoi_pipeline.data.formats.objects import read_boxes
from hoi_pipeline.data.formats.objects.mot import MOT_LABELS_FILE
from hoi_pipeline.data.io.files import find_child
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES, find_table
from hoi_pipeline.data.notes import report_used
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.coordinates import build_missing_size_error
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError

_YAML_SUFFIXES = (".yaml", ".yml")


class DirectoryDataset(Dataset):
    built_in = False
    measure_videos = True
    conventions = Conventions()
    """Set by `resolve_conventions`."""

    @functools.cached_property
    def layout(self) -> Layout | None:
        path = find_child(self.root, "layout", _YAML_SUFFIXES)
        return read_layout(path) if path else None

    def scan(self) -> Catalog:
        catalog = scan_directory(self.root)
        configuration_paths = (find_child(self.root, "prior", _YAML_SUFFIXES), find_table(self.root, "interactions"))
        report_used(*self.list_shared_files(), *filter(None, configuration_paths))
        try:
            self.layout  # noqa: B018
        except InputError as error:
            catalog.problems.append(str(error))
        return catalog

    def read_skeleton(self, clip: Clip) -> Skeleton:
        if not clip.poses:
            raise InputError(f"{clip.id} has no pose file in {self.root / 'poses'}. Add it, or remove the clip.")
        skeleton = read_display_skeleton(clip, self._read_pose_file)
        template_clip = self.conventions.template_clip
        if skeleton.valid.any() or template_clip is None:
            return skeleton
        try:
            template = self._read_pose_file(replace(template_clip, size=clip.size))
        except InputError as error:
            raise InputError(f"{clip.id} has no person, and takes its layout from another clip: {error}") from error
        return skeleton.with_format_of(template)

    def _read_pose_file(self, clip: Clip) -> Skeleton:
        return self.conventions.parsed_poses.read_poses(clip).to_skeleton(
            self.layout,
            clip.size,
            frame_count=clip.frames,
            joint_unit=self.conventions.joint_unit,
            projection_unit=self.conventions.projection_unit,
        )

    def lists_joints(self, clip: Clip) -> bool:
        return self.layout is None and bool(clip.poses) and clip.poses[0].suffix.lower() in TABLE_SUFFIXES

    def read_objects(self, clip: Clip) -> Boxes:
        return read_display_boxes(clip, self._read_box_file)

    def _read_box_file(self, clip: Clip) -> Boxes:
        boxes = read_boxes(clip.objects, clip.size, clip.frames, self.conventions.box_unit, clip.id)
        if len(boxes) and clip.poses and clip.size is None and self.conventions.has_fractional_poses:
            raise build_missing_size_error(clip.poses[0], "joints")
        return boxes

    def get_prior(self) -> str:
        return str(find_child(self.root, "prior", _YAML_SUFFIXES) or "none")

    def list_shared_files(self) -> list[Path]:
        objects_directory = find_child(self.root, "objects")
        labels_path = (
            objects_directory / MOT_LABELS_FILE
            if objects_directory and (objects_directory / MOT_LABELS_FILE).exists()
            else None
        )
        return [path for path in (find_child(self.root, "layout", _YAML_SUFFIXES), labels_path) if path]
