from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.inference.writers import write_predictions
from tests.factories import write_file
from tests.support.label_files import DATASET_ROOT, SEGMENT_HEADER, get_segments, scan_dataset, write_prediction


def score_rows(true_rows, predicted_rows, **options):
    return hoi.score(
        write_file(Path("t.csv"), SEGMENT_HEADER + true_rows),
        write_file(Path("p.csv"), SEGMENT_HEADER + predicted_rows),
        **options,
    )


@pytest.mark.parametrize("prefix", "-+=@")
def test_score_reads_escaped_predictions(prefix):
    predicted = write_prediction(Path("p.csv"), f"{prefix}a", f"{prefix}x", f"{prefix}t")
    truth = write_file(Path("t.csv"), f"clip,start,end,label,track\n{prefix}a,20,60,{prefix}x,{prefix}t")
    assert f"'{prefix}x" in predicted.read_text()
    assert set(hoi.score(truth, predicted)["metrics"].values()) == {100}


def test_score_counts_predictions_in_gaps_as_errors():
    metrics = score_rows("a,30,70,x", "a,0,100,x")["metrics"]
    assert (metrics["accuracy"], metrics["f1@25"], metrics["f1@50"]) == (40, 100, 0)
    assert score_rows("a,30,70,x", "a,0,100,x", gaps="ignore")["metrics"]["accuracy"] == 100
    assert score_rows("a,30,100,x", "a,30,90,x")["metrics"]["accuracy"] == 90


def test_score_adds_no_background_to_full_coverage():
    result = score_rows("a,0,50,background\na,50,100,x", "a,0,100,x")
    assert (result["background"], result["metrics"]["f1@50"]) == (None, pytest.approx(200 / 3))
    with pytest.raises(InputError, match="Predict every frame"):
        score_rows("a,0,100,x", "a,0,90,x")


def test_score_decides_one_unit_for_both_tables():
    assert score_rows("a,0.0,4.0,x", "a,0,2.5,x\na,2.5,4,y")["metrics"]["accuracy"] == 62.5
    with pytest.raises(InputError, match="seems to be in frames"):
        score_rows("a,0,120,x", "a,0,4.5,x")
    predicted = write_prediction(Path("own.csv"))
    with pytest.raises(InputError, match="frames or seconds"):
        hoi.score(write_file(Path("t.csv"), SEGMENT_HEADER + "a,2,6,pour"), predicted)
    truth = write_file(Path("t.csv"), "clip,start_time,end_time,label\na,2,6,pour")
    assert hoi.score(truth, predicted)["metrics"]["accuracy"] == 100


@pytest.mark.parametrize(("true_id", "predicted_id"), [("7", "007"), ("007", "7")])
def test_score_restores_leading_zeros(true_id, predicted_id):
    assert score_rows(f"{true_id},0,50,x", f"{predicted_id},0,50,x")["metrics"]["accuracy"] == 100


def test_score_counts_a_clip_without_predictions_as_missed():
    result = score_rows("a,50,100,x\nb,50,100,x", "a,50,100,x")
    assert (result["metrics"]["accuracy"], result["clips_without_predictions"]) == (75, ["b"])
    with pytest.raises(InputError, match="has nothing for b"):
        score_rows("a,50,100,x\nb,50,100,x", "a,50,100,x\nB,50,100,x")
    write_predictions(Path("empty.csv"), {"clips": [{"clip": "a", "segments": []}]})
    assert hoi.score("t.csv", "empty.csv")["metrics"]["accuracy"] == 50


def test_score_matches_background_rows_to_predicted_gaps():
    metrics = score_rows("a,0,20,background\na,20,60,x\na,60,100,background", "a,20,60,x")["metrics"]
    assert set(metrics.values()) == {100}


def test_free_text_may_overlap_and_is_not_scored():
    text = "clip,start,end,label,track\na,20,60,pour,action\na,0,50,dark,comments\na,10,70,blurred,comments"
    assert len(get_segments(scan_dataset({"segments.csv": text}))["a"]) == 3
    assert hoi.score(DATASET_ROOT / "segments.csv", write_prediction(Path("p.csv")))["metrics"]["accuracy"] == 100
