"""Compares the coordinates of new recordings with those of a run's training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.storage import CachedClip, read_clip

type Units = Literal["pixels", "fractions", "3d"]

_MAX_SAMPLED_CLIPS = 100
_MIN_BATCH_SIZE = 5
"""From this many clips on, their median is compared with the training data's deciles instead of its range."""
_SCALE_TOLERANCE = 1.15


class TrainingGeometry(Settings):
    """Statistics of a sample of the cache, stored in run.json as `geometry`. Lengths are fractions of the image.

    Attributes:
        units: of the joints.
        has_pixels: whether the joints have image coordinates.
        sizes_stated: whether image sizes came from videos or a table, and not from the max_coordinates coordinate.
        max_joint_extent: the max_coordinates x and y of `ClipGeometry.joint_extent`.
        extent_quantiles: minimum, first decile, last decile and maximum of `ClipGeometry.mean_extent`.
        body_radius: the median over clips.
        outside_box_fraction: the maximum over clips.
    """

    units: Units = "pixels"
    has_pixels: bool = True
    sizes_stated: bool = False
    max_joint_extent: tuple[float, float] = (1, 1)
    extent_quantiles: tuple[float, float, float, float] | None = None
    body_radius: float = 0
    outside_box_fraction: float = 0


@dataclass(frozen=True, slots=True)
class ClipGeometry:
    """One clip's coordinates as fractions of its image.

    Attributes:
        joint_extent: the 95th percentile of the joints' x and y.
        outside_joint_fraction, outside_box_fraction: those beyond the right or bottom edge.
        reaches_border: whether the max_coordinates x and y equal the image size, as they do where no size is stated.
    """

    joint_extent: tuple[float, float]
    body_radius: float
    outside_joint_fraction: float
    outside_box_fraction: float
    reaches_border: bool

    @property
    def mean_extent(self) -> float:
        return float(np.sqrt(np.prod(self.joint_extent)))


def get_units(clip: CachedClip) -> Units:
    if clip.skeleton.joints.shape[-1] == 3:
        return "3d"
    return "pixels" if clip.skeleton.units == "px" else "fractions"


