"""Constructor arguments that several models derive from the settings and the shape of the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hoi_pipeline.configs.training import RecognitionSettings, TrainSettings
from hoi_pipeline.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape
    from hoi_pipeline.training.models.compact.body import SkeletonTopology

MAX_CROP_FRACTION = 0.3


def build_topology(shape: ModelShape) -> SkeletonTopology:
    from hoi_pipeline.training.models.compact.body import SkeletonTopology

    columns = shape.columns
    layout = columns.layout
    return SkeletonTopology(layout.parents, columns.dims, columns.up, layout.pairs, layout.hands, layout.head)


def has_bones(shape: ModelShape) -> bool:
    return max(shape.columns.layout.parents) >= 0


def count_categories(settings: TrainSettings, shape: ModelShape) -> int:
    return len(shape.columns.categories) if settings.objects else 0


def build_backbone(settings: RecognitionSettings, shape: ModelShape, channels: int, context: int = 0) -> nn.Module:
    """Build the skeleton network that `settings.backbone` names."""
    from hoi_pipeline.training.models.layers.graph import build_edge_sets, list_bone_edges
    from hoi_pipeline.training.models.layers.graph_encoder import GRAPH_LAYERS, GraphClassifier
    from hoi_pipeline.training.models.layers.sgn import SGN

    assert settings.frames
    assert settings.width
    layout = shape.columns.layout
    edges = list_bone_edges(layout.parents)
    if "bone" in settings.streams and not edges:
        raise InputError("streams=bone needs a layout with bones. Give `parents` in layout.yaml.")
    joint_count = len(layout.names)
    sizes: dict[str, Any] = {
        "channels": channels,
        "classes": len(shape.classes),
        "width": settings.width,
        "context": context,
    }
    if settings.backbone == "sgn":
        return SGN(joints=joint_count, frames=settings.frames, dropout=settings.dropout, **sizes)
    return GraphClassifier(GRAPH_LAYERS[settings.backbone], build_edge_sets(joint_count, edges), **sizes)
