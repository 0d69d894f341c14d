"""The description of a model that the registry stores, and its defaults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from hoi_pipeline.configs.training import LARGE_DATASET_CLIPS, RecognitionSettings, TrainSettings

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

SKELETON_FIELDS = ("joints", "valid")


def choose_ensemble_size(settings: RecognitionSettings, train_count: int) -> int:
    return settings.members or (5 if train_count < LARGE_DATASET_CLIPS else 2)


def _accept_settings(settings: TrainSettings) -> None:
    """Accept every combination of valid settings."""


def _keep_settings(settings: TrainSettings, shape: ModelShape, train_count: int) -> TrainSettings:
    return settings


def _build_plain_sampler(settings: RecognitionSettings) -> FrameSampler:
    from hoi_pipeline.training.models.layers.sampling import FrameSampler

    assert settings.frames
    return FrameSampler(settings.frames, crop=0)


def _count_default_partitions(settings: RecognitionSettings, train_count: int) -> int:
    min_count = 5 if train_count < LARGE_DATASET_CLIPS else 20
    return max(choose_ensemble_size(settings, train_count), min_count)


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSpec:
    """What the tasks need to know of a model. Its functions import torch only when they are called."""

    settings_class: type[BaseModel]
    """The keys that the model reads, besides those of its task."""
    build_model: Callable[[Any, ModelShape], nn.Module]
    """Maps settings and shape to a module whose `forward` returns probabilities, and that has a `loss` method."""
    required_fields: tuple[str, ...] = SKELETON_FIELDS
    """The `ClipBatch` fields that the model requires. `nodes` is packed only for a model that lists it."""
    recipe: str = "default"
    """The packaged recipe that selects the model."""
    check_settings: Callable[[Any], None] = _accept_settings
    """Raises `InputError` for a combination of settings that the model does not support."""
    resolve_settings: Callable[[Any, ModelShape, int], Any] = _keep_settings
    """Maps settings, shape and training sample count to settings. The task then resolves the remaining `auto`s."""
    is_scale_invariant: bool = False
    """Whether the skeleton is normalized by the size of the body rather than of the image."""
    supports_joint_scores: bool = False
    """Whether the model reads `ClipBatch.joint_scores` if `ModelShape.uses_joint_scores` is true."""
    supports_appearance: bool = True
    """False for the papers' models, which accept neither `appearance=true` nor `skeleton=false`."""
    reads_appearance: bool = False
    """Whether the network itself receives `ClipBatch.appearance`. Probes then classify only samples that it cannot."""
    supports_cuda_graphs: bool = True
    """False if `loss` may read tensor values or draw random numbers on the host, which a replay would skip."""

    build_sampler: Callable[[RecognitionSettings], FrameSampler] = _build_plain_sampler
    """Recognition: builds the sampler of frames and people."""
    count_partitions: Callable[[RecognitionSettings, int], int] = _count_default_partitions
    """Recognition: maps settings and training sample count to the number of partitions that members hold out."""
    has_object_attention: bool = False
    """Recognition: whether the network's `locate` method finds the active object, instead of the fixed rule."""

    uses_viterbi: bool = False
    """Segmentation: whether labels are decoded with the network's `transitions` buffer, instead of by argmax."""
    uses_time_warping: bool = False
    """Segmentation: whether training windows are shifted and stretched at random."""
