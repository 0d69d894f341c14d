"""Combines one clip's skeleton, boxes, embeddings and labels into a `CachedClip`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import NUMBERED_LAYOUT, Layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.limits import check_frame_gaps
from hoi_pipeline.data.structures.boxes import Boxes, expand_ranges
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.tracking import box_association
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.alignment import Alignment, align_skeleton, find_nearest_indices
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.features.labels import rasterize_segments
from hoi_pipeline.features.priors import BACKGROUND
from hoi_pipeline.features.provenance import CacheProvenance
from hoi_pipeline.features.slots import fill_slots
from hoi_pipeline.features.storage import CachedClip

NO_POSES_LAYOUT = Layout(name="none", names=("none",))
"""The layout of a dataset that has no poses."""
_MAX_IMAGE_SIDE = 1 << 30


@dataclass(frozen=True, slots=True, kw_only=True)
class CacheSpec:
    """The parameters that all clips of a cache share.

    Attributes:
        categories: the object categories that the prior keeps, background first.
        threshold: the score that a box must exceed.
        slots: the number of object slots per frame.
        classes, tracks: the segment classes and label tracks.
        layout: the common layout, if pose files list only the joints that they contain.
    """

    categories: tuple[str, ...] = (BACKGROUND,)
    threshold: float = 0.1
    slots: int = 10
    classes: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()
    layout: Layout | None = None
    provenance: CacheProvenance = field(default_factory=CacheProvenance)

    def get_fingerprint_terms(self) -> dict[str, Any]:
        """Return the values that enter the cache fingerprint. Changing a key makes every stored cache stale."""
        return {
            "categories": self.categories,
            "threshold": self.threshold,
            "slots": self.slots,
            "classes": self.classes,
            "tracks": self.tracks,
            "layout": self.layout.names if self.layout else None,
            "provenance": None,
        }


def build_empty_skeleton(layout: Layout = NO_POSES_LAYOUT, dimension_count: int = 2) -> Skeleton:
    """Return a skeleton of one person and no samples, which `build_clip` pads to the length of the clip."""
    joints = np.zeros((0, 1, len(layout.names), dimension_count), np.float32)
    return Skeleton.measured(joints, layout, units="px" if dimension_count == 2 else "unknown")


def build_clip(
    clip: Clip,
    skeleton: Skeleton,
    boxes: Boxes,
    timeline: Timeline | None,
    spec: CacheSpec,
    embeddings: ClipEmbeddings | None = None,
) -> CachedClip:
    """Align `boxes`, `embeddings` and the clip's segments to the samples of `skeleton`."""
    if not len(skeleton):
        skeleton = skeleton.pad_frames(len(timeline.times) if timeline else clip.frames or 1)
    if spec.layout and skeleton.layout.name != NUMBERED_LAYOUT:
        skeleton = skeleton.to_layout(spec.layout)
    if skeleton.open_ended and skeleton.times is None and not (timeline or clip.frames or clip.pose_fps):
        # The frame count is unknown, and boxes can continue after the last frame that has a person.
        listed_frames = np.concatenate([np.arange(len(skeleton)), boxes.frame])
        check_frame_gaps(_get_box_source(clip), listed_frames, None)
        clip = replace(clip, frames=int(listed_frames.max()) + 1)
    alignment = align_skeleton(clip, skeleton, timeline)
    image_size = timeline.size if timeline else clip.size or _infer_image_size(skeleton, boxes)
    instances = _build_instances(clip, boxes, alignment, image_size, spec)
    sample_count = len(alignment.times)
    labels, segments = rasterize_segments(clip, alignment, spec.classes, spec.tracks)
    return CachedClip(
        clip=clip.id,
        label=clip.label,
        subject=clip.subject,
        view=clip.view,
        times=alignment.times,
        video_frames=alignment.frames if timeline else np.full(sample_count, -1, np.int32),
        size=image_size,
        skeleton=alignment.skeleton,
        instances=instances,
        objects=fill_slots(instances, sample_count, spec.slots),
        labels=labels,
        segments=segments,
        classes=spec.classes,
        tracks=spec.tracks,
        provenance=spec.provenance,
        extra_arrays={} if embeddings is None else _align_embeddings(embeddings, alignment),
    )


