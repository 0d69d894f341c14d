"""The table of input fields. It drives cache storage, packing, batches, `CacheDataset` and ONNX export."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

from hoi_pipeline.features.embeddings.storage import REGION_NAMES

REGION_COUNT = len(REGION_NAMES)


class Axis(Enum):
    """An axis whose size depends on the clip or the cache."""

    FRAME = auto()
    PERSON = auto()
    JOINT = auto()
    COORDINATE = auto()
    SLOT = auto()
    NODE = auto()
    EMBEDDING = auto()


class FieldGroup(Enum):
    """The fields that a pack or an exported model includes or omits together."""

    BASE = auto()
    PIXELS = auto()
    SLOTS = auto()
    NODES = auto()
    APPEARANCE = auto()
    """Stored and packed with one row per appearance sample. A batch repeats the nearest sample in each frame."""


@dataclass(frozen=True, slots=True)
class FieldSpec:
    """One array of a clip.

    Attributes:
        name: the key in a pack, a batch, a `CacheDataset` item and an ONNX graph.
        axes: the shape for one clip; an integer is a fixed size.
        dtype: the NumPy type in a batch and an ONNX graph. Cache files keep the producer's type.
        stored_key: the HDF5 name in a cache file. None if the field is derived during packing.
        attribute: the attribute path in `CachedClip`. None if the array is in `CachedClip.extra_arrays`.
        fill_value: the value in a clip that lacks the field.
        fills_padding: whether frames beyond a clip's ends hold `fill_value`, instead of the first or last frame.
            A field with a person axis is always zero at invalid joints.
        is_model_input: False for a field that is only stored.
        is_onnx_input: False for a model input that an exported graph takes only if its model requires it.
    """

    name: str
    axes: tuple[Axis | int, ...]
    dtype: str
    stored_key: str | None = None
    attribute: str | None = None
    _: KW_ONLY
    group: FieldGroup = FieldGroup.BASE
    fill_value: float = 0
    fills_padding: bool = False
    is_model_input: bool = True
    is_onnx_input: bool = True

    def resolve_shape(self, axis_sizes: Mapping[Axis, int]) -> tuple[int, ...]:
        """Return the shape for one clip."""
        return tuple(axis_sizes[axis] if isinstance(axis, Axis) else axis for axis in self.axes)


_PER_JOINT = (Axis.FRAME, Axis.PERSON, Axis.JOINT)
_PER_SLOT = (Axis.FRAME, Axis.SLOT)
_PER_REGION = (Axis.FRAME, REGION_COUNT)

FIELDS = [
    FieldSpec("joints", (*_PER_JOINT, Axis.COORDINATE), "float32", "skeleton/joints", "skeleton.joints"),
    FieldSpec("valid", _PER_JOINT, "bool", "skeleton/valid", "skeleton.valid"),
    FieldSpec(
        "times",
        (Axis.FRAME,),
        "float32",
        "frames/times",
        "times",
        fill_value=-1,
        fills_padding=True,
        is_onnx_input=False,
    ),
    FieldSpec("size", (2,), "float32", fill_value=1),
    FieldSpec("pixels", (*_PER_JOINT, 2), "float32", "skeleton/pixels", "skeleton.pixels", group=FieldGroup.PIXELS),
    FieldSpec("boxes", (*_PER_SLOT, 4), "float32", "objects/boxes", "objects.boxes", group=FieldGroup.SLOTS),
    FieldSpec("scores", _PER_SLOT, "float32", "objects/scores", "objects.scores", group=FieldGroup.SLOTS),
    FieldSpec("categories", _PER_SLOT, "int64", "objects/categories", "objects.categories", group=FieldGroup.SLOTS),
    FieldSpec("tracks", _PER_SLOT, "int64", "objects/tracks", "objects.tracks", group=FieldGroup.SLOTS),
    FieldSpec("seen", _PER_SLOT, "bool", "objects/valid", "objects.valid", group=FieldGroup.SLOTS, fills_padding=True),
    FieldSpec("nodes", (Axis.FRAME, Axis.NODE, 3), "float32", group=FieldGroup.NODES, fills_padding=True),
    FieldSpec(
        "joint_scores", _PER_JOINT, "float32", "skeleton/scores", "skeleton.scores", fill_value=1, is_onnx_input=False
    ),
    FieldSpec(
        "appearance", (*_PER_REGION, Axis.EMBEDDING), "float32", "appearance/embeddings", group=FieldGroup.APPEARANCE
    ),
    FieldSpec(
        "appearance_valid", _PER_REGION, "bool", "appearance/valid", group=FieldGroup.APPEARANCE, fills_padding=True
    ),
    FieldSpec("appearance_index", (Axis.FRAME,), "int64", "appearance/index", is_model_input=False),
]


def list_input_fields() -> list[FieldSpec]:
    """Return the fields of a batch, in the order of `ClipBatch`."""
    return [field for field in FIELDS if field.is_model_input]


def map_stored_fields() -> dict[str, FieldSpec]:
    """Return the fields of a cache file by HDF5 name."""
    return {field.stored_key: field for field in FIELDS if field.stored_key}


def list_names_with_axis(axis: Axis) -> list[str]:
    """Return the names of the batch fields that have `axis`."""
    return [field.name for field in list_input_fields() if axis in field.axes]
