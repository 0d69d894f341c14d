"""Per-person prediction, summaries and drafts, on generated people."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.formats.labels.elan import read_elan
from hoi_pipeline.pipeline.inference.predict import Model
from tests import factories

FRAME_COUNT = 90
PAIR_OPTIONS = ("--poses", "pair.csv", "--objects", "boxes.csv", "--image-size", "1280x480", "--per-person")


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def write_pair(dataset, second_person_frames=range(FRAME_COUNT)):
    """Write the clips 000 (drink, with a cup) and 001 (call, with a phone) side by side."""
    poses = []
    boxes = []
    for person, (clip_id, frames) in enumerate([("000", range(FRAME_COUNT)), ("001", second_person_frames)]):
        offset = 640 * person
        for row in read_rows(dataset / f"poses/{clip_id}.csv"):
            if int(row["frame"]) in frames:
                poses.append((row["frame"], person, row["joint"], float(row["x"]) + offset, row["y"]))
        for row in read_rows(dataset / f"objects/{clip_id}.csv"):
            corners = (float(row["x1"]) + offset, row["y1"], float(row["x2"]) + offset, row["y2"])
            boxes.append((row["frame"], int(row["track"]) + 2 * person, row["category"], *corners))
    factories.write_table(Path("pair.csv"), "frame,person,joint,x,y", poses)
    factories.write_table(Path("boxes.csv"), "frame,track,category,x1,y1,x2,y2", boxes)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return factories.write_table_dataset(tmp_path_factory.mktemp("source") / "tabled")


@pytest.fixture(scope="module")
def recognition_run(dataset, tmp_path_factory):
    settings = {"epochs": 20, "members": 1, "width": 16}
    return hoi.run(dataset, work=tmp_path_factory.mktemp("work"), settings=settings).run


@pytest.fixture(scope="module")
def segmentation_run(dataset, tmp_path_factory):
    settings = {"epochs": 3, "members": 1, "width": 16, "gaps": "ignore"}
    return hoi.run(dataset, work=tmp_path_factory.mktemp("work"), task="segmentation", settings=settings).run


@pytest.fixture
def unlabelled_dataset(dataset):
    """The clips 022 and 023 have no segments."""
    root = shutil.copytree(dataset, Path("data"))
    lines = (root / "segments.csv").read_text().splitlines()
    (root / "segments.csv").write_text("\n".join(line for line in lines if not line.startswith(("022", "023"))))
    return root


def test_each_person_gets_their_own_label_and_active_object(recognition_run, dataset, cli):
    write_pair(dataset)
    result = cli("predict", recognition_run, *PAIR_OPTIONS, "--summary", "--json")
    (clip,) = result["clips"]
    tracks_by_label = {
        person["label"]: {entry["track"] for entry in person["objects"] if entry} for person in clip["people"]
    }
    assert tracks_by_label == {"drink": {1}, "call": {3}}
    assert "label" not in clip
    labels = {person["person"]: person["label"] for person in clip["people"]}
    episodes = {(labels[row["person"]], row["object"], row["hand"]) for row in result["summary"]["object_use"]}
    assert episodes == {("drink", "cup", "right"), ("call", "phone", "right")}


@pytest.mark.parametrize("run_fixture", ["recognition_run", "segmentation_run"])
def test_single_person_gets_the_prediction_of_the_clip(run_fixture, dataset, request):
    model = hoi.load(request.getfixturevalue(run_fixture))
    files = {"poses": dataset / "poses/000.csv", "objects": dataset / "objects/000.csv"}
    (clip,) = model.predict(**files)["clips"]
    (person,) = model.predict(**files, per_person=True)["clips"][0]["people"]
    for key in ("top", "objects", "segments"):
        assert person.get(key) == clip.get(key)


def test_segments_cover_only_the_frames_in_which_a_person_is_present(segmentation_run, dataset, cli):
    write_pair(dataset, [*range(10, 20), *range(23, 40), *range(70, 80)])
    people = cli("predict", segmentation_run, *PAIR_OPTIONS, "--json")["clips"][0]["people"]
    person = max(people, key=lambda person: person["start"])
    frames = [frame for segment in person["segments"] for frame in range(segment["start"], segment["end"])]
    assert (person["start"], person["end"], frames) == (10, 80, [*range(10, 40), *range(70, 80)])


def test_every_output_format_separates_people(recognition_run, dataset, cli):
    write_pair(dataset, range(10, FRAME_COUNT))
    for output_name in ("out.csv", "out.eaf", "out.json"):
        text = cli("predict", recognition_run, *PAIR_OPTIONS, "-o", output_name)
    cli("predict", recognition_run, *PAIR_OPTIONS, "-o", "frames", "--format", "ms-tcn", "--render", "renders")
    assert "person 1 (frames 10 to 90): call" in text
    people = json.loads(Path("out.json").read_text())["clips"][0]["people"]
    assert [len(person["objects"]) for person in people] == [FRAME_COUNT] * 2
    rows = [(row["person"], row["start"], row["label"]) for row in read_rows("out.csv")]
    assert rows == [("0", "0", "drink"), ("1", "10", "call")]
    tiers = {segment.track: segment.label for segment in read_elan(Path("out.eaf")).segments}
    assert tiers == {"person 0: action": "drink", "person 1: action": "call"}
    assert Path("frames/groundTruth/pair-person-1.txt").read_text().split() == ["background"] * 10 + ["call"] * 80
    assert Path("renders/pair.mp4").stat().st_size


def test_summary_agrees_with_segments_and_is_written_beside_output(segmentation_run, dataset, cli):
    arguments = ("predict", segmentation_run, dataset, "--summary", "-o", "out.json")
    assert "Object use:" in cli(*arguments)
    result = json.loads(Path("out.json").read_text())
    segments_by_clip = {clip["clip"]: clip["segments"] for clip in result["clips"]}
    bout_rows = result["summary"]["bouts"]
    assert {(row["clip"], row["label"]) for row in bout_rows} >= {
        (clip_id, label) for clip_id in segments_by_clip for label in ("drink", "call")
    }
    for row in bout_rows:
        bouts = [segment for segment in segments_by_clip[row["clip"]] if segment["label"] == row["label"]]
        total_seconds = sum(bout["end"] - bout["start"] for bout in bouts) / 30
        expected = [len(bouts), total_seconds, None, None]
        if bouts:
            expected[2:] = [total_seconds / len(bouts), bouts[0]["start"] / 30]
        values = [row[key] for key in ("bouts", "total_seconds", "mean_seconds", "latency_seconds")]
        assert values == pytest.approx(expected, abs=1e-4)
    assert len(read_rows("out-bouts.csv")) == len(bout_rows)
    assert [row["object"] for row in read_rows("out-object-use.csv")] == ["cup", "phone"] * 6
    Path("out.json").unlink()
    assert "out-bouts.csv already exists" in cli(*arguments, status=2)


def edit_draft(path):
    path.write_text(path.read_text().replace("</ANNOTATION_VALUE>", " corrected</ANNOTATION_VALUE>"))


def test_drafts_are_written_for_unlabelled_clips_and_never_over_corrections(segmentation_run, unlabelled_dataset, cli):
    arguments = ("predict", segmentation_run, unlabelled_dataset, "--unlabelled")
    drafts = {clip_id: Path(path) for clip_id, path in cli(*arguments, "--json")["drafts"].items()}
    assert drafts == {clip_id: Path(f"data/labels/{clip_id}.eaf") for clip_id in ("022", "023")}
    assert "--overwrite" in cli(*arguments, status=2)
    edit_draft(drafts["022"])
    corrected_text = drafts["022"].read_text()
    assert list(cli(*arguments, "--overwrite", "--json")["drafts"]) == ["023"]
    drafts["023"].write_text("a truncated file")
    result = cli(*arguments, "--overwrite", "--json")
    assert (result["clips"], "were edited" in result["warnings"][-1]) == ([], True)
    assert [path.read_text() for path in drafts.values()] == [corrected_text, "a truncated file"]


def test_draft_that_is_edited_during_prediction_is_kept(segmentation_run, unlabelled_dataset, monkeypatch):
    model = hoi.load(segmentation_run)
    path = Path(model.predict(unlabelled_dataset, unlabelled=True)["drafts"]["023"])
    predict_clip = Model._predict_clip

    def edit_and_predict(*arguments, **options):
        edit_draft(path)
        return predict_clip(*arguments, **options)

    monkeypatch.setattr(Model, "_predict_clip", edit_and_predict)
    assert list(model.predict(unlabelled_dataset, unlabelled=True, overwrite=True)["drafts"]) == ["022"]
    assert "corrected" in path.read_text()


def test_unlabelled_requires_a_dataset_directory(segmentation_run, dataset, cli):
    arguments = ("predict", segmentation_run, "--unlabelled")
    assert "dataset directory" in cli(*arguments, "--poses", dataset / "poses", status=2)
    assert "Omit --per-person" in cli(*arguments, dataset, "--per-person", status=2)
