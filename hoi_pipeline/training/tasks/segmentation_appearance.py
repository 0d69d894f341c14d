"""Fits a segmenter's appearance probes, and their votes on held-out subjects, groups, clips or time blocks."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline.errors import InputError
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.metrics.segments import compute_f1_at_k, count_segment_matches
from hoi_pipeline.training.models.appearance import compute_sample_descriptors, find_distinct_samples
from hoi_pipeline.training.models.frame_appearance import (
    FrameProbes,
    FrameRuns,
    count_frames_per_sample,
    dilate_presence,
    has_probe_vote,
    locate_samples,
)
from hoi_pipeline.training.tasks.appearance_fit import (
    assign_held_out_folds,
    choose_standalone_votes,
    choose_votes,
    fit_probes,
    is_significant_gain,
)
from hoi_pipeline.training.tasks.base import AuxiliaryTrainer, Examples, Indices

if TYPE_CHECKING:
    from hoi_pipeline.training.tasks.segmentation import Segmentation

_FOLD_COUNT = 3
_AUXILIARY_EPOCH_FRACTION = 0.4
"""Each auxiliary network trains on 2/3 of the data, so together they take 0.8 times the main network's steps."""
_FRAMES_PER_CHUNK = 2048
_MIN_EXCERPT_COUNT = 12
"""The significance test needs several units, so a few recordings are split into about this many excerpts."""
_MIN_EXCERPT_SECONDS = 4
_MAX_EXCERPT_SECONDS = 120
_MAX_FITTED_SECONDS = 10_000
"""Bounds the memory of fitting. Of more footage, evenly spaced excerpts are used."""


@dataclass(frozen=True, slots=True)
class RecordingAppearance:
    """The S appearance samples of one recording of T frames.

    Attributes:
        samples: a batch of one recording.
        center_frames: (S,).
        descriptors, is_visible: (S, G, F) and (S, G).
        is_present: (1, T) whether the network can classify each frame.
    """

    samples: FrameRuns
    center_frames: Tensor
    descriptors: Tensor
    is_visible: Tensor
    is_present: Tensor

    def fuse_frames(
        self, probes: FrameProbes, probabilities: NDArray[np.float32], scores: Tensor
    ) -> NDArray[np.float32]:
        """Fuse a network's `probabilities` (T, H, C) with `scores` (S, G, H, C)."""
        fused = probes.fuse_frames(torch.from_numpy(probabilities)[None], scores[None], self.samples, self.is_present)
        return fused[0].numpy()


def _gather_embeddings(pack: Pack, sample_index: int, frames: Indices) -> tuple[Tensor, Tensor]:
    batch = pack.gather_batch(np.array([sample_index]), frames[None], np.arange(1), objects=False, appearance=True)
    return batch.appearance, batch.appearance_valid


def describe_recording(task: Segmentation, pack: Pack, sample_index: int) -> RecordingAppearance:
    """Compute what `FrameFusion` does, without holding an embedding for every frame."""
    sample_indices = np.array([sample_index])
    frame_count = int(pack.lengths[sample_index])
    changes = []
    for start in range(0, frame_count, _FRAMES_PER_CHUNK):
        # Each chunk starts with the frame before it.
        frames = np.arange(start - 1, min(start + _FRAMES_PER_CHUNK, frame_count))
        changes.append(find_distinct_samples(*_gather_embeddings(pack, sample_index, frames))[:, 1:])
    is_change = torch.cat(changes, 1)
    is_change[:, 0] = True
    fps = task.shape.fps * float(task.compute_rate_ratios(pack, sample_indices)[0])
    samples = locate_samples(is_change, count_frames_per_sample(fps))
    center_frames = samples.center_frames[samples.lengths > 0]
    descriptors, is_visible = compute_sample_descriptors(*_gather_embeddings(pack, sample_index, center_frames.numpy()))
    if task.constant_presence is None:
        is_present = pack.get_presence_mask(sample_indices, task.shape.people).any(-1)
    else:
        is_present = torch.full((1, frame_count), task.constant_presence)
    return RecordingAppearance(samples, center_frames, descriptors[0], is_visible[0], is_present)


def _slice_examples(examples: Examples, sample_indices: Indices, starts: Indices, ends: Indices) -> Examples:
    names = [examples.pack.clips[index] for index in sample_indices]
    return Examples(
        examples.pack.slice_clips(names, sample_indices, starts, ends),
        examples.labels[sample_indices],
        examples.group_indices[sample_indices],
    )


def _is_labelled(pack: Pack, sample_index: int) -> NDArray[np.bool_]:
    return (pack.get_clip_field("labels", sample_index) >= 0).any(1)


