"""Model shapes, tasks and batches for tests of the networks."""

import torch

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.training.data.schema import ModelShape, PackSchema
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.recipes import load_recipe
from hoi_pipeline.training.tasks.recognition import Recognition


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def build_model_shape(layout="kinect-v2", dims=3, category_count=3, class_count=4, copies=0, label_track_count=1):
    class_names = tuple(map(str, range(class_count)))
    schema = PackSchema(
        layout=load_packaged_layout(layout),
        dims=dims,
        up="y",
        slots=3,
        categories=tuple(map(str, range(category_count + 1))),
        tracks=class_names[:label_track_count],
        segment_classes=class_names,
        pixels=True,
        copies=copies,
    )
    return ModelShape(columns=schema, classes=class_names, people=1, fps=30)


def build_recognition_task(recipe, model_shape=None, **overrides):
    torch.manual_seed(0)
    return Recognition(load_recipe("recognition", recipe, "", "", overrides), model_shape or build_model_shape())


def build_clip_batch(joints, boxes=None):
    """Return clips in a 100 x 100 image from `joints` (B, T, P, V, C) and `boxes` (B, T, N, 4), all of them valid."""
    batch_size, frame_count = joints.shape[:2]
    if boxes is None:
        boxes = torch.zeros(batch_size, frame_count, 0, 4)
    ones = torch.ones(boxes.shape[:-1])
    return ClipBatch(
        joints=joints,
        valid=torch.ones(joints.shape[:-1], dtype=torch.bool),
        times=torch.arange(frame_count).repeat(batch_size, 1) / 30,
        size=torch.full((batch_size, 2), 100.0),
        pixels=joints[..., :2],
        boxes=boxes,
        scores=ones,
        categories=ones.long(),
        tracks=ones.long().cumsum(2),
        seen=ones.bool(),
        nodes=torch.zeros(batch_size, frame_count, 0, 3),
        joint_scores=torch.ones(joints.shape[:-1]),
        appearance=torch.zeros(batch_size, frame_count, 4, 0),
        appearance_valid=torch.zeros(batch_size, frame_count, 4, dtype=torch.bool),
    )
