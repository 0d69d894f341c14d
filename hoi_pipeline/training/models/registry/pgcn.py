"""The spec of PGCN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hoi_pipeline.configs.layout import Layout, normalize_joint_name
from hoi_pipeline.configs.models import PgcnSettings
from hoi_pipeline.configs.training import SegmentationSettings
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.training.models.registry.spec import SKELETON_FIELDS, ModelSpec

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape


def _check_attention(settings: SegmentationSettings) -> None:
    if "spatial" in settings.attention and settings.encoder != "agcn":
        raise InputError(f"encoder={settings.encoder} does not support spatial attention. Add attention=none.")


def _find_joint_indices(joint_names: tuple[str, ...], layout: Layout) -> list[int]:
    """Return the indices of `joint_names` in `layout`, or of every joint if there are none."""
    layout_keys = [normalize_joint_name(name) for name in layout.names]
    indices = []
    for name in joint_names:
        key = normalize_joint_name(name)
        if key not in layout_keys:
            raise build_unknown_name_error("joint", name, layout.names)
        indices.append(layout_keys.index(key))
    return indices or list(range(len(layout_keys)))


def _build_model(settings: SegmentationSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.layers.graph import build_edge_sets, list_bone_edges
    from hoi_pipeline.training.models.pgcn.network import PGCN, SceneGraphInput

    columns = shape.columns
    layout = columns.layout
    joint_indices = _find_joint_indices(settings.joints, layout)
    body_node_count = shape.people * len(joint_indices)
    node_count = body_node_count + columns.copies * (len(columns.categories) - 1)
    edges = []
    for first_node in range(0, body_node_count, len(joint_indices)):
        node_by_joint = {joint: first_node + index for index, joint in enumerate(joint_indices)}
        for source_joint, target_joint in list_bone_edges(layout.parents):
            if source_joint in node_by_joint and target_joint in node_by_joint:
                edges.append((node_by_joint[source_joint], node_by_joint[target_joint]))
        if settings.object_edges:
            hand_nodes = [node_by_joint[hand] for hand in layout.hands if hand in node_by_joint]
            object_nodes = range(body_node_count, node_count)
            edges += [(object_node, hand_node) for hand_node in hand_nodes for object_node in object_nodes]
    is_2d = settings.objects or columns.dims == 2
    return PGCN(
        SceneGraphInput(
            joint_indices, include_objects=settings.objects, confidence=settings.confidence, drift=settings.drift
        ),
        build_edge_sets(node_count, edges),
        channels=2 if is_2d and not settings.confidence else 3,
        tracks=len(columns.tracks),
        classes=len(shape.classes),
        pyramid=settings.decoder == "tpp",
        code=settings.form == "code",
        **settings.model_dump(include={"width", "encoder", "attention", "mixup", "smoothing"}),
    )


SPEC = ModelSpec(
    supports_appearance=False,
    settings_class=PgcnSettings,
    build_model=_build_model,
    required_fields=(*SKELETON_FIELDS, "nodes"),
    recipe="paper",
    check_settings=_check_attention,
)