def _assign_folds(examples: Examples, train_indices: Indices) -> tuple[Examples, Indices]:
    """Return the training recordings and their fold indices. A single recording becomes one time block per fold."""
    lengths = examples.pack.lengths[train_indices]
    if len(train_indices) > 1:
        folds = assign_held_out_folds(examples, train_indices) % _FOLD_COUNT
        return _slice_examples(examples, train_indices, np.zeros_like(lengths), lengths), folds
    labelled_frames = np.flatnonzero(_is_labelled(examples.pack, train_indices[0]))
    starts = np.unique(labelled_frames[np.arange(_FOLD_COUNT) * len(labelled_frames) // _FOLD_COUNT])
    ends = np.append(starts[1:], lengths)
    return _slice_examples(examples, train_indices.repeat(len(starts)), starts, ends), np.arange(len(starts))


def _split_excerpts(pack: Pack, folds: Indices, fps: float) -> tuple[Pack, Indices]:
    """Return the labelled excerpts of the recordings in `pack`, and their fold indices."""
    seconds = np.clip(pack.lengths.sum() / fps / _MIN_EXCERPT_COUNT, _MIN_EXCERPT_SECONDS, _MAX_EXCERPT_SECONDS)
    rows = []
    for index, length in enumerate(pack.lengths.tolist()):
        is_labelled = _is_labelled(pack, index)
        excerpt_count = min(max(round(length / fps / seconds), 1), length)
        boundaries = np.linspace(0, length, excerpt_count + 1).astype(int)
        rows += [(index, start, end) for start, end in itertools.pairwise(boundaries) if is_labelled[start:end].any()]
    total_seconds = sum(end - start for _, start, end in rows) / fps
    selected_count = min(math.ceil(len(rows) * _MAX_FITTED_SECONDS / total_seconds), len(rows))
    indices, starts, ends = np.array(rows)[np.linspace(0, len(rows) - 1, selected_count).round().astype(int)].T
    return pack.slice_clips([pack.clips[index] for index in indices], indices, starts, ends), folds[indices]


class _VoteRows(NamedTuple):
    """The arguments of `choose_standalone_votes`, restricted to the classes of one label track."""

    log_prior: Tensor
    scores: Tensor
    labels: Tensor
    recordings: Tensor


class _ProbeFitter:
    """The held-out data of the excerpts in `pack`. Per-sample tensors concatenate the N samples of all excerpts."""

    def __init__(self, task: Segmentation, pack: Pack, folds: Indices) -> None:
        assert task.appearance
        self.task = task
        self.probes = task.appearance
        self.pack = pack
        self.folds = folds
        self.excerpts = [describe_recording(task, pack, index) for index in range(len(folds))]
        self.sample_counts = [len(excerpt.center_frames) for excerpt in self.excerpts]
        self.excerpt_indices = torch.repeat_interleave(torch.tensor(self.sample_counts))
        self.frame_labels = [pack.get_clip_field("labels", index) for index in range(len(folds))]
        self.labels = self._select_samples(self.frame_labels).long()
        self.is_visible = torch.cat([excerpt.is_visible for excerpt in self.excerpts])
        self.is_usable = (self.labels >= 0) & self.is_visible.any(1, keepdim=True)
        self.scores = torch.zeros(len(self.labels), *self.probes.bias.shape)
        self.network_probabilities: dict[int, NDArray[np.float32]] = {}
        """The held-out probabilities (T, H, C) by excerpt index."""

    def _select_samples(self, frame_values: list[NDArray[Any]]) -> Tensor:
        pairs = zip(frame_values, self.excerpts, strict=True)
        return torch.from_numpy(np.concatenate([values[excerpt.center_frames.numpy()] for values, excerpt in pairs]))

    def _select_vote_rows(self, label_track: int, row_mask: Tensor) -> _VoteRows:
        class_mask = self.probes.class_mask[label_track]
        return _VoteRows(
            self.probes.log_prior[label_track, class_mask],
            self.scores[row_mask, :, label_track][..., class_mask],
            (class_mask.cumsum(0) - 1)[self.labels[row_mask, label_track]],
            self.excerpt_indices[row_mask],
        )

    def fit_classifiers(self) -> Tensor:
        """Fit the probes and `standalone_votes`. Return (H,) whether they significantly outperform the class prior."""
        descriptors = torch.cat([excerpt.descriptors for excerpt in self.excerpts])
        sample_folds = torch.from_numpy(self.folds)[self.excerpt_indices]
        is_informative = torch.zeros_like(self.probes.replaces_network)
        for label_track, row_mask in enumerate(self.is_usable.T):
            if not row_mask.any():
                continue
            self.scores[row_mask, :, label_track] = fit_probes(
                self.probes,
                label_track,
                descriptors[row_mask],
                self.is_visible[row_mask],
                self.labels[row_mask, label_track],
                sample_folds[row_mask],
            )
            rows = self._select_vote_rows(label_track, row_mask)
            self.probes.standalone_votes[label_track] = choose_standalone_votes(*rows)
            uniform_probabilities = torch.ones_like(rows.scores[:, 0])
            is_informative[label_track] = has_probe_vote(choose_votes(uniform_probabilities, *rows))
        return is_informative

    def predict_held_out(self, recordings: Examples, folds: Indices, train_auxiliary: AuxiliaryTrainer) -> None:
        """Fill `network_probabilities` from one auxiliary network for each fold of `recordings`."""
        assert self.task.settings.epochs
        changes = {"members": 1, "epochs": math.ceil(_AUXILIARY_EPOCH_FRACTION * self.task.settings.epochs)}
        is_trainable = self.task.is_network_input(recordings.pack, np.arange(len(folds)))
        is_predictable = np.array([bool(excerpt.is_present.any()) for excerpt in self.excerpts])
        for fold in np.unique(self.folds[is_predictable]):
            train_indices = np.flatnonzero(is_trainable & (folds != fold))
            if not len(train_indices):
                continue
            auxiliary = cast("Segmentation", train_auxiliary(train_indices, changes, recordings))
            for index in np.flatnonzero(is_predictable & (self.folds == fold)).tolist():
                self.network_probabilities[index] = auxiliary.predict_network_probabilities(self.pack, index)

    def fit_votes(self, is_informative: Tensor) -> None:
        """Fit `votes`, then `replaces_network`. A label track whose held-out F1@50 decreases keeps the defaults."""
        probabilities = torch.zeros(len(self.labels), *self.probes.log_prior.shape)
        has_person = torch.zeros(len(self.labels), dtype=torch.bool)
        for index, frame_probabilities in self.network_probabilities.items():
            excerpt = self.excerpts[index]
            is_in_excerpt = self.excerpt_indices == index
            probabilities[is_in_excerpt] = torch.from_numpy(frame_probabilities)[excerpt.center_frames]
            has_person[is_in_excerpt] = dilate_presence(excerpt.is_present, excerpt.samples)[0, excerpt.center_frames]
        network_f1 = self._compute_held_out_f1()
        network_votes = self.probes.votes.clone()
        for label_track in is_informative.nonzero()[:, 0].tolist():
            row_mask = self.is_usable[:, label_track] & has_person
            track_probabilities = probabilities[row_mask, label_track][:, self.probes.class_mask[label_track]]
            rows = self._select_vote_rows(label_track, row_mask)
            self.probes.votes[label_track] = choose_votes(track_probabilities, *rows)
        is_worse = self._compute_held_out_f1() < network_f1
        self.probes.votes[is_worse] = network_votes[is_worse]
        self._fit_network_replacement(is_informative)

    def _fit_network_replacement(self, is_informative: Tensor) -> None:
        """The network infers frames without a person from their context, so the probes must be significantly better."""
        network_errors = self._count_held_out_errors()
        self.probes.replaces_network.copy_(is_informative)
        probe_errors = self._count_held_out_errors()
        excerpt_indices = torch.arange(len(network_errors))
        for label_track, errors in enumerate(zip(network_errors.T, probe_errors.T, strict=True)):
            self.probes.replaces_network[label_track] &= is_significant_gain(*errors, excerpt_indices)

    def _decode_held_out_labels(self) -> list[list[tuple[NDArray[Any], NDArray[Any]]]]:
        """Return the true and the predicted labels with the current votes, by label track and then by excerpt."""
        scores = self.scores.split(self.sample_counts)
        rate_ratios = self.task.compute_rate_ratios(self.pack, np.arange(len(self.folds)))
        pairs_by_track: list[list[tuple[NDArray[Any], NDArray[Any]]]] = [[] for _ in self.probes.votes]
        for index, probabilities in self.network_probabilities.items():
            fused = self.excerpts[index].fuse_frames(self.probes, probabilities, scores[index])
            predicted_labels = self.task.decode_labels(fused, rate_ratios[index])
            for label_track, pairs in enumerate(pairs_by_track):
                pairs.append((self.frame_labels[index][:, label_track], predicted_labels[:, label_track]))
        return pairs_by_track

    def _compute_held_out_f1(self) -> Tensor:
        """Return (H,) the F1@50 of each label track."""
        options = (self.task.settings.variant, self.task.background_index)
        return torch.tensor([compute_f1_at_k(pairs, *options)["f1@50"] for pairs in self._decode_held_out_labels()])

    def _count_held_out_errors(self) -> Tensor:
        """Return (excerpts, H) the number of false and missed segments, summed over the IoU thresholds."""
        options = (self.task.settings.variant, self.task.background_index)
        error_counts = [
            [float(count_segment_matches(*pair, *options)[:, 1:].sum()) for pair in pairs]
            for pairs in self._decode_held_out_labels()
        ]
        return torch.tensor(error_counts).T


def fit_frame_probes(
    task: Segmentation, examples: Examples, train_indices: Indices, train_auxiliary: AuxiliaryTrainer
) -> None:
    """Fill `task.appearance`. Auxiliary networks are trained only if appearance predicts some label track."""
    recordings, folds = _assign_folds(examples, train_indices)
    fitter = _ProbeFitter(task, *_split_excerpts(recordings.pack, folds, task.shape.fps))
    if not task.has_network and not fitter.is_usable.any():
        raise InputError(
            "No labelled training frame has an embedding, and the model has no other input. "
            "Run `embed` and `build-cache`, or choose another --fold."
        )
    is_informative = fitter.fit_classifiers()
    if not is_informative.any() or not task.has_network or task.feeds_appearance:
        return
    fitter.predict_held_out(recordings, folds, train_auxiliary)
    if fitter.network_probabilities:
        fitter.fit_votes(is_informative)
