"""The interface through which the trainer uses recognition and segmentation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.models.appearance import AppearanceProbes
from hoi_pipeline.training.models.registry import get_model_spec
from hoi_pipeline.training.runs.records import FoldPredictions

type Batch = tuple[Any, ...]
"""Tensors on the CPU or on the pack's device, and records of them."""
type Indices = NDArray[np.int64]
type Predictions = list[NDArray[Any]]
"""For each sample, its class probabilities, or the labels (T, label tracks) of its frames.

A sample with neither a person nor appearance has probabilities of 0, or labels of -1.
"""

_APPEARANCE_PREFIX = "appearance."


@dataclass(frozen=True)
class Examples:
    """A pack of N samples, and their metadata.

    Attributes:
        labels: (N,) class indices, or -1.
        group_indices: (N,) equal for samples that are too similar to validate each other.
        background_indices: the samples that were cut from gaps. They are for training only.
        clip_indices: (N,) the source clip of each sample; needed only with `background_indices` or appearance.
        subject_indices: (N,) the subject of each sample, or else its group; needed only with appearance.
    """

    pack: Pack
    labels: Indices
    group_indices: Indices
    background_indices: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    clip_indices: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    subject_indices: Indices = field(default_factory=lambda: np.zeros(0, np.int64))

    def add_background(self, train_indices: Indices) -> Indices:
        """Return `train_indices` followed by the background samples of the same source clips."""
        if not len(self.background_indices):
            return train_indices
        is_in_train = np.isin(self.clip_indices[self.background_indices], self.clip_indices[train_indices])
        return np.concatenate([train_indices, self.background_indices[is_in_train]])


class AuxiliaryTrainer(Protocol):
    def __call__(
        self, train_indices: Indices, setting_changes: Mapping[str, Any], examples: Examples | None = None
    ) -> "Task":
        """Train another network of the task's shape, without appearance. `examples` defaults to the fold's."""


class Task(ABC):
    """A network, with the sampling, prediction and metrics of its task."""

    name: ClassVar[str]
    """The value of `--task`."""
    primary_metric: ClassVar[str]
    """The metric that selects the best epoch."""
    settings: TrainSettings
    network: Any
    """A module whose `loss(*batch)` returns a dict with `loss` and any other values to log."""
    appearance: AppearanceProbes | None = None
    """The probes, if `settings.appearance` is true. They stay on the CPU."""

    def __init__(self, settings: TrainSettings, shape: ModelShape) -> None:
        self.settings = settings
        self.shape = shape
        self.spec = get_model_spec(self.name, settings.model)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device if self.has_network else torch.device("cpu")

    @property
    def has_network(self) -> bool:
        """False if only the appearance probes predict. `network` is then neither trained nor called."""
        return self.settings.skeleton or self.settings.objects or self.spec.reads_appearance

    @property
    def feeds_appearance(self) -> bool:
        """Whether the network's batches include appearance."""
        return bool(self.settings.appearance) and self.spec.reads_appearance

    @property
    def needs_person(self) -> bool:
        """False for a plug-in that reads appearance only, and so accepts every sample."""
        return self.settings.skeleton or self.settings.objects

    def is_network_input(self, pack: Pack, sample_indices: Indices) -> NDArray[np.bool_]:
        """Return whether the network trains on and classifies each sample."""
        if self.needs_person:
            return pack.has_person(sample_indices)
        return np.full(len(sample_indices), self.has_network)

    def upload_examples(self, examples: Examples, *, fixed_shapes: bool) -> Examples:
        """Return the examples for `build_batch`: on the network's device, if they fit there."""
        pack = examples.pack.with_fixed_slot_count() if fixed_shapes else examples.pack
        return replace(examples, pack=pack.upload_if_fits(self.device))

    def get_weights(self) -> dict[str, torch.Tensor]:
        """Return the tensors of the network and of the appearance probes."""
        probe_weights = self.appearance.state_dict(prefix=_APPEARANCE_PREFIX) if self.appearance else {}
        return {**self.network.state_dict(), **probe_weights}

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Load the result of `get_weights`. Raises `RuntimeError` if the names or shapes differ."""
        network_weights = dict(weights)
        if self.appearance:
            names = [name for name in weights if name.startswith(_APPEARANCE_PREFIX)]
            probe_weights = {name.removeprefix(_APPEARANCE_PREFIX): network_weights.pop(name) for name in names}
            self.appearance.load_state_dict(probe_weights)
        self.network.load_state_dict(network_weights)

    @classmethod
    @abstractmethod
    def find_usable_samples(cls, examples: Examples) -> NDArray[np.bool_]:
        """Return whether each sample has labels for this task."""

    @classmethod
    def resolve_settings(
        cls, settings: TrainSettings, examples: Examples, train_indices: Indices, shape: ModelShape
    ) -> TrainSettings:
        """Replace each `auto` by a value that suits the training samples. The model's choices take precedence."""
        model_settings = get_model_spec(cls.name, settings.model).resolve_settings(settings, shape, len(train_indices))
        return cls._resolve_task_settings(model_settings, examples, train_indices, shape)

    @staticmethod
    @abstractmethod
    def _resolve_task_settings(
        settings: Any, examples: Examples, train_indices: Indices, shape: ModelShape
    ) -> TrainSettings: ...

    @abstractmethod
    def prepare_training(self, examples: Examples, train_indices: Indices) -> None:
        """Compute the statistics of the training samples that the first step needs."""

    @abstractmethod
    def list_training_items(self, examples: Examples, train_indices: Indices) -> NDArray[Any]:
        """Return one row for each item of an epoch."""

    @abstractmethod
    def build_batch(self, examples: Examples, items: NDArray[Any]) -> Batch:
        """Sample the arguments of the network's `loss` for `items`."""

    @abstractmethod
    def predict(self, pack: Pack, sample_indices: Indices) -> Predictions: ...

    @abstractmethod
    def compute_metrics(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> dict[str, float]: ...

    @abstractmethod
    def build_fold_predictions(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> FoldPredictions:
        """Return the record that a run stores for its test samples, without its `samples`."""

    def list_auxiliary_parameters(self) -> list[torch.nn.Parameter]:
        """Return the parameters that AdamW trains, whatever `settings.optimizer` is."""
        return []

    def validate_ensemble(self, examples: Examples, train_indices: Indices) -> dict[str, float]:
        """Fit an ensemble's vote weights on the samples that its members hold out, and return their metrics."""
        return {}

    def fit_appearance(self, examples: Examples, train_indices: Indices, train_auxiliary: AuxiliaryTrainer) -> None:
        """Fit `appearance` after the network is trained. `train_indices` include the samples without a person."""
        raise NotImplementedError

    def predict_ablations(self, pack: Pack, sample_indices: Indices) -> dict[str, Predictions]:
        """Return the predictions without `skeleton`, `objects` or `appearance`, where that needs no retraining.

        This uses the held-out data of `fit_appearance`, so it is empty for a task that is loaded from a run.
        """
        return {}

    def stack_labels(self, predictions: Predictions) -> NDArray[Any]:
        """Convert `predictions` to the form of `FoldPredictions.predicted_labels`."""
        return np.concatenate(predictions)
