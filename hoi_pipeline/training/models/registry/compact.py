"""The specs of the compact recognizer and the compact segmenter."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from hoi_pipeline.configs.models import CompactRecognizerSettings, CompactSegmenterSettings
from hoi_pipeline.configs.training import RecognitionSettings, SegmentationSettings
from hoi_pipeline.training.models.registry.common import MAX_CROP_FRACTION, build_topology, count_categories, has_bones
from hoi_pipeline.training.models.registry.spec import ModelSpec, choose_ensemble_size

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

# With fewer joints an SGN has no graph to learn, and its cost is quadratic in the joint count.
_MIN_SGN_JOINTS = 8
_MAX_SGN_JOINTS = 100
_MEMBERS_PER_SGN = 5
_SHARED_KEYS = {"members", "width", "dropout", "rotation", "mirror", "smoothing"}


def _build_recognizer(settings: RecognitionSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.compact.recognizer import CompactRecognizer

    return CompactRecognizer(
        build_topology(shape),
        people=shape.people,
        classes=len(shape.classes),
        categories=count_categories(settings, shape),
        uses_joint_scores=shape.uses_joint_scores,
        **settings.model_dump(include={"frames", "graphs", *_SHARED_KEYS}),
    )


def _build_segmenter(settings: SegmentationSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.compact.segmenter import CompactSegmenter

    return CompactSegmenter(
        build_topology(shape),
        tracks=len(shape.columns.tracks),
        people=shape.people,
        classes=len(shape.classes),
        categories=count_categories(settings, shape),
        uses_joint_scores=shape.uses_joint_scores,
        **settings.model_dump(include={"skeleton", "stride", "glances", *_SHARED_KEYS}),
    )


def _build_sampler(settings: RecognitionSettings) -> FrameSampler:
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

    assert settings.frames
    return FrameSampler(settings.frames, crop=MAX_CROP_FRACTION)


def _resolve_sgn_count(settings: RecognitionSettings, shape: ModelShape, train_count: int) -> RecognitionSettings:
    joint_count = shape.people * len(shape.columns.layout.names)
    if not has_bones(shape) or not _MIN_SGN_JOINTS <= joint_count <= _MAX_SGN_JOINTS:
        return settings.with_auto_values(graphs=0)
    ensemble_size = choose_ensemble_size(settings, train_count)
    return settings.with_auto_values(graphs=math.ceil(ensemble_size / _MEMBERS_PER_SGN))


RECOGNIZER_SPEC = ModelSpec(
    settings_class=CompactRecognizerSettings,
    build_model=_build_recognizer,
    resolve_settings=_resolve_sgn_count,
    is_scale_invariant=True,
    supports_joint_scores=True,
    build_sampler=_build_sampler,
)
SEGMENTER_SPEC = ModelSpec(
    settings_class=CompactSegmenterSettings,
    build_model=_build_segmenter,
    is_scale_invariant=True,
    supports_joint_scores=True,
    uses_viterbi=True,
    uses_time_warping=True,
)
