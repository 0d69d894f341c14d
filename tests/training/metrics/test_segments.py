import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hoi_pipeline as hoi
from hoi_pipeline.training.metrics.segments import (
    VARIANTS,
    compute_edit_score,
    compute_segmentation_metrics,
    count_segment_matches,
    find_label_runs,
)
from tests.factories import write_file

LABELS = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6)), min_size=1, max_size=8).map(
    lambda runs: np.repeat(*np.transpose(runs))
)


def list_frame_sets(labels):
    return [(set(range(start, end)), label) for start, end, label in zip(*find_label_runs(labels), strict=True)]


def test_score_matches_published_evaluation_code(shared, cli):
    directory = shared / "ikea-asm"
    expected = json.loads((directory / "expected-metrics.json").read_text())
    paths = (directory / "truth.csv", directory / "stgcn-predictions.csv")
    for variant in VARIANTS:
        metrics = cli("score", *paths, "--variant", variant, "--json")["metrics"]
        f1_scores = {threshold: metrics[f"f1@{threshold}"] for threshold in ("10", "25", "50")}
        assert f1_scores == pytest.approx(expected["f1_at_k"][variant.replace("-", "")]["f1"], abs=1e-3)
    frame_keys = ("accuracy", "micro_f1", "macro_f1", "macro_recall", "weighted_f1")
    expected_values = [*(expected["frame"][key] for key in frame_keys), expected["edit"]["score"]]
    actual_values = [
        metrics[key] for key in ("accuracy", "f1_micro", "f1_macro", "macro_recall", "f1_weighted", "edit")
    ]
    assert actual_values == pytest.approx(expected_values, abs=1e-3)

    expected = expected["other_conventions"]["mstcn_with_NA_as_background"]
    metrics = hoi.score(*paths, background="NA")["metrics"]
    actual_values = [metrics[key] for key in ("f1@10", "f1@25", "f1@50", "edit")]
    assert actual_values == pytest.approx([*expected["f1"].values(), expected["edit"]], abs=1e-3)
    assert "f1@50 (pgcn)" in cli("score", *paths, "--variant", "pgcn")


def test_only_pgcn_variant_ignores_prediction_without_overlap():
    metrics = compute_segmentation_metrics([(np.zeros(100, int), np.repeat([0, 1], [60, 40]))], 2, everything=True)
    assert metrics["f1@50"] == pytest.approx(200 / 3)
    assert metrics["f1@50/pgcn"] == 100


def test_unlabelled_frames_are_ignored():
    truth = np.repeat([0, -1, 1], 5)
    assert set(compute_segmentation_metrics([(truth, np.repeat([0, 2, 1], 5))], 3, everything=True).values()) == {100}


def test_score_rejects_predictions_shorter_than_truth(cli):
    paths = [write_file(Path(f"{end}.csv"), f"clip,start,end,label\na,0,{end},x") for end in (10, 9)]
    assert "10 frames" in cli("score", *paths, status=2)


@given(LABELS, LABELS)
def test_segment_matching_agrees_with_brute_force(truth, predicted):
    predicted = np.resize(predicted, len(truth))
    true_runs = list_frame_sets(truth)
    predicted_runs = list_frame_sets(predicted)
    matched_indices = set()
    for frames, label in predicted_runs:
        ious = [
            len(frames & true_frames) / len(frames | true_frames) if label == true_label else 0
            for true_frames, true_label in true_runs
        ]
        if max(ious) >= 0.25:
            matched_indices.add(np.argmax(ious))
    match_count = len(matched_indices)
    expected = [match_count, len(predicted_runs) - match_count, len(true_runs) - match_count]
    assert count_segment_matches(truth, predicted, "ms-tcn")[1].tolist() == expected


@given(LABELS, LABELS)
def test_edit_score_agrees_with_levenshtein_recurrence(truth, predicted):
    truth = find_label_runs(truth).label
    predicted = find_label_runs(predicted).label
    costs = np.add.outer(np.arange(len(truth) + 1), np.arange(len(predicted) + 1))
    for row, column in np.ndindex(len(truth), len(predicted)):
        substitution_cost = costs[row, column] + (0 if truth[row] == predicted[column] else 1)
        costs[row + 1, column + 1] = min(costs[row, column + 1] + 1, costs[row + 1, column] + 1, substitution_cost)
    expected = 100 * (1 - costs[-1, -1] / max(len(truth), len(predicted)))
    assert compute_edit_score(truth, predicted) == pytest.approx(expected)
