"""Decides whether the test results of two runs may be compared."""

from collections.abc import Sequence

import numpy as np

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.reporting.results import RunResults
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.data_fingerprints import compute_data_fingerprints
from hoi_pipeline.pipeline.workspace.runs import open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.runs.storage import Run

_SHARED_DATA_KEYS = ("clips", "splits", "labels", "skeletons")
"""The data fingerprints that comparable runs share. Their objects may differ."""


def find_common_folds(runs: Sequence[RunResults]) -> list[int]:
    return sorted(set.intersection(*(set(results.folds) for results in runs)))


def have_different_pose_sources(first: RunMetadata, second: RunMetadata) -> bool:
    """Return whether both runs use estimated poses, from different detections."""
    estimates_poses = all(metadata.detector and metadata.detector.get("pose_hash") for metadata in (first, second))
    return estimates_poses and first.detector != second.detector


class ComparabilityChecker:
    """Caches each run's data fingerprints. `work` is the workspace in which caches are looked up."""

    def __init__(self, work: PathLike | None) -> None:
        self._work = work
        self._fingerprints: dict[str, dict[str, str] | None] = {}

    def list_mismatches(self, first: RunResults, second: RunResults) -> list[str]:
        """Return the reasons why the two runs are not comparable; an empty list if they are."""
        if first.metadata.task != second.metadata.task:
            return ["their tasks differ"]
        reasons = self._list_data_mismatches(first.run, second.run)
        if first.classes != second.classes:
            reasons.append("their classes differ")
        if first.metadata.background_class != second.metadata.background_class:
            reasons.append("their metrics exclude different background classes")
        return reasons + _list_test_set_mismatches(first, second)

    def _list_data_mismatches(self, first: Run, second: Run) -> list[str]:
        if first.metadata.cache_fingerprint == second.metadata.cache_fingerprint:
            return []
        first_fingerprints = self._get_fingerprints(first)
        second_fingerprints = self._get_fingerprints(second)
        if not first_fingerprints or not second_fingerprints:
            return ["they were trained on different caches, whose labels, clips and splits can no longer be verified"]
        differing_keys = [
            key for key in _SHARED_DATA_KEYS if first_fingerprints.get(key) != second_fingerprints.get(key)
        ]
        if have_different_pose_sources(first.metadata, second.metadata):  # The poses are part of what is compared.
            differing_keys = [key for key in differing_keys if key != "skeletons"]
        if "clips" in differing_keys:  # Every other fingerprint depends on the clips.
            differing_keys = ["clips"]
        return [f"they were trained on different {key}" for key in differing_keys]

    def _get_fingerprints(self, run: Run) -> dict[str, str] | None:
        if run.metadata.data_fingerprints:
            return run.metadata.data_fingerprints
        key = run.metadata.cache_fingerprint
        if not self._fingerprints.get(key):
            self._fingerprints[key] = self._compute_fingerprints(run)
        return self._fingerprints[key]

    def _compute_fingerprints(self, run: Run) -> dict[str, str] | None:
        """Runs of 0.2.0 store no fingerprints. Compute them from the cache, or return None if it has changed."""
        try:
            cache_reader = CacheReader(open_run_workspace(run, work=self._work), run.metadata.cache_name, partial=True)
            folds = cache_reader.manifest.protocols.get(run.metadata.protocol, [])
            if cache_reader.compute_fingerprint(folds) != run.metadata.cache_fingerprint:
                return None
            first_result = run.read_fold_result(run.require_finished_folds()[0])
            return compute_data_fingerprints(cache_reader, folds, PackSchema.parse(first_result.pack_schema))
        except InputError:
            return None


def _list_test_set_mismatches(first: RunResults, second: RunResults) -> list[str]:
    folds = find_common_folds([first, second])
    if not folds:
        return ["they have no finished fold in common"]
    pairs = [(first.fold_predictions[fold], second.fold_predictions[fold]) for fold in folds]
    if any(left.sample_names != right.sample_names for left, right in pairs):
        return ["their test clips differ"]
    if not all(np.array_equal(left.true_labels, right.true_labels) for left, right in pairs):
        return ["their test labels differ"]
    return []
