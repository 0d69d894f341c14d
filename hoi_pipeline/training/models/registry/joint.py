"""The spec of the recognition paper's joint model."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from hoi_pipeline.configs.models import JointSettings
from hoi_pipeline.configs.training import RecognitionSettings
from hoi_pipeline.training.models.registry.common import build_backbone, count_categories
from hoi_pipeline.training.models.registry.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape
    from hoi_pipeline.training.models.layers.sampling import FrameSampler


def _build_model(settings: RecognitionSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.joint.recognizer import JointModel, JointRecognizer

    assert settings.width
    layout = shape.columns.layout
    streams: dict[str, JointModel] = {
        name: JointModel(
            functools.partial(build_backbone, settings, shape, shape.columns.dims),
            joints=len(layout.names),
            channels=shape.columns.dims,
            classes=len(shape.classes),
            categories=count_categories(settings, shape),
            width=4 * settings.width,
            action_cue=settings.action_cue,
        )
        for name in settings.streams
    }
    training_options = settings.model_dump(include={"rotation", "smoothing", "lambda1", "lambda2"})
    return JointRecognizer(streams, parents=layout.parents, **training_options)


def _build_sampler(settings: RecognitionSettings) -> FrameSampler:
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

    assert settings.frames
    return FrameSampler(settings.frames, split_people=True, crop=0)


def _resolve_width(settings: RecognitionSettings, shape: ModelShape, train_count: int) -> RecognitionSettings:
    return settings.with_auto_values(width=64)


SPEC = ModelSpec(
    settings_class=JointSettings,
    build_model=_build_model,
    recipe="paper",
    resolve_settings=_resolve_width,
    build_sampler=_build_sampler,
    has_object_attention=True,
    supports_appearance=False,
)
