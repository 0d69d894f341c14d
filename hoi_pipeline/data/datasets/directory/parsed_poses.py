"""Keeps the pose files that a dataset's survey has parsed, so that building their caches does not parse them again."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.formats.poses import pyskl, read_pose_detections
from hoi_pipeline.data.io.files import create_file_atomically, hash_values
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError

_MIN_STORED_BYTES = 1 << 16
"""The size of a clip's joint array below which parsing again costs no more than storing it."""


@dataclasses.dataclass(frozen=True, slots=True)
class ParsedPoseStore:
    """Temporary files in `directory`, which worker processes share. Without `directory`, nothing is stored."""

    directory: Path | None = None

    def _get_path(self, clip: Clip) -> Path | None:
        """Return a path that changes with the pose files, so that a file edited meanwhile is parsed again."""
        if self.directory is None:
            return None
        try:
            change_times = [path.stat().st_ctime_ns for path in clip.poses]
        except OSError:
            return None  # The reader reports it.
        return self.directory / f"{hash_values(clip.id, change_times)}.npz"

    def save_poses(self, clip: Clip, detections: PoseDetections) -> None:
        is_binary = clip.poses[0].suffix.lower() in (".h5", *pyskl.SUFFIXES)
        if is_binary or detections.joints.nbytes < _MIN_STORED_BYTES or (path := self._get_path(clip)) is None:
            return
        values = {field.name: getattr(detections, field.name) for field in dataclasses.fields(detections)}
        arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        metadata = {name: value for name, value in values.items() if name not in arrays}
        metadata["source"] = str(detections.source)
        metadata["layout"] = detections.layout and detections.layout.model_dump()
        # In a full or read-only workspace, `read_poses` parses the file again.
        with (
            contextlib.suppress(InputError),
            create_file_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, metadata=json.dumps(metadata), **arrays)

    def read_poses(self, clip: Clip) -> PoseDetections:
        """Return the stored poses and delete their file, or else parse the clip's pose file."""
        path = self._get_path(clip)
        if path is not None:
            with contextlib.suppress(FileNotFoundError):
                with np.load(path) as archive:
                    arrays = dict(archive)
                path.unlink()
                metadata = json.loads(arrays.pop("metadata").item())
                metadata["layout"] = metadata["layout"] and Layout.parse(metadata["layout"])
                return PoseDetections(**metadata, **arrays)
        return read_pose_detections(clip.poses, clip.id)
