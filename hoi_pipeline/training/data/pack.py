"""A cache as concatenated arrays, from which a batch is gathered with one indexing operation per field."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline.devices import to_device
from hoi_pipeline.features.fields import REGION_COUNT, Axis, FieldGroup, list_input_fields
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.training.data.packing import APPEARANCE_ROW_START, concatenate_clip_rows, count_input_bytes
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.models.batch import ClipBatch

_OBJECT_GROUPS = (FieldGroup.SLOTS, FieldGroup.NODES)
_APPEARANCE_ROW_INDEX = "appearance.row_index"
_CPU = torch.device("cpu")
_MAX_GPU_MEMORY_FRACTION = 0.25
"""The fraction of a GPU's free memory that a pack may take. The rest is left to the network and to other runs."""


def broadcast_mask(mask: Tensor, values: Tensor) -> Tensor:
    """Append singleton axes to `mask`, so that it broadcasts against `values`."""
    return mask[(..., *[None] * (values.dim() - mask.dim()))]


def _count_used_slots(seen: NDArray[np.bool_]) -> int:
    """Return at least 1, given `seen` (..., N). Trailing slots that are never seen affect no model's output."""
    is_slot_used: NDArray[np.bool_] = seen.reshape(-1, seen.shape[-1]).any(0)
    return int(is_slot_used.cumsum().argmax()) + 1


def _measure_free_gpu_bytes(device: torch.device) -> int:
    """Include the memory that torch has cached, such as that of the previous fold's pack."""
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


class AppearanceSamples(NamedTuple):
    """The S distinct appearance samples of a clip.

    Attributes:
        frame_indices: (S,) ascending; the middle of the frames to which each sample is the nearest.
        frame_counts: (S,) the number of those frames.
        embeddings: (S, R, D).
        valid: (S, R).
    """

    frame_indices: NDArray[np.int64]
    frame_counts: NDArray[np.int64]
    embeddings: NDArray[np.float32]
    valid: NDArray[np.bool_]


