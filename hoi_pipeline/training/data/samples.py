"""The samples of a task: whole clips, their segments, or the two parts of a single recording."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.training import RecognitionSettings, SegmentationSettings, TrainSettings
from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.io.files import get_natural_sort_key
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.training.data.gaps import FrameRange, find_gaps, list_annotations, list_ranges
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.folds import TASK_TYPES
from hoi_pipeline.training.tasks.background import get_background_index
from hoi_pipeline.training.tasks.base import Examples, Indices

logger = logging.getLogger("hoi_pipeline")
_TRAINING_FRACTION = 0.8
_MIN_BACKGROUND_FRAMES = 4


class PackSource(Protocol):
    """The part of the pipeline's `CacheReader` that `SampleSet` reads."""

    @property
    def entries(self) -> Sequence[Any]:
        """The `id`, `label`, `subject`, `view` and `group` of each cached clip."""

    @property
    def first_clip(self) -> CachedClip: ...

    def load_packed_arrays(self, columns: PackSchema, /) -> dict[str, NDArray[Any]]: ...


class SampleSet:
    """The N samples of a cache. Folds split clips, so all samples of a clip are on the same side.

    Attributes:
        clip_indices: (N,) the index in `entries` of each sample's clip.
        frame_ranges: (N, 2) the start and exclusive end frame of each sample; None if samples are whole clips.
        is_usable: (N,) whether the sample has labels.
        has_input: (N,) whether the sample has a person or appearance. One with neither is tested, as an error, but
            never trained or validated on.
    """

    def __init__(
        self, source: PackSource, task: str, settings: TrainSettings, columns: PackSchema, classes: Sequence[str]
    ) -> None:
        self.entries = source.entries
        self.clip_indices = np.arange(len(self.entries))
        self.frame_ranges: Indices | None = None
        self._validation_key = settings.validation
        pack = Pack([entry.id for entry in self.entries], columns, source.load_packed_arrays(columns))
        labels = _encode_labels([entry.label for entry in self.entries], classes)
        annotated_indices = np.flatnonzero(pack.arrays["segment_count"])
        is_segmentation = isinstance(settings, SegmentationSettings)
        is_segment_recognition = isinstance(settings, RecognitionSettings) and settings.unit == "segment"
        self._is_single_recording = is_segmentation and len(annotated_indices) == 1
        self._uses_segment_labels = is_segmentation or is_segment_recognition
        if self._uses_segment_labels:
            _log_free_text_tracks(source, pack)
        is_background = _find_background(source, pack) if settings.gaps == "background" else None
        background_indices = np.zeros(0, np.int64)
        if is_segment_recognition:
            ranges, labels = _list_segments(source, pack, classes)
            if is_background is not None:
                segment_lengths = (ranges[:, 2] - ranges[:, 1])[labels >= 0]
                windows = _list_background_windows(pack, is_background.all(1), segment_lengths)
                background_indices = len(ranges) + np.arange(len(windows))
                ranges = np.concatenate([ranges, windows])
                labels = np.append(labels, np.full(len(windows), get_background_index(classes)))
            pack = self._slice_pack(pack, ranges)
        elif isinstance(settings, SegmentationSettings):
            if self._is_single_recording:
                pack = self._slice_pack(pack, _split_recording(pack, int(annotated_indices[0])))
                labels = labels[self.clip_indices]
            if is_background is not None:
                background_label = classes.index(settings.background)
                pack.arrays["labels"] = np.where(is_background, background_label, pack.arrays["labels"])
        _, clip_groups = np.unique([entry.group or entry.id for entry in self.entries], return_inverse=True)
        self.has_input = pack.has_person(np.arange(len(labels))) | bool(settings.appearance)
        self.examples = Examples(
            pack,
            labels,
            group_indices=clip_groups[self.clip_indices],
            background_indices=background_indices[self.has_input[background_indices]],
            clip_indices=self.clip_indices,
            subject_indices=_encode_subjects(self.entries)[self.clip_indices],
        )
        self.is_usable = TASK_TYPES[task].find_usable_samples(self.examples)
        self.is_usable[background_indices] = False

    def _slice_pack(self, pack: Pack, ranges: Indices) -> Pack:
        """Make each row of `ranges` (clip index, start, end) a sample."""
        self.clip_indices = ranges[:, 0]
        self.frame_ranges = ranges[:, 1:]
        names = [f"{pack.clips[clip_index]}[{start}:{end}]" for clip_index, start, end in ranges]
        return pack.slice_clips(names, *ranges.T)

    def get_clip_range(self, sample_index: int) -> tuple[str, tuple[int, int] | None]:
        """Return the clip id of a sample and, for a segment, its start and exclusive end frame."""
        clip_id = self.entries[int(self.clip_indices[sample_index])].id
        if self.frame_ranges is None:
            return clip_id, None
        start, end = self.frame_ranges[sample_index].tolist()
        return clip_id, (start, end)

    def find_by_name(self, sample_names: Sequence[str]) -> Indices:
        """Return the indices of the usable samples that have one of `sample_names`."""
        requested_names = set(sample_names)
        return np.flatnonzero(self.is_usable & [name in requested_names for name in self.examples.pack.clips])

    def _find_by_clip_id(self, clip_ids: Sequence[str]) -> Indices:
        requested_ids = set(clip_ids)
        is_clip_requested = np.array([entry.id in requested_ids for entry in self.entries])
        return np.flatnonzero(self.is_usable & is_clip_requested[self.clip_indices])

    def split_fold(self, fold: Fold) -> tuple[Indices, Indices, Indices]:
        """Return the indices of the training, validation and test samples."""
        if self._is_single_recording and self.is_usable.all() and self.has_input[0]:
            logger.info("There is one labelled recording, so the last fifth of its labelled frames is the test split.")
            return np.array([0]), np.zeros(0, np.int64), np.array([1])
        train_indices = self._find_by_clip_id(fold.train)
        train_indices = train_indices[self.has_input[train_indices]]
        validation_indices = self._find_by_clip_id(fold.validation)
        validation_indices = validation_indices[self.has_input[validation_indices]]
        test_indices = self._find_by_clip_id(fold.test)
        if self._validation_key != "none" and not len(validation_indices):
            is_held_out = self._select_validation_samples(train_indices)
            validation_indices = train_indices[is_held_out]
            train_indices = train_indices[~is_held_out]
        if not len(train_indices):
            raise self._build_empty_split_error(fold, "training", fold.train)
        if not len(test_indices):
            raise self._build_empty_split_error(fold, "test", fold.test)
        return train_indices, validation_indices, test_indices

    def list_trainable_indices(self) -> Indices:
        """Return the final model's training samples: every labelled one that has an input, whatever its split."""
        indices = np.flatnonzero(self.is_usable & self.has_input)
        if not len(indices):
            fold = self.build_final_fold()
            raise self._build_empty_split_error(fold, "training", fold.train)
        return indices

    def build_final_fold(self) -> Fold:
        return Fold(train=[entry.id for entry in self.entries], test=[])

    def _select_validation_samples(self, train_indices: Indices) -> NDArray[np.bool_]:
        """Return a mask over `train_indices` that selects the last fifth of the subjects or views."""
        key = self._validation_key
        values = [getattr(self.entries[clip_index], key) for clip_index in self.clip_indices[train_indices]]
        counts = Counter(value for value in values if value is not None)
        if len(counts) < 2:
            raise InputError(f"validation={key} needs two or more {key}s in the training split.")
        held_out_count = max(1, len(counts) // 5)
        held_out_values = sorted(counts, key=get_natural_sort_key)[-held_out_count:]
        return np.array([value in held_out_values for value in values])

    def _build_empty_split_error(self, fold: Fold, split_name: str, clip_ids: Sequence[str]) -> InputError:
        if clip_ids:
            reasons = self.list_unused_clips(fold)
            causes = format_truncated_list(
                f"{clip_id} {reasons.get(clip_id, 'is not in the cache')}" for clip_id in clip_ids
            )
            remedy = "Correct those clips, or choose another --fold or --protocol"
            if not self.has_input.any():
                remedy = "To train on appearance alone, run `embed` and `build-cache`, and use --recipe default"
        else:
            causes = "the protocol assigns none, and a recording is never on both sides"
            remedy = "Add recordings, or choose another --protocol"
        return InputError(f"This fold has 0 {split_name} clips: {causes}. {remedy}; `check` shows the splits.")

    def list_unused_clips(self, fold: Fold) -> dict[str, str]:
        """Return the reason, such as `has no label`, for each cached clip that is in no split of `fold`."""
        labelled_indices = set(self.clip_indices[self.is_usable].tolist())
        trainable_indices = set(self.clip_indices[self.is_usable & self.has_input].tolist())
        test_ids = set(fold.test)
        assigned_ids = {*fold.train, *fold.validation, *fold.test}
        reasons = {}
        for index, entry in enumerate(self.entries):
            if index not in labelled_indices:
                reasons[entry.id] = "has no segment labels" if self._uses_segment_labels else "has no label"
            elif entry.id not in assigned_ids and not self._is_single_recording:
                reasons[entry.id] = "is in no part of this fold"
            elif index not in trainable_indices and entry.id not in test_ids:
                reasons[entry.id] = "has nobody in it"
        return reasons


def _encode_labels(names: Sequence[str | None], classes: Sequence[str]) -> Indices:
    """Return the index of each name in `classes`, or -1."""
    index_by_class: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return np.array([index_by_class.get(name, -1) for name in names])


def _encode_subjects(entries: Sequence[Any]) -> Indices:
    """Return an index for each clip's subject. Where that is unknown, its group, or else the clip, substitutes."""
    names = [f"subject {entry.subject}" if entry.subject else f"group {entry.group or entry.id}" for entry in entries]
    return np.unique(names, return_inverse=True)[1]


def _list_segments(source: PackSource, pack: Pack, classes: Sequence[str]) -> tuple[Indices, Indices]:
    """Return rows of clip index, start and end, and their labels. The label is -1 on an unlearned label track."""
    starts, ends, cached_labels, label_tracks = pack.arrays["segments"].T
    clip_indices = np.repeat(np.arange(len(pack.clips)), pack.arrays["segment_count"])
    labels = _encode_labels(source.first_clip.classes, classes)[cached_labels]
    is_track_learned = np.isin(source.first_clip.tracks, pack.columns.tracks)
    labels[~is_track_learned[label_tracks]] = -1
    return np.column_stack([clip_indices, starts, ends]), labels


def _split_recording(pack: Pack, clip_index: int) -> Indices:
    """Return the training and test rows of clip index, start and end for a single labelled recording."""
    labelled_frames = np.flatnonzero((pack.get_clip_field("labels", clip_index) >= 0).any(1))
    split_frame = labelled_frames[int(_TRAINING_FRACTION * len(labelled_frames))] if len(labelled_frames) else 0
    return np.array([(clip_index, 0, split_frame), (clip_index, split_frame, pack.lengths[clip_index])], np.int64)


def _log_free_text_tracks(source: PackSource, pack: Pack) -> None:
    free_text_tracks = find_free_text_tracks(list_annotations(pack.arrays, source.first_clip))
    for label_track in sorted(free_text_tracks - set(pack.columns.tracks)):
        logger.info(
            "The label track %r holds free text, so it is not learned. To learn it, name it in tracks=.", label_track
        )


def _find_background(source: PackSource, pack: Pack) -> NDArray[np.bool_]:
    """Return `Gaps.is_background`, and log the ranges that count as unlabelled instead."""
    gaps = find_gaps(pack.arrays, source.first_clip, pack.columns.tracks)
    for clip_index, start, end in gaps.unannotated:
        logger.warning(
            "%s has no labels in frames %d to %d, far longer than this dataset's gaps, so they are neither trained on "
            "nor scored. If they show no action, label them `background`.",
            pack.clips[clip_index],
            start,
            end,
        )
    return gaps.is_background


def _list_background_windows(pack: Pack, is_background: NDArray[np.bool_], segment_lengths: Indices) -> Indices:
    """Return rows of clip index, start and end: windows of the median segment length, at most one per segment."""
    window_length = max(int(np.median(segment_lengths)), _MIN_BACKGROUND_FRAMES)
    min_gap_length = max(window_length // 4, _MIN_BACKGROUND_FRAMES)
    windows = []
    for clip_index, mask in enumerate(np.split(is_background, np.cumsum(pack.lengths)[:-1])):
        for gap in list_ranges(clip_index, mask):
            if gap.end - gap.start >= min_gap_length:
                starts = range(gap.start, max(gap.end - window_length, gap.start) + 1, window_length)
                windows += [FrameRange(clip_index, start, min(start + window_length, gap.end)) for start in starts]
    selected_indices = np.linspace(0, len(windows) - 1, min(len(windows), len(segment_lengths))).astype(int)
    return np.array(windows, np.int64).reshape(-1, 3)[selected_indices]
