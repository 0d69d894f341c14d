"""Detects joints that lie outside the image, which indicates a wrong unit or image size."""

from collections.abc import Mapping
from typing import NamedTuple

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.features.storage import CachedClip

_MAX_DATASET_OUTSIDE_FRACTION = 0.9
_REMEDY = (
    "The joints' unit or the image size is wrong. Use poses made from these videos at this resolution, correct "
    "`width` and `height` in clips.csv, or rescale the joints; `check --preview DIR` draws them."
)


class JointCounts(NamedTuple):
    """The measured joints that have an image position, and those of them outside the image."""

    total: int = 0
    outside: int = 0


def count_joints(clip: Clip, cached_clip: CachedClip) -> JointCounts:
    """Return zeros if the image size is only inferred from the coordinates, or the joints have no image positions."""
    pixels = cached_clip.skeleton.pixels
    if pixels is None or not cached_clip.size or not (clip.size or cached_clip.has_video):
        return JointCounts()
    x = pixels[..., 0]
    y = pixels[..., 1]
    has_position = cached_clip.skeleton.valid & ((x != 0) | (y != 0))
    is_outside = (x < 0) | (y < 0) | (x > cached_clip.size[0]) | (y > cached_clip.size[1])
    return JointCounts(int(has_position.sum()), int((has_position & is_outside).sum()))


def describe_clip_error(clip: Clip, counts: JointCounts) -> str | None:
    """Return an error message if every joint of `clip` is outside the image."""
    if not counts.total or counts.outside < counts.total:
        return None
    return f"{clip.poses[0] if clip.poses else clip.id} has every joint outside the image. {_REMEDY}"


def find_dataset_errors(counts: Mapping[str, JointCounts]) -> dict[str, str]:
    """If nearly all joints are outside the image, return an error message for each mostly outside clip."""
    total_count = sum(clip_counts.total for clip_counts in counts.values())
    outside_count = sum(clip_counts.outside for clip_counts in counts.values())
    if not total_count or outside_count < _MAX_DATASET_OUTSIDE_FRACTION * total_count:
        return {}
    message = f"{outside_count / total_count:.0%} of the dataset's joints are outside the image. {_REMEDY}"
    return {clip_id: message for clip_id, clip_counts in counts.items() if 2 * clip_counts.outside > clip_counts.total}
