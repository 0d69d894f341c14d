"""What the axes of packed data mean, and the shape of the data that a model is built for."""

from pydantic import ConfigDict, Field

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.features.fields import Axis, FieldGroup, FieldSpec, list_input_fields


class PackSchema(Settings):
    """The meaning of a pack's axes. A model accepts only its own schema. The aliases are the stored keys."""

    model_config = ConfigDict(serialize_by_alias=True)

    layout: Layout = Field(alias="layout")
    dims: int = Field(alias="dims")
    up: str = Field(alias="up")
    slots: int = Field(alias="slots")
    categories: tuple[str, ...] = Field(alias="categories")
    tracks: tuple[str, ...] = Field(alias="tracks")
    segment_classes: tuple[str, ...] = Field(alias="segment_classes")
    pixels: bool = Field(alias="pixels")
    """Whether the joints' image coordinates are packed. Only models with objects need them."""
    copies: int = Field(default=0, alias="copies")
    """The number of graph nodes per category."""
    embedding_size: int = Field(default=0, alias="embedding_size", exclude_if=lambda size: size == 0)
    """The length of an appearance embedding; 0 if the pack has none."""
    filter_objects: bool = Field(default=False, alias="filter_objects", exclude_if=lambda value: not value)
    """Whether the boxes pass through `filter_clip_objects`."""

    def list_fields(self) -> list[FieldSpec]:
        """Return the input fields that a pack of this schema contains."""
        has_objects = len(self.categories) > 1
        is_included = {
            FieldGroup.BASE: True,
            FieldGroup.PIXELS: self.pixels,
            FieldGroup.SLOTS: has_objects,
            FieldGroup.NODES: has_objects and self.copies > 0,
            FieldGroup.APPEARANCE: self.embedding_size > 0,
        }
        return [spec for spec in list_input_fields() if is_included[spec.group]]

    def get_axis_sizes(self, frame_count: int, person_count: int) -> dict[Axis, int]:
        return {
            Axis.FRAME: frame_count,
            Axis.PERSON: person_count,
            Axis.JOINT: len(self.layout.names),
            Axis.COORDINATE: self.dims,
            Axis.SLOT: self.slots,
            Axis.NODE: self.copies * (len(self.categories) - 1),
            Axis.EMBEDDING: self.embedding_size,
        }


class ModelShape(Settings):
    """The properties of the data that, with the settings, determine a model's architecture."""

    columns: PackSchema
    classes: tuple[str, ...]
    people: int
    fps: float
    track_classes: tuple[tuple[int, ...], ...] = ()
    """The class indices that each label track may predict. Empty allows every class on every label track."""
    gates_active_object: bool = False
    """Whether a detected box must be hand-held to be the active object. False in runs stored by 0.2.0."""
    uses_joint_scores: bool = False
    """Whether the confidence of each joint is an input. False in runs stored by 0.2.0."""
