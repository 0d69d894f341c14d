"""Cohen's kappa of `score`, against hand-computed values."""

from pathlib import Path

import pytest

import hoi_pipeline as hoi
from tests.factories import write_table

# The confusion matrix is [[20, 5], [10, 15]]: observed agreement 0.7, chance agreement 0.5 * 0.6 + 0.5 * 0.4 = 0.5.
TRUE_ROWS = [(0, 25, "cut", "left"), (25, 50, "stir", "left")]
PREDICTED_ROWS = [(0, 20, "cut", "left"), (20, 40, "stir", "left"), (40, 50, "cut", "left")]


def score_rows(true_rows, predicted_rows, **options):
    for name, rows in (("true.csv", true_rows), ("predicted.csv", predicted_rows)):
        write_table(Path(name), "clip,start_frame,end_frame,label,track", [("a", *row) for row in rows])
    return hoi.score("true.csv", "predicted.csv", **options)


def test_kappa_matches_hand_computed_value_and_is_symmetric():
    assert score_rows(TRUE_ROWS, PREDICTED_ROWS)["kappa"] == pytest.approx(0.4)
    assert score_rows(PREDICTED_ROWS, TRUE_ROWS)["kappa"] == pytest.approx(0.4)


def test_kappa_counts_gaps_as_background_unless_ignored():
    true_rows = [(25, 50, "stir", "left")]
    predicted_rows = [(20, 40, "stir", "left")]
    assert score_rows(true_rows, predicted_rows)["kappa"] == pytest.approx(0.4)
    assert score_rows(true_rows, PREDICTED_ROWS, gaps="ignore")["kappa"] == pytest.approx(0)


def test_constant_label_track_does_not_inflate_kappa():
    constant_row = (0, 50, "hold", "right")
    result = score_rows([*TRUE_ROWS, constant_row], [*PREDICTED_ROWS, constant_row])
    assert result["kappa"] == pytest.approx(0.4)
    assert result["kappa_by_track"] == {"left": pytest.approx(0.4), "right": None}
