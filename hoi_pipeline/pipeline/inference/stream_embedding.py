"""Computes the appearance embeddings of images that arrive in chunks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Image, Timeline
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.features.embeddings.actors import create_actor_locator
from hoi_pipeline.features.embeddings.extraction import embed_samples
from hoi_pipeline.features.embeddings.regions import SAMPLES_PER_SECOND, select_sample_frames
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings

if TYPE_CHECKING:
    from hoi_pipeline.features.embeddings.backbone import Backbone

_MIN_SAMPLE_INTERVAL_SECONDS = 1 / SAMPLES_PER_SECOND - 1e-6


class IncrementalEmbedder:
    """Retains the embeddings of the frames of a `FrameBuffer`, at the sampling rate of `embed`."""

    def __init__(self, backbone: "Backbone") -> None:
        self._backbone = backbone
        self._samples = ClipEmbeddings.create_masked(np.empty(0, np.int32), np.empty(0), backbone.embedding_size)

    def _select_new_samples(self, timeline: Timeline, start_index: int) -> list[int]:
        previous_time = timeline.times[self._samples.frames[-1]] if len(self._samples.frames) else -np.inf
        frame_indices = []
        for frame_index in range(start_index, len(timeline.times)):
            if timeline.times[frame_index] - previous_time >= _MIN_SAMPLE_INTERVAL_SECONDS:
                frame_indices.append(frame_index)
                previous_time = timeline.times[frame_index]
        return frame_indices

    def add_images(
        self,
        images: Sequence[Image],
        clip: Clip,
        skeleton: Skeleton | None,
        detections: Detections | None,
        timeline: Timeline,
        *,
        is_whole_recording: bool,
    ) -> None:
        """Embed the samples among `images`, the last frames of `timeline`. `skeleton` or `detections` has the actor."""
        start_index = len(timeline.times) - len(images)
        if is_whole_recording:
            frame_indices = select_sample_frames(timeline.times)
        else:
            frame_indices = np.array(self._select_new_samples(timeline, start_index), np.int64)
        if not len(frame_indices):
            return
        samples = embed_samples(
            self._backbone,
            (np.ascontiguousarray(images[index - start_index]) for index in frame_indices),
            frame_indices,
            timeline,
            create_actor_locator(clip, skeleton, detections, timeline),
        )
        self._samples = replace(
            self._samples,
            frames=np.concatenate([self._samples.frames, samples.frames]),
            embeddings=np.concatenate([self._samples.embeddings, samples.embeddings]),
            valid=np.concatenate([self._samples.valid, samples.valid]),
        )

    def get_embeddings(self, timeline: Timeline) -> ClipEmbeddings:
        return replace(self._samples, times=timeline.times[self._samples.frames])

    def discard_frames(self, frame_count: int) -> None:
        """Discard the samples of the first `frame_count` frames, and renumber the other frames from 0."""
        samples = self._samples
        is_kept = samples.frames >= frame_count
        self._samples = replace(
            samples,
            frames=samples.frames[is_kept] - frame_count,
            embeddings=samples.embeddings[is_kept],
            valid=samples.valid[is_kept],
        )
