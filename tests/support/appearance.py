"""Synthetic appearance embeddings for datasets that have no videos."""

from dataclasses import replace

import numpy as np

import hoi_pipeline as hoi
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.features.alignment import find_nearest_indices
from hoi_pipeline.features.fields import REGION_COUNT
from hoi_pipeline.features.storage import read_clip, write_clip

SYNTHETIC_PROVENANCE = {"backbone": "synthetic", "weights_hash": "0"}
_SAMPLE_STRIDE = 15


def add_synthetic_embeddings(dataset, *, signal=4.0, embedding_size=16, **cache_options):
    """Build the cache of `dataset`, and add embeddings of every 15th frame to its files, which stay current.

    An embedding is standard normal noise, plus `signal` in one dimension for the clip's label and in one for the
    frame's label on each label track. With `signal=0` it is uninformative. Call it before the first `train`.
    """
    hoi.build_cache(dataset, **cache_options)
    cache = hoi.CacheDataset(dataset, cache=cache_options.get("cache"))
    rng = np.random.default_rng(0)
    for path in cache.paths:
        clip = read_clip(path)
        frame_indices = np.arange(len(clip.times))
        sample_frames = frame_indices[min(_SAMPLE_STRIDE, len(frame_indices)) // 2 :: _SAMPLE_STRIDE]
        embeddings = rng.normal(size=(len(sample_frames), REGION_COUNT, embedding_size))
        if clip.label in cache.classes:
            embeddings[..., cache.classes.index(clip.label)] += signal
        for (sample_index, track_index), label in np.ndenumerate(clip.labels[sample_frames]):
            if label >= 0:
                embeddings[sample_index, :, len(cache.classes) + track_index * len(clip.classes) + label] += signal
        extra_arrays = {
            "appearance": embeddings.astype(np.float16),
            "appearance_valid": np.ones(embeddings.shape[:2], bool),
            "appearance_index": find_nearest_indices(sample_frames, frame_indices).astype(np.int32),
        }
        provenance = clip.provenance | {"appearance": SYNTHETIC_PROVENANCE}
        fingerprint = hdf5.read_attributes(path, ["fingerprint"])["fingerprint"]
        write_clip(path, replace(clip, extra_arrays=extra_arrays, provenance=provenance), fingerprint)
