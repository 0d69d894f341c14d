"""Action segmentation: a label for each frame of each label track."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hoi_pipeline.configs.training import SegmentationSettings
from hoi_pipeline.features.alignment import find_nearest_indices
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.metrics.segments import compute_segmentation_metrics
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.frame_appearance import FrameFusion, FrameProbes, UniformSegmenter
from hoi_pipeline.training.runs.records import FoldPredictions
from hoi_pipeline.training.tasks.auto_settings import resolve_segmentation_settings
from hoi_pipeline.training.tasks.background import get_gap_class_index
from hoi_pipeline.training.tasks.base import AuxiliaryTrainer, Batch, Examples, Indices, Predictions, Task
from hoi_pipeline.training.tasks.decoding import decode_viterbi, estimate_transition_scores
from hoi_pipeline.training.tasks.segmentation_appearance import describe_recording, fit_frame_probes
from hoi_pipeline.training.tasks.windows import list_training_windows, plan_inference_windows

_FRAMES_PER_BATCH = 4096
_FRAME_RATE_TOLERANCE = 0.02


def list_track_classes(examples: Examples, train_indices: Indices) -> tuple[tuple[int, ...], ...]:
    """Return the classes that each label track has in the training samples, or () for a single label track."""
    if len(examples.pack.columns.tracks) < 2:
        return ()
    all_labels = np.concatenate([examples.pack.get_clip_field("labels", index) for index in train_indices])
    return tuple(tuple(np.unique(labels[labels >= 0]).tolist()) for labels in all_labels.T)


def _mask_classes(network: nn.Module, inputs: Any, probabilities: Tensor) -> Tensor:
    """Restrict each label track to its classes. As a forward hook, this applies to every model and to its export."""
    masked = probabilities.clamp(min=1e-12) * network.get_buffer("class_mask")
    return masked / masked.sum(-1, keepdim=True)


class Segmentation(Task):
    name = "segmentation"
    primary_metric = "f1@50"
    settings: SegmentationSettings
    appearance: FrameProbes | None = None
    _resolve_task_settings = staticmethod(resolve_segmentation_settings)

    def __init__(self, settings: SegmentationSettings, shape: ModelShape) -> None:
        super().__init__(settings, shape)
        self.network = self.spec.build_model(settings, shape)
        self.gap_class_index = get_gap_class_index(settings, shape.classes)
        class_mask = torch.zeros(len(shape.columns.tracks), len(shape.classes))
        for label_track, class_indices in enumerate(shape.track_classes or [()] * len(class_mask)):
            class_mask[label_track, list(class_indices) or slice(None)] = 1
        if settings.appearance:
            self.appearance = FrameProbes(embedding_size=shape.columns.embedding_size, class_mask=class_mask)
        if shape.track_classes:
            self.network.register_buffer("class_mask", class_mask, persistent=False)
            self.network.register_forward_hook(_mask_classes)

    @property
    def background_index(self) -> int:
        """The class whose segments are not scored, or -1."""
        classes = self.shape.classes
        return classes.index(self.settings.background) if self.settings.background in classes else -1

    @property
    def constant_presence(self) -> bool | None:
        """Whether the network classifies every frame or none. None if that depends on a person in the frame."""
        return None if self.needs_person else self.has_network

    @classmethod
    def find_usable_samples(cls, examples: Examples) -> NDArray[np.bool_]:
        sample_indices = range(len(examples.labels))
        return np.array([(examples.pack.get_clip_field("labels", index) >= 0).any() for index in sample_indices])

    def prepare_training(self, examples: Examples, train_indices: Indices) -> None:
        if not self.spec.uses_viterbi:
            return
        for label_track, transitions in enumerate(self.network.transitions):
            sequences = (examples.pack.get_clip_field("labels", index)[:, label_track] for index in train_indices)
            transitions.copy_(torch.from_numpy(estimate_transition_scores(sequences, len(self.shape.classes))))

    def compute_rate_ratios(self, pack: Pack, sample_indices: Indices) -> NDArray[np.float64]:
        """Return each sample's frame rate divided by the model's. A ratio within 2% of 1 is 1."""
        last_frames = pack.lengths[sample_indices] - 1
        end_frames = np.stack([np.zeros_like(last_frames), last_frames], 1)
        end_times = pack.gather_field("times", sample_indices, end_frames)
        durations: NDArray[np.float32] = end_times.diff()[:, 0].clamp(min=1e-9).numpy()
        ratios = last_frames / durations / self.shape.fps
        has_model_rate = (np.abs(ratios - 1) < _FRAME_RATE_TOLERANCE) | (ratios == 0)
        return np.where(has_model_rate, 1, ratios)

    def list_training_items(self, examples: Examples, train_indices: Indices) -> NDArray[Any]:
        assert self.settings.window
        assert self.settings.hop
        rate_ratios = self.compute_rate_ratios(examples.pack, train_indices)
        return list_training_windows(examples.pack, train_indices, rate_ratios, self.settings.window, self.settings.hop)

    def _gather_batch(self, pack: Pack, sample_indices: Indices, frames: NDArray[Any]) -> ClipBatch:
        person_indices = np.arange(self.shape.people)
        return pack.gather_batch(
            sample_indices, frames, person_indices, objects=self.settings.objects, appearance=self.feeds_appearance
        )

    def build_batch(self, examples: Examples, items: NDArray[Any]) -> Batch:
        assert self.settings.window
        pack = examples.pack
        sample_indices, starts = items.T
        rate_ratios = self.compute_rate_ratios(pack, sample_indices)
        offsets = np.arange(0, self.settings.window, self.network.stride) * rate_ratios[:, None]
        if self.spec.uses_time_warping:
            shift, log_speed = torch.rand(2, len(sample_indices), 1).numpy() * 2 - 1
            offsets = offsets * np.exp(0.5 * log_speed) + shift * offsets[:, -1:] / 3
        frames = (starts[:, None] + offsets).round().astype(int)
        labels = pack.gather_field("labels", sample_indices, frames).long()
        is_padding = torch.from_numpy(~pack.is_inside_clip(sample_indices, frames))
        target = labels.masked_fill(is_padding[..., None], -1)
        return self._gather_batch(pack, sample_indices, frames), target

    def fit_appearance(self, examples: Examples, train_indices: Indices, train_auxiliary: AuxiliaryTrainer) -> None:
        if not self.has_network:
            self.prepare_training(examples, train_indices)
        fit_frame_probes(self, examples, train_indices, train_auxiliary)

    def build_export_module(self) -> nn.Module:
        """Return the module that the exported graph applies to each window."""
        if self.has_network:
            return self.network
        return UniformSegmenter(len(self.shape.columns.tracks), len(self.shape.classes))

    def build_export_fusion(self) -> FrameFusion:
        """Return the module that the exported graph applies to the concatenated windows."""
        assert self.appearance
        return FrameFusion(self.appearance, self.shape.fps, constant_presence=self.constant_presence)

    def has_input(self, pack: Pack, sample_index: int) -> bool:
        """Return whether the sample has a person or appearance that the model reads."""
        if self.is_network_input(pack, np.array([sample_index]))[0]:
            return True
        return bool(self.appearance and pack.get_appearance_samples(sample_index).valid.any())

    def predict_probabilities(self, pack: Pack, sample_index: int) -> NDArray[np.float32]:
        """Return (T, label tracks, classes), from the network and the appearance probes."""
        probabilities = self.predict_network_probabilities(pack, sample_index)
        if not self.appearance:
            return probabilities
        recording = describe_recording(self, pack, sample_index)
        scores = self.appearance.compute_scores(recording.descriptors, recording.is_visible)
        return recording.fuse_frames(self.appearance, probabilities, scores)

    @torch.no_grad()
    def predict_network_probabilities(self, pack: Pack, sample_index: int) -> NDArray[np.float32]:
        """Return (T, label tracks, classes); uniform without a network, which reads the sample at `shape.fps`."""
        if not self.has_network:
            class_count = len(self.shape.classes)
            shape = (pack.lengths[sample_index], len(self.shape.columns.tracks), class_count)
            return np.full(shape, 1 / class_count, np.float32)
        times = pack.get_clip_field("times", sample_index).astype(np.float64)
        resampled_times = times
        if self.compute_rate_ratios(pack, np.array([sample_index]))[0] != 1:
            resampled_times = np.arange(times[0], times[-1] + 0.5 / self.shape.fps, 1 / self.shape.fps)
        frames = find_nearest_indices(times, resampled_times)
        windows = plan_inference_windows(len(frames), self.settings.test_window)
        window_count = len(windows.starts)
        batch_count = min(math.ceil(window_count * windows.length / _FRAMES_PER_BATCH), window_count)
        chunks: list[NDArray[Any]] = []
        for window_indices in np.array_split(np.arange(window_count), batch_count):
            window_frames = frames[windows.starts[window_indices, None] + np.arange(windows.length)]
            batch = self._gather_batch(pack, np.full(len(window_indices), sample_index), window_frames)
            outputs = self.network(batch.to(self.device)).cpu().numpy()
            for index, probabilities in zip(window_indices, outputs, strict=True):
                start, end = windows.boundaries[index : index + 2] - windows.starts[index]
                chunks.append(probabilities[start:end])
        return np.concatenate(chunks)[find_nearest_indices(resampled_times, times)]

    def decode_labels(self, probabilities: NDArray[Any], rate_ratio: float = 1) -> NDArray[np.int16]:
        """Return the labels (T, label tracks) for `probabilities` (T, label tracks, classes)."""
        if not self.spec.uses_viterbi:
            return probabilities.argmax(-1).astype(np.int16)
        transitions = self.network.transitions.cpu().numpy() * rate_ratio
        labels = [
            decode_viterbi(probabilities[:, label_track], scores) for label_track, scores in enumerate(transitions)
        ]
        return np.stack(labels, 1)

    def predict(self, pack: Pack, sample_indices: Indices) -> Predictions:
        has_input = [self.has_input(pack, index) for index in sample_indices]
        return self._decode_samples(pack, sample_indices, has_input, self.predict_probabilities)

    def predict_ablations(self, pack: Pack, sample_indices: Indices) -> dict[str, Predictions]:
        if not self.appearance or not self.has_network or self.feeds_appearance:
            return {}
        has_input = self.is_network_input(pack, sample_indices).tolist()
        return {"appearance": self._decode_samples(pack, sample_indices, has_input, self.predict_network_probabilities)}

    def _decode_samples(
        self,
        pack: Pack,
        sample_indices: Indices,
        has_input: list[bool],
        predict_probabilities: Callable[[Pack, int], NDArray[np.float32]],
    ) -> Predictions:
        rate_ratios = self.compute_rate_ratios(pack, sample_indices)
        label_track_count = len(self.shape.columns.tracks)
        predictions: Predictions = []
        for index, rate_ratio, is_predictable in zip(sample_indices, rate_ratios, has_input, strict=True):
            if is_predictable:
                predictions.append(self.decode_labels(predict_probabilities(pack, index), rate_ratio))
            else:
                predictions.append(np.full((pack.lengths[index], label_track_count), -1, np.int16))
        return predictions

    def compute_metrics(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> dict[str, float]:
        settings = self.settings
        sequence_pairs: list[tuple[NDArray[Any], NDArray[Any]]] = []
        for index, predicted_labels in zip(sample_indices, predictions, strict=True):
            true_labels = examples.pack.get_clip_field("labels", index)
            sequence_pairs += zip(true_labels.T, predicted_labels.T, strict=True)
        return compute_segmentation_metrics(
            sequence_pairs,
            len(self.shape.classes),
            variant=settings.variant,
            background=self.background_index,
            everything=settings.all_variants,
        )

    def build_fold_predictions(
        self, examples: Examples, sample_indices: Indices, predictions: Predictions
    ) -> FoldPredictions:
        true_labels = [examples.pack.get_clip_field("labels", index) for index in sample_indices]
        return FoldPredictions(
            true_labels=np.concatenate(true_labels),
            predicted_labels=np.concatenate(predictions),
            frame_counts=examples.pack.lengths[sample_indices],
        )
