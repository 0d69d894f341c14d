"""The skeleton text files of NTU RGB+D and UAV-Human."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.errors import InputError

_JOINT_FIELD_COUNT = 12


@dataclass(frozen=True, slots=True)
class KinectBodies:
    """R body detections, one per body and frame.

    Attributes:
        frame: (R,) int64.
        ids: (R,) int64; the file's body ids, renumbered from 0.
        values: (R, V, len(columns)) float32.
    """

    frame_count: int
    frame: NDArray[np.int64]
    ids: NDArray[np.int64]
    values: NDArray[np.float32]


def read_bodies(path: Path, joint_count: int, columns: tuple[int, ...]) -> KinectBodies:
    """Parse the structure lines in Python, then convert the `columns` of all joint lines in one NumPy call."""
    lines = read_text(path).split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    frame_indices = []
    body_ids = []
    joint_lines = []
    # Ids are compared as text: they exceed 2**53, so consecutive ids are equal as floats.
    id_by_text: dict[str, int] = {}
    line_index = 0
    try:
        frame_count = int(lines[0])
        check_extent(path, frames=frame_count)
        for frame_index in range(frame_count):
            line_index += 1
            for _ in range(int(lines[line_index])):
                if (stated_joint_count := int(lines[line_index + 2])) != joint_count:
                    raise ValueError(f"a body has {stated_joint_count} joints, expected {joint_count}")
                body_ids.append(id_by_text.setdefault(lines[line_index + 1].split(None, 1)[0], len(id_by_text)))
                frame_indices.append(frame_index)
                joint_lines += lines[line_index + 3 : line_index + 3 + joint_count]
                line_index += 2 + joint_count
        if line_index >= len(lines) or (
            joint_lines and line_index > 1 and len(joint_lines[-1].split()) < _JOINT_FIELD_COUNT
        ):
            raise IndexError
        if line_index + 1 < len(lines):
            raise ValueError(f"there is data after the {frame_count} frames declared in line 1")
        values = (
            np.loadtxt(joint_lines, np.float32, usecols=columns, comments=None)
            if joint_lines
            else np.empty(0, np.float32)
        )
        values = values.reshape(len(frame_indices), joint_count, len(columns))
    except IndexError as error:
        raise InputError(f"{path} is truncated: it ends at line {len(lines)}. Extract it again.") from error
    except ValueError as error:
        raise InputError(f"{path} is corrupt at or before line {line_index + 3}: {error}. Extract it again.") from error
    return KinectBodies(max(frame_count, 0), np.array(frame_indices, np.int64), np.array(body_ids, np.int64), values)