def sample_evenly[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: 1 + len(items) // _MAX_SAMPLED_CLIPS]


def measure_clip(clip: CachedClip) -> ClipGeometry | None:
    """Return None if no joint of the main actor has image coordinates."""
    if clip.skeleton.pixels is None or clip.size is None or not clip.skeleton.valid.any():
        return None
    pixels = clip.skeleton.pixels[:, 0]
    valid = clip.skeleton.valid[:, 0] & pixels.any(-1)
    if not valid.any():
        return None
    size = np.array(clip.size)
    points = pixels[valid] / size
    centers = (pixels * valid[..., None]).sum(1) / valid.sum(1).clip(min=1)[:, None]
    offsets = (pixels - centers[:, None])[valid]
    boxes = clip.instances.box
    max_coordinates = np.maximum(points.max(0), boxes[:, 2:].max(0, initial=0))
    x_extent, y_extent = np.quantile(points, 0.95, axis=0).clip(min=0).tolist()
    return ClipGeometry(
        joint_extent=(x_extent, y_extent),
        body_radius=float(np.sqrt(np.square(offsets).sum(1).mean()) / size[1]),
        outside_joint_fraction=float((points > _SCALE_TOLERANCE).any(1).mean()),
        outside_box_fraction=float((boxes[:, :2] >= 1).any(1).mean()) if len(boxes) else 0,
        reaches_border=bool((np.abs(max_coordinates - 1) * size <= 1).all()),
    )


def summarize_geometry(cache_paths: Sequence[Path]) -> TrainingGeometry:
    """Measure an evenly spaced sample of the cache files in `cache_paths`."""
    units: list[Units] = []
    geometries = []
    sizes = set()
    has_video = False
    for path in sample_evenly(cache_paths):
        clip = read_clip(path)
        if clip.skeleton.valid.any():
            units.append(get_units(clip))
        if geometry := measure_clip(clip):
            geometries.append(geometry)
            sizes.add(clip.size)
            has_video |= clip.has_video
    common_units: Units = max(units, key=units.count) if units else "pixels"
    if not geometries:
        return TrainingGeometry(units=common_units, has_pixels=False)
    sizes_repeat = 2 * len(sizes) <= len(geometries)
    sizes_inferred = np.mean([geometry.reaches_border for geometry in geometries]) > 0.5
    quantiles = np.quantile([geometry.mean_extent for geometry in geometries], [0, 0.1, 0.9, 1]).tolist()
    return TrainingGeometry(
        units=common_units,
        sizes_stated=has_video or (sizes_repeat and not sizes_inferred),
        max_joint_extent=np.max([geometry.joint_extent for geometry in geometries], axis=0).tolist(),
        extent_quantiles=(quantiles[0], quantiles[1], quantiles[2], quantiles[3]),
        body_radius=float(np.median([geometry.body_radius for geometry in geometries])),
        outside_box_fraction=max(geometry.outside_box_fraction for geometry in geometries),
    )


def find_overflow(clip: CachedClip, training: TrainingGeometry, *, is_size_assumed: bool) -> str | None:
    """Describe the coordinates that contradict `clip.size`. A size that was only assumed needs less evidence."""
    geometry = measure_clip(clip)
    if geometry is None or clip.size is None:
        return None
    limits = _SCALE_TOLERANCE * np.maximum(training.max_joint_extent, 1)
    exceeds_training = (np.array(geometry.joint_extent) > limits).any()
    if exceeds_training and (is_size_assumed or geometry.outside_joint_fraction > 0.5):
        x, y = np.multiply(geometry.joint_extent, clip.size)
        return f"the joints of {clip.clip} reach x={x:.0f}, y={y:.0f}"
    box_tolerance = 0.05 if is_size_assumed else 0.25
    if geometry.outside_box_fraction > training.outside_box_fraction + box_tolerance:
        return f"{geometry.outside_box_fraction:.0%} of the boxes of {clip.clip} lie outside the image"
    return None


def find_scale_mismatch(geometries: Sequence[ClipGeometry], training: TrainingGeometry) -> str | None:
    """Describe a change of scale. Another image size scales positions and bodies alike, so both must differ."""
    if not geometries or training.extent_quantiles is None or not training.body_radius:
        return None
    minimum, first_decile, last_decile, maximum = training.extent_quantiles
    uses_deciles = len(geometries) >= _MIN_BATCH_SIZE
    lower_bound = first_decile if uses_deciles else minimum
    upper_bound = last_decile if uses_deciles else maximum
    extent = np.median([geometry.mean_extent for geometry in geometries])
    radius_ratio = np.median([geometry.body_radius for geometry in geometries]) / training.body_radius
    is_smaller = extent < lower_bound / _SCALE_TOLERANCE and radius_ratio < 1 / _SCALE_TOLERANCE
    is_larger = extent > upper_bound * _SCALE_TOLERANCE and radius_ratio > _SCALE_TOLERANCE
    if is_smaller or is_larger:
        return f"the people are {radius_ratio:.2f} times their size in the training data, and shifted accordingly"
    return None


def convert_units(clip: CachedClip, training: TrainingGeometry) -> CachedClip:
    """Return `clip` with 2D joints in the units of the training data. A conversion needs the true `clip.size`."""
    skeleton = clip.skeleton
    units = get_units(clip)
    if units == "3d":
        return clip
    if units != training.units:
        pixels = skeleton.pixels
        if pixels is None or clip.size is None:
            raise InputError(
                f"The model was trained on joints in {training.units}, but those of {clip.clip} are neither pixels "
                "nor fractions of the image. Convert them to either."
            )
        if training.units == "pixels":
            skeleton = replace(skeleton, joints=pixels, units="px")
        else:
            skeleton = replace(skeleton, joints=pixels / np.array(clip.size, np.float32), units="unknown")
    if not training.has_pixels and skeleton.pixels is not None:
        return replace(clip, skeleton=replace(skeleton, pixels=None), size=None)
    return replace(clip, skeleton=skeleton)
