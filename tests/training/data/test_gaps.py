"""Background between labelled segments, and partly annotated recordings."""

import pytest

from tests.support.gestures import (
    TWO_EVENTS,
    build_samples,
    count_frames_by_class,
)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"lift": 40, "push": 40, "background": 100}),
        ({"gaps": "ignore"}, {"lift": 40, "push": 40, None: 100}),
        ({"ignore": "push"}, {"lift": 40, None: 40, "background": 100}),
        ({"background": "push"}, {"lift": 40, "push": 140}),
    ],
)
def test_gap_labels_follow_the_settings(settings, expected):
    job, samples = build_samples([TWO_EVENTS] * 4, settings=settings)
    assert count_frames_by_class(job, samples, 0) == expected
    assert ("gaps" in job.metadata.settings) == ("gaps" not in settings)


def test_gaps_merge_with_existing_background_class():
    job, samples = build_samples([[(20, 60, "lift"), (100, 140, "Background")]] * 4)
    assert count_frames_by_class(job, samples, 0) == {"lift": 40, "Background": 140}


def test_rounding_gaps_add_no_background_class():
    job, _ = build_samples([[(0, 89, "lift"), (90, 179, "push")]] * 4)
    assert list(job.metadata.classes) == ["lift", "push"]
    assert "gaps" not in job.metadata.settings


def list_events(starts, length=30):
    return [(start, start + length, "lift") for start in starts]


@pytest.mark.parametrize(
    ("events", "other_events", "frame_count", "unlabelled_count"),
    [
        (list_events([10], 40), list_events([10], 40), 300, 0),
        (list_events([0, 35, 70]), list_events([0, 35, 70]), 300, 0),
        (list_events([120], 40), list_events([40, 130, 220]), 300, 0),
        ([], list_events([40, 130, 220]), 300, 300),
        (list_events([20]), list_events(range(20, 300, 50)), 300, 250),
        (list_events([20, 570]), list_events(range(20, 600, 50)), 600, 520),
        (list_events([470, 520, 570]), list_events(range(20, 600, 50)), 600, 470),
        (list_events([20, 70, 120]), list_events([20, 70, 120]), 600, 450),
        (list_events(range(10, 150, 30), 20), list_events(range(10, 150, 30), 20), 300, 150),
    ],
)
def test_only_implausibly_long_gaps_stay_unlabelled(events, other_events, frame_count, unlabelled_count, caplog):
    job, samples = build_samples([events, *[other_events] * 3], frame_count=frame_count)
    assert count_frames_by_class(job, samples, 0).get(None, 0) == unlabelled_count
    assert ("c0 has no labels in frames" in caplog.text) == bool(events and unlabelled_count)
    assert samples.list_unused_clips(job.folds[0]) == ({} if events else {"c0": "has no segment labels"})
