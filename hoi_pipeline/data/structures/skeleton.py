"""The people of one clip."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout, normalize_joint_name
from hoi_pipeline.data.indexing import reduce_coordinates
from hoi_pipeline.data.structures.columns import ColumnRecord


def is_measured(joints: NDArray[Any], scores: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Return False for the values that sensors write for a missing joint: NaN, all zeros, or a confidence of 0."""
    valid = reduce_coordinates(np.logical_and, np.isfinite(joints)) & reduce_coordinates(np.logical_or, joints != 0)
    return valid if scores is None else valid & ~(scores <= 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Skeleton(ColumnRecord):
    """T pose samples of P people with V joints. The main actor comes first.

    Attributes:
        joints: (T, P, V, C) float32, as recorded; C is 2 or 3. Zero where not valid.
        valid: (T, P, V) bool; False where nothing was measured.
        units: of `joints`: "px", "m", "mm" or "unknown".
        pixels: (T, P, V, 2) float32; the joints in the upright image, if known.
        scores: (T, P, V) float32 confidence, where the source has it.
        times: (T,) float64 seconds, where the source has timestamps.
        open_ended: the source omits empty frames, so the clip may be longer than T.
        may_be_truncated: the format does not reveal truncation, so only a declared length can validate a short file.
        paired_by_index: sample i is video frame i, though the two may differ in length.
        dropped_body_count: the number of bodies discarded as false detections or above the person limit.
    """

    joints: NDArray[np.float32]
    valid: NDArray[np.bool_]
    layout: Layout
    units: str
    pixels: NDArray[np.float32] | None = None
    scores: NDArray[np.float32] | None = None
    times: NDArray[np.float64] | None = None
    open_ended: bool = False
    may_be_truncated: bool = False
    paired_by_index: bool = False
    dropped_body_count: int = 0

    @classmethod
    def measured(
        cls,
        joints: NDArray[Any],
        layout: Layout,
        *,
        units: str,
        pixels: NDArray[Any] | None = None,
        scores: NDArray[Any] | None = None,
        **other_fields: Any,
    ) -> Self:
        """Create a skeleton in which the joints that were not measured are masked."""
        with np.errstate(over="ignore"):
            joints = joints.astype(np.float32, copy=False)
        valid = is_measured(joints, scores)
        if scores is not None:
            scores = np.where(valid, np.nan_to_num(scores, nan=1, posinf=1), 0).astype(np.float32)
        joints = np.where(valid[..., None], joints, np.float32(0))
        if pixels is not None:
            pixels = np.where(valid[..., None] & np.isfinite(pixels), pixels, 0).astype(np.float32)
        elif units == "px":
            pixels = joints[..., :2]
        return cls(joints=joints, valid=valid, layout=layout, units=units, pixels=pixels, scores=scores, **other_fields)

    def __len__(self) -> int:
        return len(self.joints)

    @property
    def up(self) -> str:
        return self.layout.up or ("-y" if self.joints.shape[-1] == 2 else "y")

    def get_hand_positions(self) -> NDArray[np.float32] | None:
        """Return the (T, H, 2) hand pixels per video frame, NaN where missing, or None if they are unknown."""
        if self.pixels is None or not self.layout.hands or self.times is not None or not len(self):
            return None
        hands = self.pixels[:, :2, list(self.layout.hands)].reshape(len(self), -1, 2)
        return np.where(hands.any(-1, keepdims=True), hands, np.float32(np.nan))

    def _get_joint_columns(self) -> dict[str, Any]:
        """Return the columns of shape (T, P, V, ...)."""
        return {name: column for name, column in self.get_columns().items() if column.ndim >= 3}

    def select_person(self, person_index: int) -> Self:
        """Return a skeleton of only that person."""
        columns: dict[str, Any] = {
            name: column[:, person_index : person_index + 1] for name, column in self._get_joint_columns().items()
        }
        return replace(self, **columns)

    def pad_frames(self, frame_count: int) -> Self:
        """Append masked frames up to `frame_count`. `times` is unchanged, since the new frames have no timestamps."""
        columns: dict[str, Any] = {
            name: np.pad(column, [(0, frame_count - len(self))] + [(0, 0)] * (column.ndim - 1))
            for name, column in self.get_columns().items()
            if name != "times"
        }
        return replace(self, **columns)

    def with_format_of(self, template: "Skeleton") -> Self:
        """Return a fully masked skeleton of this length, with the layout, dimensions and units of `template`."""
        columns: dict[str, Any] = dict.fromkeys(self._get_joint_columns())
        for name, column in template._get_joint_columns().items():
            columns[name] = np.zeros((len(self), 1, *column.shape[2:]), column.dtype)
        return replace(self, layout=template.layout, units=template.units, **columns)

    def to_layout(self, layout: Layout) -> Self:
        """Reorder the joints to match `layout` by name, and mask those that are missing."""
        if layout.names == self.layout.names:
            return replace(self, layout=layout)
        index_by_name = {normalize_joint_name(name): index for index, name in enumerate(self.layout.names)}
        joint_indices = [index_by_name.get(normalize_joint_name(name), -1) for name in layout.names]
        # Index -1 selects the appended masked joint.
        columns: dict[str, Any] = {
            name: np.concatenate([column, np.zeros_like(column[:, :, :1])], 2)[:, :, joint_indices]
            for name, column in self._get_joint_columns().items()
        }
        return replace(self, layout=layout, **columns)
