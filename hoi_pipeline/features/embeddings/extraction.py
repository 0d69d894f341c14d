"""Computes the embeddings of one video, decoding it in a background thread at most one batch of samples ahead."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.prefetch import Prefetcher
from hoi_pipeline.data.io.video import Image, Timeline, read_frames
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.embeddings.actors import ActorLocator, create_actor_locator
from hoi_pipeline.features.embeddings.regions import ActorLocation, crop_regions, select_sample_frames
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings

if TYPE_CHECKING:
    from hoi_pipeline.features.embeddings.backbone import Backbone

type _Crop = tuple[int, int, Image]
"""The sample index, the region index and the image."""


def _crop_sample(sample_index: int, image: Image, actor: ActorLocation | None, size_multiple: int) -> list[_Crop]:
    regions = crop_regions(image, actor, size_multiple)
    return [(sample_index, index, region) for index, region in enumerate(regions) if region is not None]


def _iterate_sample_crops(
    clip: Clip, frame_indices: list[int], locate_actor: ActorLocator, size_multiple: int, thread_count: int
) -> Generator[list[_Crop]]:
    """Yield the crops of the regions that are in view in each of `frame_indices`."""
    assert clip.video
    sample_indices = {frame_index: sample_index for sample_index, frame_index in enumerate(frame_indices)}
    for frame in read_frames(clip.video, clip.fps, thread_count=thread_count):
        if frame.index in sample_indices:
            yield _crop_sample(sample_indices[frame.index], frame.to_image(), locate_actor(frame.index), size_multiple)
        if frame.index == frame_indices[-1]:
            return
    raise InputError(f"{clip.video} ends before frame {frame_indices[-1]}. Restore the video, or run `detect` again.")


def _get_crop_shape(crop: _Crop) -> tuple[int, ...]:
    return crop[2].shape


def _embed_batch(backbone: "Backbone", sample_batch: Iterable[list[_Crop]], result: ClipEmbeddings) -> None:
    crops = sorted(itertools.chain.from_iterable(sample_batch), key=_get_crop_shape)
    for _, equal_size_crops in itertools.groupby(crops, _get_crop_shape):
        sample_indices, region_indices, images = zip(*equal_size_crops, strict=True)
        result.embeddings[sample_indices, region_indices] = backbone.embed_images(images)
        result.valid[sample_indices, region_indices] = True


def embed_samples(
    backbone: "Backbone",
    images: Iterable[Image],
    frame_indices: NDArray[np.int64],
    timeline: Timeline,
    locate_actor: ActorLocator,
) -> ClipEmbeddings:
    """Embed the regions of `images`, which are the frames `frame_indices` of `timeline`."""
    result = ClipEmbeddings.create_masked(frame_indices, timeline.times[frame_indices], backbone.embedding_size)
    sample_crops = (
        _crop_sample(sample_index, image, locate_actor(int(frame_indices[sample_index])), backbone.size_multiple)
        for sample_index, image in enumerate(images)
    )
    for sample_batch in itertools.batched(sample_crops, backbone.batch_size):
        _embed_batch(backbone, sample_batch, result)
    return result


def extract_embeddings(
    backbone: "Backbone",
    clip: Clip,
    timeline: Timeline,
    skeleton: Skeleton | None,
    detections: Detections | None,
    *,
    thread_count: int = 1,
    report_progress: Callable[[int], None] | None = None,
    locate_actor: ActorLocator | None = None,
) -> ClipEmbeddings:
    """Embed the regions of the sampled frames of `clip.video`. `skeleton` or `detections` locates the main actor.

    `thread_count` is that of `read_frames`. `report_progress` is called with the number of frames that are done.
    `locate_actor` locates another person instead.
    """
    frame_indices = select_sample_frames(timeline.times)
    result = ClipEmbeddings.create_masked(frame_indices, timeline.times[frame_indices], backbone.embedding_size)
    locate_actor = locate_actor or create_actor_locator(clip, skeleton, detections, timeline)
    sample_crops = _iterate_sample_crops(
        clip, frame_indices.tolist(), locate_actor, backbone.size_multiple, thread_count
    )
    with contextlib.closing(Prefetcher(sample_crops, backbone.batch_size)) as prefetched_crops:
        for sample_batch in itertools.batched(prefetched_crops, backbone.batch_size):
            _embed_batch(backbone, sample_batch, result)
            if report_progress:
                last_sample_index = max(sample_index for sample_index, _, _ in sample_batch[-1])
                report_progress(int(frame_indices[last_sample_index]) + 1)
    return result
