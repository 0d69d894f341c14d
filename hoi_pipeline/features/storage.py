"""Reads and writes the cache file, which holds all training inputs of one clip."""

import functools
import json
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.features.fields import FieldSpec, map_stored_fields
from hoi_pipeline.features.provenance import CacheProvenance
from hoi_pipeline.features.slots import ObjectSlots

_METADATA_ARRAYS = {
    "frames/video": "video_frames",
    "labels/frames": "labels",
    "labels/segments": "segments",
    "names/categories": "instances.vocabulary",
    "names/classes": "classes",
    "names/tracks": "tracks",
    "instances/frame": "instances.frame",
    "instances/box": "instances.box",
    "instances/score": "instances.score",
    "instances/category": "instances.category",
    "instances/track": "instances.track",
    "instances/source": "instances.source",
    "instances/box3d": "instances.box3d",
}
"""The attribute path in `CachedClip` for each HDF5 dataset that is not in the field table."""
_METADATA_ATTRIBUTES = {
    "clip": "clip",
    "label": "label",
    "subject": "subject",
    "view": "view",
    "units": "skeleton.units",
    "dropped_bodies": "skeleton.dropped_body_count",
}
"""The attribute path in `CachedClip` for each HDF5 attribute that needs no conversion."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedClip:
    """One clip, aligned to its T pose samples.

    Attributes:
        times: (T,) float64 seconds.
        video_frames: (T,) int32; the matching video frame, or -1.
        size: width and height of the upright image, if known.
        instances: every box that passed the threshold and the prior, as fractions of the image. Its
            `frame` is a pose sample index, and its vocabulary starts with background.
        labels: (T, H) int16 indices into `classes`, one column per label track in `tracks`; -1 is unlabelled.
        segments: (S, 4) int32; start sample, exclusive end sample, class index and label track index.
        extra_arrays: by name, the fields whose `FieldSpec` has no `attribute`. A clip with embeddings has
            `appearance` (S, R, D) float16, `appearance_valid` (S, R) bool, and `appearance_index` (T,) int32: the
            appearance sample that is nearest to each pose sample, or -1 outside the video.
    """

    clip: str
    label: str | None = None
    subject: str | None = None
    view: str | None = None
    times: NDArray[np.float64]
    video_frames: NDArray[np.int32]
    size: tuple[int, int] | None
    skeleton: Skeleton
    instances: Boxes
    objects: ObjectSlots
    labels: NDArray[np.int16]
    segments: NDArray[np.int32]
    classes: tuple[str, ...]
    tracks: tuple[str, ...]
    provenance: CacheProvenance
    extra_arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def has_video(self) -> bool:
        return bool((self.video_frames >= 0).any())

    @property
    def frames(self) -> NDArray[Any]:
        """`video_frames`, or the sample indices if there is no video."""
        return self.video_frames if self.has_video else np.arange(len(self.times))

    @property
    def embedding_size(self) -> int:
        """The length of an appearance embedding, or 0 if the clip has none."""
        embeddings = self.extra_arrays.get("appearance")
        return 0 if embeddings is None else embeddings.shape[-1]

    def get_array(self, spec: FieldSpec) -> NDArray[Any] | None:
        """Return the array of the field `spec`, or None if the clip lacks it."""
        if spec.attribute is None:
            return self.extra_arrays.get(spec.name)
        return operator.attrgetter(spec.attribute)(self)


def _get_values(clip: CachedClip, attribute_paths: Mapping[str, str]) -> dict[str, Any]:
    return {key: operator.attrgetter(attribute_path)(clip) for key, attribute_path in attribute_paths.items()}


def write_clip(path: Path, clip: CachedClip, fingerprint: str) -> None:
    layout = clip.skeleton.layout
    arrays = {
        **{key: clip.get_array(spec) for key, spec in map_stored_fields().items()},
        **_get_values(clip, _METADATA_ARRAYS),
        "names/joints": layout.names,
    }
    attributes = {
        **_get_values(clip, _METADATA_ATTRIBUTES),
        "image_size": clip.size,
        "up_axis": clip.skeleton.up,
        "layout": layout.model_dump_json(exclude={"names"}),
        "provenance": json.dumps(clip.provenance),
        "fingerprint": fingerprint,
    }
    hdf5.write_file(path, arrays, attributes)


@functools.lru_cache(maxsize=8)
def _parse_layout(joint_names: tuple[str, ...], layout_json: str) -> Layout:
    return Layout.parse({"names": joint_names, **json.loads(layout_json)})


def read_clip(path: Path) -> CachedClip:
    stored_fields = map_stored_fields()
    stored = hdf5.read_file(
        path,
        (*stored_fields, *_METADATA_ARRAYS, "names/joints"),
        (*_METADATA_ATTRIBUTES, "image_size", "layout", "provenance"),
    )
    attribute_paths = _METADATA_ARRAYS | _METADATA_ATTRIBUTES
    extra_arrays = {}
    for key, spec in stored_fields.items():
        if spec.attribute:
            attribute_paths[key] = spec.attribute
        elif stored[key] is not None:
            extra_arrays[spec.name] = stored[key]
    # The constructor arguments of each component. Those of the clip itself are under "".
    arguments = defaultdict[str, dict[str, Any]](dict)
    for key, attribute_path in attribute_paths.items():
        component, _, name = attribute_path.rpartition(".")
        arguments[component][name] = stored[key]
    return CachedClip(
        **arguments[""],
        size=stored["image_size"] and tuple(stored["image_size"]),
        skeleton=Skeleton(**arguments["skeleton"], layout=_parse_layout(stored["names/joints"], stored["layout"])),
        instances=Boxes(**arguments["instances"]),
        objects=ObjectSlots(**arguments["objects"]),
        provenance=json.loads(stored["provenance"]),
        extra_arrays=extra_arrays,
    )
