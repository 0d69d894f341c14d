"""Decides from their metadata whether two runs differ in exactly one input."""

import dataclasses
from collections.abc import Collection

from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.training.runs.records import INPUT_NAMES, RunMetadata


def find_ablated_input(first: RunMetadata, second: RunMetadata) -> str | None:
    """Return the input that only one of the runs uses, or None unless that is their only difference but the seed."""
    differing_inputs = set(first.input_names) ^ set(second.input_names)
    shared_inputs = set(first.input_names) & set(second.input_names)
    if len(differing_inputs) != 1 or _hash_model(first) != _hash_model(second):
        return None
    if _hash_input_sources(first, shared_inputs) != _hash_input_sources(second, shared_inputs):
        return None
    if "objects" in shared_inputs and _have_different_boxes(first, second):
        return None
    return differing_inputs.pop()


def hash_configuration(metadata: RunMetadata) -> str:
    """Hash the values that are equal for runs that differ only in their seeds."""
    return hash_values(_hash_model(metadata), metadata.input_names, metadata.cache_fingerprint, metadata.filter_objects)


def _hash_model(metadata: RunMetadata) -> str:
    """Hash the task, protocol, model code and settings, without the settings that enable inputs."""
    model_code = dataclasses.astuple(metadata.model_code) if metadata.model_code else None
    settings = metadata.settings | dict.fromkeys(INPUT_NAMES)
    return hash_values(metadata.task, metadata.protocol, model_code, sorted(settings.items()))


def _have_different_boxes(first: RunMetadata, second: RunMetadata) -> bool:
    """Return whether both runs store a fingerprint of their objects, and the two differ."""
    fingerprints = {(metadata.data_fingerprints or {}).get("objects") for metadata in (first, second)}
    return len(fingerprints - {None}) > 1


def _hash_input_sources(metadata: RunMetadata, input_names: Collection[str]) -> str:
    """Hash the provenance of `input_names`. `ComparabilityChecker` verifies the skeletons."""
    object_provenance = [
        metadata.object_source,
        metadata.prior,
        metadata.threshold,
        metadata.detector,
        metadata.dropped_categories,
        metadata.filter_objects,
    ]
    return hash_values(
        object_provenance if "objects" in input_names else None,
        metadata.appearance if "appearance" in input_names else None,
    )
