"""The paired bootstrap, against intervals that are known analytically."""

import math

import numpy as np
import pytest

from hoi_pipeline.pipeline.reporting.bootstrap import compute_paired_differences
from hoi_pipeline.pipeline.reporting.results import ClipPrediction
from hoi_pipeline.training.runs.records import EvaluationSample

CLASSES = ["drink", "call"]


def build_predictions(correct_flags, segments_per_clip=1):
    """Return predictions of samples of class 0. Each flag states whether the segments of one clip are correct."""
    return [
        ClipPrediction(
            fold=1,
            sample=EvaluationSample(f"{clip_index}-{start}", str(clip_index), (start, start + 1)),
            true_labels=np.array([[0]]),
            predicted_labels=np.array([[0 if is_correct else 1]]),
        )
        for clip_index, is_correct in enumerate(correct_flags)
        for start in range(segments_per_clip)
    ]


def compare_runs(before_flags, after_flags, segments_per_clip=1):
    before = build_predictions(before_flags, segments_per_clip)
    after = build_predictions(after_flags, segments_per_clip)
    return compute_paired_differences([before], [after], CLASSES)[0]


@pytest.mark.parametrize("segments_per_clip", [1, 5])
def test_interval_matches_normal_approximation_over_recordings(segments_per_clip):
    # Of 1000 recordings, 200 improve, 100 degrade, 400 stay correct and 300 stay incorrect.
    before_flags = np.repeat([False, True, True, False], [200, 100, 400, 300])
    after_flags = np.repeat([True, False, True, False], [200, 100, 400, 300])
    half_width = 100 * 1.96 * math.sqrt((0.3 - 0.1**2) / 1000)

    difference = compare_runs(before_flags, after_flags, segments_per_clip)

    assert (difference.support, difference.before, difference.after) == (1000 * segments_per_clip, 50, 60)
    assert difference.lower_bound == pytest.approx(10 - half_width, abs=0.3)
    assert difference.upper_bound == pytest.approx(10 + half_width, abs=0.3)


def test_identical_runs_have_a_narrow_interval_around_zero():
    correct_flags = [True, False] * 500
    difference = compare_runs(correct_flags, correct_flags)
    # An unpaired interval would be about 4.4 points on each side.
    assert -0.3 < difference.lower_bound < 0 < difference.upper_bound < 0.3


@pytest.mark.parametrize(("clip_count", "is_significant"), [(2, False), (20, True)])
def test_unanimous_gain_is_significant_only_with_enough_recordings(clip_count, is_significant):
    difference = compare_runs([False] * clip_count, [True] * clip_count)
    assert difference.gain == 100
    assert (difference.lower_bound > 0) == is_significant


def test_seeds_are_averaged_and_classes_without_samples_are_omitted():
    before = [build_predictions([True] * 4), build_predictions([False] * 4)]
    differences = compute_paired_differences(before, [build_predictions([True] * 4)], CLASSES)
    assert [(row.name, row.support, row.before, row.after) for row in differences] == [
        ("all actions", 4, 50, 100),
        ("drink", 4, 50, 100),
    ]
