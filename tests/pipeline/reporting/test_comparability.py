from types import SimpleNamespace

import pytest

from hoi_pipeline.pipeline.reporting.comparability import ComparabilityChecker


def build_results(name, weights_hash, pose_hash):
    """Return results whose skeletons differ from those of any other `name`."""
    metadata = SimpleNamespace(
        task="recognition",
        background_class=None,
        cache_fingerprint=name,
        data_fingerprints={"clips": "a", "splits": "b", "labels": "c", "skeletons": name},
        detector={"weights_hash": weights_hash, "pose_hash": pose_hash},
    )
    predictions = SimpleNamespace(sample_names=["clip"], true_labels=[0])
    run = SimpleNamespace(metadata=metadata)
    return SimpleNamespace(metadata=metadata, run=run, classes=["drink"], folds=[1], fold_predictions={1: predictions})


@pytest.mark.parametrize(
    ("weights_hash", "pose_hash", "is_comparable"),
    [("owl", "blazepose", True), ("owl", None, False), ("detr", "blazepose", False)],
)
def test_skeletons_may_differ_only_if_estimated_from_other_detections(weights_hash, pose_hash, is_comparable):
    first = build_results("first", "detr", pose_hash)
    second = build_results("second", weights_hash, pose_hash)
    expected_reasons = [] if is_comparable else ["they were trained on different skeletons"]
    assert ComparabilityChecker(None).list_mismatches(first, second) == expected_reasons