def _align_embeddings(embeddings: ClipEmbeddings, alignment: Alignment) -> dict[str, NDArray[Any]]:
    """Return the appearance fields: the samples as stored, and the index of the nearest one for each pose sample."""
    if alignment.has_frame_indices:
        sample_indices = find_nearest_indices(embeddings.frames, alignment.frames)
    else:
        sample_indices = find_nearest_indices(embeddings.times, alignment.times)
    return {
        "appearance": embeddings.embeddings,
        "appearance_valid": embeddings.valid,
        "appearance_index": np.where(alignment.frames >= 0, sample_indices, -1).astype(np.int32),
    }


def _get_box_source(clip: Clip) -> Path | str:
    return clip.objects[0] if clip.objects else clip.id


def _infer_image_size(skeleton: Skeleton, boxes: Boxes) -> tuple[int, int] | None:
    """Return the smallest image size that contains every joint and box."""
    pixels = skeleton.pixels if skeleton.valid.any() else None
    points = [array.reshape(-1, 2) for array in (pixels, boxes.box) if array is not None and array.size]
    if not points:
        return None
    max_coordinates = np.nanmax(np.concatenate(points), axis=0)
    width, height = np.ceil(max_coordinates.clip(1, _MAX_IMAGE_SIDE))
    return int(width), int(height)


def _assign_missing_track_ids(boxes: Boxes, frame_times: NDArray[np.float64]) -> Boxes:
    is_untracked = boxes.track < 0
    if not is_untracked.any():
        return boxes
    object_track_ids = boxes.track.copy()
    tracked_boxes = box_association.assign_track_ids(boxes[is_untracked], frame_times)
    object_track_ids[is_untracked] = tracked_boxes.track + object_track_ids.max() + 1
    return replace(boxes, track=object_track_ids)


def _filter_boxes(boxes: Boxes, spec: CacheSpec) -> Boxes:
    """Keep the boxes that pass the prior and the threshold, with `spec.categories` as their vocabulary."""
    index_by_name = {name: index for index, name in enumerate(spec.categories)}
    category_lookup = np.array([index_by_name.get(name, 0) for name in boxes.vocabulary], np.int16)
    boxes = replace(boxes, category=category_lookup[boxes.category], vocabulary=spec.categories)
    return boxes[(boxes.category > 0) & (boxes.score > np.float32(spec.threshold))]


def _build_instances(
    clip: Clip, boxes: Boxes, alignment: Alignment, image_size: tuple[int, int] | None, spec: CacheSpec
) -> Boxes:
    """Return the normalized boxes of each pose sample. `clip.label` is not read, so that it cannot leak."""
    if len(boxes) and boxes.frame.max() >= alignment.frame_count:
        raise InputError(
            f"{_get_box_source(clip)} has a box in frame {boxes.frame.max()}, but the clip "
            f"has {alignment.frame_count} frames. Count frames from 0, in the video that the poses came from."
        )
    boxes = _assign_missing_track_ids(boxes, alignment.frame_times)
    boxes = _filter_boxes(boxes, spec)
    boxes = boxes[np.argsort(boxes.frame, kind="stable")]
    start_rows = np.searchsorted(boxes.frame, alignment.frames)
    box_counts = np.searchsorted(boxes.frame, alignment.frames, side="right") - start_rows
    boxes = boxes[expand_ranges(start_rows, box_counts)]
    width, height = image_size or (1, 1)
    normalized_corners = boxes.box / np.array([width, height, width, height], np.float32)
    sample_indices = np.repeat(np.arange(len(box_counts), dtype=np.int32), box_counts)
    return replace(boxes, frame=sample_indices, box=normalized_corners.clip(0, 1))
