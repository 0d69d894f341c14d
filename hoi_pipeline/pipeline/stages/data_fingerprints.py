"""Separate fingerprints of the parts of a run's data, so that runs on different caches can be compared."""

from collections.abc import Sequence

import numpy as np
import xxhash

from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.training.data.schema import PackSchema


def compute_data_fingerprints(cache_reader: CacheReader, folds: Sequence[Fold], schema: PackSchema) -> dict[str, str]:
    """Return the `data_fingerprints` field of run.json: hashes of clips, splits, labels, skeletons and any objects."""
    arrays = cache_reader.load_packed_arrays(schema)

    def hash_arrays(*names: str) -> list[str]:
        return [xxhash.xxh3_128_hexdigest(np.ravel(arrays[name]).view(np.uint8).data) for name in names]

    entries = cache_reader.entries
    splits = [(fold.train, fold.validation, fold.test) for fold in folds]
    validation_keys = [(entry.subject, entry.view, entry.group) for entry in entries]
    clip_labels = [entry.label for entry in entries]
    segment_labels = hash_arrays("labels", "segments", "segment_count")
    fingerprints = {
        "clips": hash_values([entry.id for entry in entries]),
        "splits": hash_values(splits, validation_keys),
        "labels": hash_values(clip_labels, schema.segment_classes, schema.tracks, segment_labels),
        "skeletons": hash_values(hash_arrays("length", "joints", "valid")),
    }
    if "boxes" in arrays:
        fingerprints["objects"] = hash_values(schema.categories, hash_arrays("boxes", "categories", "seen"))
    return fingerprints
