"""Action recognition: one label for each sample."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hoi_pipeline.configs.training import RecognitionSettings
from hoi_pipeline.training import localization
from hoi_pipeline.training.data.gaps import BACKGROUND_CLASS
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.metrics.frames import compute_classification_metrics, compute_confusion_matrix
from hoi_pipeline.training.models.appearance import AppearanceProbes
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.compact.multi_stream import MultiStreamRecognizer
from hoi_pipeline.training.models.compact.recognizer import VotingRecognizer
from hoi_pipeline.training.models.compact.voting import fit_votes
from hoi_pipeline.training.runs.records import FoldPredictions
from hoi_pipeline.training.tasks.active_objects import (
    ActiveSlots,
    compute_attention_scores,
    compute_category_fractions,
    select_slots_by_attention,
    select_slots_by_rule,
)
from hoi_pipeline.training.tasks.auto_settings import resolve_recognition_settings
from hoi_pipeline.training.tasks.background import get_background_index
from hoi_pipeline.training.tasks.base import AuxiliaryTrainer, Batch, Examples, Indices, Predictions, Task
from hoi_pipeline.training.tasks.recognition_appearance import (
    Ablation,
    HeldOutLogits,
    ProbeFit,
    fit_object_votes,
    fuse_predictions,
)

_INFERENCE_BATCH_SIZE = 128
_MAX_VALIDATION_SAMPLES = 3000


def _drop_background(network: nn.Module, inputs: Any, probabilities: Tensor) -> Tensor:
    """Renormalize `probabilities` without the last output, which is background. This is a forward hook."""
    action_probabilities = probabilities[:, :-1].clamp(min=1e-12)
    return action_probabilities / action_probabilities.sum(1, keepdim=True)


def _choose_labels(predictions: Predictions) -> Indices:
    """Return the most probable class of each sample, or -1 for a sample without a prediction."""
    return np.where(np.any(predictions, 1), np.argmax(predictions, 1), -1)


def _assign_partitions(examples: Examples, train_indices: Indices, partition_count: int) -> Indices:
    """Return the partition index of every sample, stratified by class. A group stays in one partition."""
    groups, first_indices = np.unique(examples.group_indices[train_indices], return_index=True)
    if len(groups) < partition_count:
        # With few recordings, their segments are partitioned instead.
        return np.arange(len(examples.group_indices)) % partition_count
    class_order = np.argsort(examples.labels[train_indices[first_indices]], kind="stable")
    partition_by_group = np.zeros(examples.group_indices.max() + 1, int)
    partition_by_group[groups[class_order]] = np.arange(len(groups)) % partition_count
    return partition_by_group[examples.group_indices]


class Recognition(Task):
    """With gaps=background the network has an extra output for background, which only the timeline reads."""

    name = "recognition"
    primary_metric = "accuracy"
    settings: RecognitionSettings
    _resolve_task_settings = staticmethod(resolve_recognition_settings)

    def __init__(self, settings: RecognitionSettings, shape: ModelShape) -> None:
        super().__init__(settings, shape)
        self.background_index = get_background_index(shape.classes) if settings.gaps == "background" else -1
        has_extra_output = self.background_index == len(shape.classes)
        self.output_classes = (*shape.classes, BACKGROUND_CLASS) if has_extra_output else shape.classes
        output_shape = shape.with_values(classes=self.output_classes)
        self.network = self.spec.build_model(settings, output_shape) if self.has_network else nn.Identity()
        if has_extra_output:
            self.network.register_forward_hook(_drop_background)
        self.is_voting_ensemble = isinstance(self.network, VotingRecognizer)
        self.sampler = self.spec.build_sampler(settings)
        self._ablations: dict[str, Ablation] = {}
        if settings.appearance:
            self.appearance = AppearanceProbes(
                embedding_size=shape.columns.embedding_size, label_track_count=1, class_count=len(self.output_classes)
            )

    @classmethod
    def find_usable_samples(cls, examples: Examples) -> NDArray[np.bool_]:
        return examples.labels >= 0

    def prepare_training(self, examples: Examples, train_indices: Indices) -> None:
        """Partition the training samples. Ensemble member i holds out partition i."""
        self.train_count = len(train_indices)
        partition_count = self.spec.count_partitions(self.settings, self.train_count)
        self.partition_indices = _assign_partitions(examples, train_indices, partition_count)

    def list_auxiliary_parameters(self) -> list[nn.Parameter]:
        return self.network.list_object_parameters() if isinstance(self.network, MultiStreamRecognizer) else []

    def list_training_items(self, examples: Examples, train_indices: Indices) -> NDArray[Any]:
        return train_indices

    def _sample_pack(self, pack: Pack, sample_indices: Indices, phases: Sequence[float] = (0.5,)) -> ClipBatch:
        """Return every sample at the first of `phases`, then at the second, and so on."""
        self.sampler.train(self.network.training)
        presence_mask = pack.get_presence_mask(sample_indices, self.shape.people)
        if not self.needs_person:
            is_inside_clip = pack.is_inside_clip(sample_indices, np.arange(presence_mask.shape[1]))
            presence_mask = presence_mask | torch.from_numpy(is_inside_clip[..., None])
        frames, people = zip(*(self.sampler(presence_mask, phase) for phase in phases), strict=True)
        return pack.gather_batch(
            np.tile(sample_indices, len(phases)),
            torch.cat(frames).numpy(),
            torch.cat(people).numpy(),
            objects=self.settings.objects,
            appearance=self.feeds_appearance,
        )

    def sample_batch(self, pack: Pack, sample_indices: Indices, phases: Sequence[float] = (0.5,)) -> ClipBatch:
        return self._sample_pack(pack, sample_indices, phases).to(self.device)

    def build_batch(self, examples: Examples, items: NDArray[Any]) -> Batch:
        batch = self._sample_pack(examples.pack, items)
        labels = torch.from_numpy(examples.labels[items])
        if not self.is_voting_ensemble:
            return batch, labels
        return batch, labels, torch.from_numpy(self.partition_indices[items]), self.train_count

    @property
    def phases(self) -> list[float]:
        """The offset of each test-time sampling, as a fraction of the sampling interval."""
        return [(index + 0.5) / self.settings.draws for index in range(self.settings.draws)]

    def predict(self, pack: Pack, sample_indices: Indices) -> Predictions:
        predictions = self._average_over_phases(self.network, len(self.shape.classes), pack, sample_indices)
        return self._fuse_appearance(self.appearance, pack, sample_indices, predictions)

    def predict_all_outputs(self, pack: Pack, sample_indices: Indices) -> Predictions:
        """Return the probabilities of `output_classes`. Calling `forward` directly skips `_drop_background`."""
        predictions = self._average_over_phases(self.network.forward, len(self.output_classes), pack, sample_indices)
        return self._fuse_appearance(self.appearance, pack, sample_indices, predictions)

    def _fuse_appearance(
        self, probes: AppearanceProbes | None, pack: Pack, sample_indices: Indices, predictions: Predictions
    ) -> Predictions:
        if probes is None:
            return predictions
        return fuse_predictions(probes, pack, sample_indices, predictions, self.is_network_input(pack, sample_indices))

    @torch.no_grad()
    def fit_appearance(self, examples: Examples, train_indices: Indices, train_auxiliary: AuxiliaryTrainer) -> None:
        """The ensemble's members provide held-out logits. A plug-in has none, and reads appearance itself."""
        assert self.appearance
        is_network_input = self.is_network_input(examples.pack, np.arange(len(examples.labels)))
        held_out = None
        if self.is_voting_ensemble:
            held_out = self._compute_held_out_logits(examples.pack, train_indices[is_network_input[train_indices]])
        probe_fit = ProbeFit(self.appearance, examples, train_indices, held_out)
        self.appearance.standalone_votes[0] = probe_fit.choose_standalone_votes(is_network_input)
        if held_out:
            network_votes = self.network.votes.cpu().clone()
            self.appearance.votes[0] = probe_fit.choose_votes(network_votes)
            self._ablations = probe_fit.build_ablations(network_votes, has_skeleton=self.settings.skeleton)

    def predict_ablations(self, pack: Pack, sample_indices: Indices) -> dict[str, Predictions]:
        return {
            name: self._predict_ablation(ablation, pack, sample_indices) for name, ablation in self._ablations.items()
        }

    def _predict_ablation(self, ablation: Ablation, pack: Pack, sample_indices: Indices) -> Predictions:
        class_count = len(self.shape.classes)
        if ablation.network_votes is None:
            assert ablation.probes
            no_predictions = list(np.zeros((len(sample_indices), class_count), np.float32))
            is_network_input = np.zeros(len(sample_indices), bool)
            return fuse_predictions(ablation.probes, pack, sample_indices, no_predictions, is_network_input)
        network = copy.deepcopy(self.network)
        network.votes.copy_(ablation.network_votes)
        predictions = self._average_over_phases(network, class_count, pack, sample_indices)
        return self._fuse_appearance(ablation.probes, pack, sample_indices, predictions)

    def stack_labels(self, predictions: Predictions) -> NDArray[Any]:
        return _choose_labels(predictions)

    @torch.no_grad()
    def _average_over_phases(
        self, forward: Callable[[ClipBatch], Tensor], output_count: int, pack: Pack, sample_indices: Indices
    ) -> Predictions:
        probabilities = np.zeros((len(sample_indices), output_count), np.float32)
        for rows in self._split_batches(np.flatnonzero(self.is_network_input(pack, sample_indices))):
            # The forward pass of a few samples is mostly call overhead, so their phases share one.
            phase_groups = itertools.batched(self.phases, max(self._inference_batch_size // len(rows), 1))
            outputs = [forward(self.sample_batch(pack, sample_indices[rows], phases)) for phases in phase_groups]
            probabilities[rows] = torch.cat(outputs).unflatten(0, (-1, len(rows))).mean(0).cpu().numpy()
        return list(probabilities)

    @property
    def _inference_batch_size(self) -> int:
        return self.settings.micro_batch_size or _INFERENCE_BATCH_SIZE

    def _split_batches(self, indices: Indices) -> Iterator[Indices]:
        batch_size = self._inference_batch_size
        return (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))

    @torch.no_grad()
    def validate_ensemble(self, examples: Examples, train_indices: Indices) -> dict[str, float]:
        if not self.is_voting_ensemble:
            return {}
        held_out = self._compute_held_out_logits(examples.pack, train_indices)
        held_out_indices = held_out.sample_indices
        logits = held_out.logits
        fit_weights = fit_votes if self.settings.skeleton else fit_object_votes
        vote_weights = fit_weights(logits, torch.from_numpy(examples.labels[held_out_indices]))
        self.network.votes.copy_(vote_weights)
        is_scored = ~np.isin(held_out_indices, examples.background_indices)
        if not is_scored.any():
            return {}
        weighted_logits = (logits * vote_weights[:, None]).sum(1)
        probabilities = weighted_logits[:, : len(self.shape.classes)].softmax(1).numpy()
        metrics = self.compute_metrics(examples, held_out_indices[is_scored], list(probabilities[is_scored]))
        return metrics | {"object_vote": float(1 - vote_weights[0] / vote_weights.sum())}

    def _compute_held_out_logits(self, pack: Pack, train_indices: Indices) -> HeldOutLogits:
        """Return the logits of at most `_MAX_VALIDATION_SAMPLES` of the samples that a member holds out."""
        sample_indices = train_indices[self.partition_indices[train_indices] < self.network.members]
        sample_indices = sample_indices[:: 1 + len(sample_indices) // _MAX_VALIDATION_SAMPLES]
        batches = (self.sample_batch(pack, indices) for indices in self._split_batches(sample_indices))
        member_logits = torch.cat([self.network.logits(batch)[0] for batch in batches], 1).cpu()
        member_indices = torch.from_numpy(self.partition_indices[sample_indices])
        return HeldOutLogits(sample_indices, member_logits[member_indices, torch.arange(len(sample_indices))])

    @torch.no_grad()
    def score_object_slots(self, pack: Pack, sample_index: int) -> NDArray[Any]:
        """Return the (T, N) confidence that each slot holds the active object; -inf for an empty slot."""
        sample_indices = np.array([sample_index])
        if not pack.has_person(sample_indices)[0]:
            return np.full(pack.get_clip_field("seen", sample_index).shape, -np.inf)
        if self.spec.has_object_attention:
            return compute_attention_scores(self.network, self.sample_batch(pack, sample_indices), pack, sample_index)
        return localization.score_active_objects(localization.InteractionScene.from_pack(pack, sample_index))

    def find_active_slots(self, pack: Pack, sample_index: int) -> ActiveSlots:
        if self.spec.has_object_attention:
            return select_slots_by_attention(self.score_object_slots(pack, sample_index))
        return select_slots_by_rule(pack, sample_index, is_gated=self.shape.gates_active_object)

    def compute_metrics(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> dict[str, float]:
        true_labels = examples.labels[sample_indices]
        confusion_matrix = compute_confusion_matrix(true_labels, _choose_labels(predictions), len(self.shape.classes))
        return compute_classification_metrics(confusion_matrix)

    def build_fold_predictions(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> FoldPredictions:
        pack = examples.pack
        active_object_fractions = None
        if self.settings.objects:
            active_object_fractions = np.array(
                [
                    compute_category_fractions(pack, index, self.find_active_slots(pack, index).indices)
                    for index in sample_indices
                ]
            )
        return FoldPredictions(
            true_labels=examples.labels[sample_indices],
            predicted_labels=_choose_labels(predictions),
            probabilities=np.array(predictions),
            active_object_fractions=active_object_fractions,
        )
