"""Pose file formats: the native table, and the unmodified output of pose estimators."""

from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.data.formats.base import FileFormat, FileSource, list_suffixes, read_source
from hoi_pipeline.data.formats.poses import deeplabcut, keypoint_json, pyskl, sleap, table, wide_table
from hoi_pipeline.data.io.table_parsing import release_column_memory
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES
from hoi_pipeline.data.structures.pose_detections import PoseDetections

POSE_FORMATS: list[FileFormat[PoseDetections]] = [
    FileFormat((".json",), keypoint_json.read_openpose, keypoint_json.is_openpose_frame, accepts_directory=True),
    FileFormat((".json",), keypoint_json.read_results),
    FileFormat(pyskl.SUFFIXES, pyskl.read_clip),
    FileFormat((".h5", sleap.PROJECT_SUFFIX), sleap.reject_hdf5, sleap.is_sleap_hdf5),
    FileFormat((".h5",), deeplabcut.read_hdf5),
    FileFormat(TABLE_SUFFIXES, deeplabcut.read_csv, deeplabcut.is_deeplabcut_table),
    FileFormat(TABLE_SUFFIXES, wide_table.read_wide_table, wide_table.is_wide_table),
    FileFormat(TABLE_SUFFIXES, table.read_pose_table),
]
"""The first matching entry reads the file."""
POSE_SUFFIXES = list_suffixes(POSE_FORMATS)


def read_pose_detections(paths: Sequence[Path], clip_id: str) -> PoseDetections:
    """Read one clip's poses. `clip_id` selects the clip in a file that contains several."""
    detections = read_source(FileSource(paths, clip_id), POSE_FORMATS, "pose")
    release_column_memory()
    return detections