@dataclass(frozen=True)
class Pack:
    """The arrays of `build_clip_rows`, concatenated over the clips with the ids `clips`.

    Attributes:
        device: where `gather_tensors` gathers. Row indices are computed on the CPU, so it never synchronises.
        slot_count: the size of every batch's slot axis. None trims each batch to the slots that it uses.
    """

    clips: Sequence[str]
    columns: PackSchema
    arrays: dict[str, NDArray[Any]]
    device: torch.device = _CPU
    slot_count: int | None = None
    _tensors: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_clips(cls, clips: Sequence[CachedClip], columns: PackSchema) -> Self:
        """Build a pack in memory."""
        return cls([clip.clip for clip in clips], columns, concatenate_clip_rows(clips, columns))

    def __post_init__(self) -> None:
        body_counts = self.lengths * self.person_counts
        self.arrays.setdefault("first_frame", np.cumsum(self.lengths) - self.lengths)
        self.arrays.setdefault("first_body", np.cumsum(body_counts) - body_counts)
        if APPEARANCE_ROW_START in self.arrays and _APPEARANCE_ROW_INDEX not in self.arrays:
            self.arrays[_APPEARANCE_ROW_INDEX] = np.cumsum(self.arrays[APPEARANCE_ROW_START]) - 1

    def upload_if_fits(self, device: torch.device) -> Self:
        """Return a pack that gathers on `device`, or this one if the arrays are too large for that GPU."""
        if device.type == "cuda":
            max_bytes = _MAX_GPU_MEMORY_FRACTION * _measure_free_gpu_bytes(device)
            if count_input_bytes(self.arrays) > max_bytes:
                return self
        return replace(self, device=device)

    def with_fixed_slot_count(self) -> Self:
        """Return a pack whose batches all have the slots that any clip uses."""
        return replace(self, slot_count=_count_used_slots(self.arrays["seen"])) if "seen" in self.arrays else self

    def slice_clips(
        self, names: Sequence[str], clip_indices: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any]
    ) -> Self:
        """Return a pack whose clips are the frame ranges `starts` to `ends` of `clip_indices`, sharing the data."""
        person_counts = self.person_counts[clip_indices]
        clip_arrays = {
            "length": ends - starts,
            "people": person_counts,
            "first_frame": self.arrays["first_frame"][clip_indices] + starts,
            "first_body": self.arrays["first_body"][clip_indices] + starts * person_counts,
        }
        for spec in self.columns.list_fields():
            if Axis.FRAME not in spec.axes:
                clip_arrays[spec.name] = self.arrays[spec.name][clip_indices]
        return type(self)(names, self.columns, self.arrays | clip_arrays)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.arrays["length"]

    @property
    def person_counts(self) -> NDArray[np.int64]:
        return self.arrays["people"]

    def get_clip_field(self, name: str, clip_index: int) -> NDArray[Any]:
        """Return the per-frame array `name` of one clip."""
        start = self.arrays["first_frame"][clip_index]
        return self.arrays[name][start : start + self.lengths[clip_index]]

    def get_appearance_samples(self, clip_index: int) -> AppearanceSamples:
        """Return the samples of one clip or slice. Frames outside the video share a sample with no valid region."""
        if not self.columns.embedding_size:
            embeddings = np.zeros((0, REGION_COUNT, 0), np.float32)
            no_frames = np.zeros(0, np.int64)
            return AppearanceSamples(no_frames, no_frames, embeddings, np.zeros((0, REGION_COUNT), bool))
        frame_rows = self.get_clip_field(_APPEARANCE_ROW_INDEX, clip_index)
        rows, first_frames, frame_counts = np.unique(frame_rows, return_index=True, return_counts=True)
        return AppearanceSamples(
            frame_indices=first_frames + (frame_counts - 1) // 2,
            frame_counts=frame_counts,
            embeddings=self.arrays["appearance"][rows].astype(np.float32),
            valid=self.arrays["appearance_valid"][rows],
        )

    def gather_field(self, name: str, clip_indices: NDArray[Any], frame_indices: NDArray[Any]) -> Tensor:
        """Gather the per-frame array `name` on the CPU. `frame_indices` (B, T) are clamped to each clip."""
        return torch.from_numpy(self.arrays[name].take(self._find_frame_rows(clip_indices, frame_indices), axis=0))

    def _find_frame_rows(self, clip_indices: NDArray[Any], frame_indices: NDArray[Any]) -> NDArray[np.int64]:
        clamped_indices = frame_indices.clip(0, self.lengths[clip_indices, None] - 1)
        return self.arrays["first_frame"][clip_indices, None] + clamped_indices

    def _upload_array(self, array: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(array), self.device)

    def _take_rows(self, name: str, rows: Tensor) -> Tensor:
        """Index the array `name` on `device`. A GPU receives a copy on first use; a CPU shares the array's memory."""
        if name not in self._tensors:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # It is only read.
                self._tensors[name] = torch.from_numpy(self.arrays[name]).to(self.device)
        return self._tensors[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def is_inside_clip(self, clip_indices: NDArray[Any], frame_indices: NDArray[Any]) -> NDArray[np.bool_]:
        return (frame_indices >= 0) & (frame_indices < self.lengths[clip_indices, None])

    def _find_body_rows(
        self, clip_indices: NDArray[Any], frame_indices: NDArray[Any], person_indices: NDArray[Any]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the (B, T, P) row indices, and a mask of the people that exist. The others get row 0."""
        person_counts = self.person_counts[clip_indices, None, None]
        exists = (person_indices < person_counts) & self.is_inside_clip(clip_indices, frame_indices)[..., None]
        first_rows = self.arrays["first_body"][clip_indices, None, None]
        rows = first_rows + frame_indices[..., None] * person_counts + person_indices
        return np.where(exists, rows, 0), exists

    def get_presence_mask(self, clip_indices: NDArray[Any], person_count: int) -> Tensor:
        """Return (B, T, P) whether each person has a valid joint. T is the maximum length of the clips."""
        frame_indices = np.arange(self.lengths[clip_indices].max())[None]
        rows, exists = self._find_body_rows(clip_indices, frame_indices, np.arange(person_count))
        return torch.from_numpy(self.arrays["present"][rows] & exists)

    def has_person(self, clip_indices: NDArray[Any]) -> NDArray[np.bool_]:
        """Return (B,) whether any frame of each clip has a valid joint."""
        starts = self.arrays["first_body"][clip_indices]
        ends = starts + self.lengths[clip_indices] * self.person_counts[clip_indices]
        is_present = self.arrays["present"]
        return np.array([is_present[start:end].any() for start, end in zip(starts, ends, strict=True)], bool)

    def gather_tensors(
        self,
        clip_indices: NDArray[Any],
        frame_indices: NDArray[Any],
        person_indices: NDArray[Any],
        *,
        objects: bool,
        appearance: bool = False,
    ) -> dict[str, Tensor]:
        """Return every input field by name, on `device`.

        Slot and node axes have size 0 if `objects` is false, and the embedding axis if `appearance` is false.
        """
        body_rows, exists = self._find_body_rows(clip_indices, frame_indices, person_indices)
        frame_rows = self._find_frame_rows(clip_indices, frame_indices)
        device_body_rows = self._upload_array(body_rows)
        device_frame_rows = self._upload_array(frame_rows)
        is_padding = self._upload_array(~self.is_inside_clip(clip_indices, frame_indices))
        valid = self._take_rows("valid", device_body_rows) & self._upload_array(exists[..., None])
        has_slots = objects and "seen" in self.arrays
        slot_count = 0
        if has_slots:
            slot_count = self.slot_count or _count_used_slots(self.arrays["seen"].take(frame_rows, axis=0))
        axis_sizes = self.columns.get_axis_sizes(valid.shape[1], valid.shape[2]) | {Axis.SLOT: slot_count, Axis.NODE: 0}
        omitted_groups = set() if has_slots else set(_OBJECT_GROUPS)
        if not appearance:
            omitted_groups.add(FieldGroup.APPEARANCE)
            axis_sizes[Axis.EMBEDDING] = 0
        tensors = {"valid": valid}
        for spec in list_input_fields():
            if spec.name in tensors:
                continue
            if spec.name not in self.arrays or spec.group in omitted_groups:
                shape = (len(valid), *spec.resolve_shape(axis_sizes))
                values = torch.full(shape, spec.fill_value, device=self.device)
            elif Axis.PERSON in spec.axes:
                values = self._take_rows(spec.name, device_body_rows)
                values = values * broadcast_mask(valid, values)
            elif Axis.FRAME in spec.axes:
                rows = device_frame_rows
                if spec.group is FieldGroup.APPEARANCE:
                    rows = self._take_rows(_APPEARANCE_ROW_INDEX, rows)
                values = self._take_rows(spec.name, rows)
                if spec.fills_padding:
                    values = values.masked_fill(broadcast_mask(is_padding, values), spec.fill_value)
            else:
                values = self._take_rows(spec.name, self._upload_array(clip_indices.copy()))
            if Axis.SLOT in spec.axes:
                values = values[:, :, :slot_count]
            tensors[spec.name] = values.to(getattr(torch, spec.dtype))
        return tensors

    def gather_batch(
        self,
        clip_indices: NDArray[Any],
        frame_indices: NDArray[Any],
        person_indices: NDArray[Any],
        *,
        objects: bool,
        appearance: bool = False,
    ) -> ClipBatch:
        """Gather `frame_indices` (B, T) and `person_indices` (B, T, P) of each clip."""
        tensors = self.gather_tensors(
            clip_indices, frame_indices, person_indices, objects=objects, appearance=appearance
        )
        return ClipBatch(**tensors)
