"""The spec of the multi-stream recognizer, which the `st-gcn++` recipe trains."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

from hoi_pipeline.configs.models import MultiStreamSettings
from hoi_pipeline.configs.training import LARGE_DATASET_CLIPS, RecognitionSettings
from hoi_pipeline.training.models.registry.common import (
    MAX_CROP_FRACTION,
    build_backbone,
    build_topology,
    count_categories,
    has_bones,
)
from hoi_pipeline.training.models.registry.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

_EPOCH_COUNT = 80
"""pyskl's 16 epochs over a training set that is repeated 5 times."""


def _build_model(settings: RecognitionSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.compact.multi_stream import MultiStreamRecognizer
    from hoi_pipeline.training.models.layers.normalization import ImageNormalization, TorsoNormalization

    is_3d = shape.columns.dims == 3
    return MultiStreamRecognizer(
        {name: build_backbone(settings, shape, channels=3) for name in settings.streams},
        TorsoNormalization(shape.columns.layout.names) if is_3d else ImageNormalization(),
        build_topology(shape),
        classes=len(shape.classes),
        categories=count_categories(settings, shape),
        **settings.model_dump(include={"frames", "width", "dropout", "rotation", "smoothing"}),
    )


def _build_sampler(settings: RecognitionSettings) -> FrameSampler:
    from hoi_pipeline.training.models.compact.multi_stream import OBJECT_FRAMES
    from hoi_pipeline.training.models.layers.sampling import FrameSampler, LoopingSampler

    assert settings.frames
    return LoopingSampler(settings.frames, FrameSampler(OBJECT_FRAMES, crop=MAX_CROP_FRACTION))


def _resolve_settings(settings: RecognitionSettings, shape: ModelShape, train_count: int) -> RecognitionSettings:
    if not has_bones(shape) and set(settings.streams) == {"joint", "bone"}:
        logging.getLogger("hoi_pipeline").warning("The layout has no `parents`, so only the joint stream is trained.")
        settings = settings.with_values(streams=["joint"])
    settings = settings.with_values(members=len(set(settings.streams)))
    return settings.with_auto_values(epochs=math.ceil(settings.effort * _EPOCH_COUNT), width=64)


def _count_partitions(settings: RecognitionSettings, train_count: int) -> int:
    """With at most two members, each holds out fewer clips: 1,000 are enough to fit three vote weights."""
    if train_count < LARGE_DATASET_CLIPS:
        return 10
    return max(20, train_count // 1000)


SPEC = ModelSpec(
    settings_class=MultiStreamSettings,
    build_model=_build_model,
    recipe="st-gcn++",
    resolve_settings=_resolve_settings,
    build_sampler=_build_sampler,
    count_partitions=_count_partitions,
)
