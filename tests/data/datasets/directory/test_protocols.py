from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests.factories import write_file, write_table
from tests.support.label_files import build_activitynet, scan_dataset


def scan_table(header, *rows):
    write_file(Path("own/clips.csv"), "\n".join([header, *rows, ""]))
    return DirectoryDataset("own", Path("own")).scan()


def write_poses(path, x):
    return write_table(Path(path), "frame,joint,x,y", [(frame, "head", x + frame, 20) for frame in range(3)])


@pytest.mark.parametrize(
    "title",
    ["Participant ID", "participantID", "actor", "Performer", "Subject No.", "person_id", "Proband", "Animal ID"],
)
def test_subject_column_synonyms_are_recognized(title):
    catalog = scan_table(f"clip,label,{title}", "a,x,1", "b,x,2")
    assert catalog.protocols == {"cross-subject": [Fold(["b"], ["a"]), Fold(["a"], ["b"])]}


@pytest.mark.parametrize("title", ["set", "Partition", "train/test", "subset"])
def test_split_column_synonyms_are_recognized(title):
    assert scan_table(f"clip,label,{title}", "a,x,Test", "b,x,train").protocols["split"] == [Fold(["b"], ["a"])]


@pytest.mark.parametrize(
    ("title", "test_value", "train_value"),
    [("is_test", "1", "0"), ("isTrain", "FALSE", "TRUE"), ("Test set", "yes", "no")],
)
def test_boolean_column_defines_the_split(title, test_value, train_value):
    catalog = scan_table(f"clip,{title},label", f"a,{test_value},x", f"b,{train_value},x")
    assert catalog.protocols["split"] == [Fold(["b"], ["a"])]


def test_subject_column_takes_precedence_over_its_synonyms():
    catalog = scan_table("clip,label,Animal ID,subject", "a,x,7,1", "b,x,7,2")
    assert [clip.subject for clip in catalog.clips] == ["1", "2"]


def test_every_unused_column_is_named():
    catalog = scan_table("clip,Set,Who Did It,c,d,e,f,", "a,1,anna,,,,,x")
    assert "unused columns: `Set`, `Who Did It`, `c`, `d`, `e`, `f`, column 8." in catalog.notes[0]


@pytest.mark.parametrize("blank", ["", "n/a", "?"])
def test_blank_subject_is_an_error(blank):
    (problem,) = scan_table("clip,label,subject", "a,x,1", "b,x,2", f"c,x,{blank}").problems
    assert "`subject` is blank for 1 labelled clips (c)" in problem


def test_blank_split_is_an_error():
    (problem,) = scan_table("clip,label,split", "a,x,train", "b,x,test", "c,x,", "unlabelled,,").problems
    assert "1 clips are on neither side of `split`: c." in problem


def test_blank_view_removes_cross_view_protocol():
    catalog = scan_table("clip,label,view", "a,x,1", "b,x,2", "c,x,")
    assert list(catalog.protocols) == ["random"]
    assert any("`view` is blank for 1 labelled clips (c)" in note for note in catalog.notes)


@pytest.mark.parametrize("subjects", [["", "", ""], ["1", "2", "3"]])
@pytest.mark.parametrize("unlabelled_id", "abc")
def test_unlabelled_clip_is_in_no_fold(subjects, unlabelled_id):
    labelled_ids = sorted(set("abc") - {unlabelled_id})
    write_table(
        Path("own/segments.csv"), "clip,start_frame,end_frame,label", [(name, 0, 9, "x") for name in labelled_ids]
    )
    catalog = scan_table("clip,subject", *map(",".join, zip("abc", subjects, strict=True)))
    for fold in next(iter(catalog.protocols.values())):
        assert len(fold.test) == 1
        assert sorted(fold.train + fold.test) == labelled_ids
    assert catalog.notes[-1].endswith(f"neither trained nor tested on: {unlabelled_id}.")


@pytest.mark.parametrize("column", ["subject", "view"])
def test_leave_one_out_excludes_groups_and_copies_of_test_clips(column):
    write_file(Path("own/videos/b.mp4"), "same")
    write_file(Path("own/videos/d.mp4"), "same")
    catalog = scan_table(
        f"clip,label,{column},group", "a,x,1,Take1", "b,x,1,", "c,x,2,take01", "d,x,2,", "e,x,2,", "f,x,1,"
    )
    assert catalog.protocols[f"cross-{column}"] == [Fold(["e"], ["a", "b", "f"]), Fold(["f"], ["c", "d", "e"])]


def test_group_that_spans_all_subjects_is_an_error():
    (problem,) = scan_table("clip,label,subject,group", "a,x,1,g", "b,x,2,g").problems
    assert "shares a `group`" in problem


@pytest.mark.parametrize("column", ["subject", "group"])
@pytest.mark.parametrize("spellings", [("Take1", "take1"), ("1", "01"), ("1", "1.0"), ("P_01", "p 1")])
def test_spellings_do_not_pass_leak_check(column, spellings):
    rows = f"a,x,train,{spellings[0]}", f"b,x,test,{spellings[1]}"
    (problem,) = scan_table(f"clip,label,split,{column}", *rows).problems
    assert column in problem


def test_distinct_identifiers_are_not_merged():
    catalog = scan_table("clip,label,view", "a,x,-45", "b,x,45", "c,x,1_11", "d,x,11_1", "e,x,10", "f,x,1")
    assert not catalog.problems
    assert len(catalog.protocols["cross-view"]) == 6


def test_identical_pose_files_on_both_sides_are_an_error():
    write_poses("own/poses/a.csv", 10)
    write_poses("own/poses/b.csv", 10)
    (problem,) = scan_table("clip,label,split", "a,x,train", "b,x,test").problems
    assert "clips a, b have byte-identical files" in problem


def test_random_split_keeps_copies_together():
    for index in range(20):
        write_file(Path(f"own/videos/x/{index}.mp4"), str(index % 10))
    (fold,) = DirectoryDataset("own", Path("own")).scan().protocols["random"]
    assert len(fold.test) == 2 * len({int(name) % 10 for name in fold.test}) > 0


def test_workspace_keeps_its_random_split():
    previous = Fold([], [])
    for index in range(12):
        write_poses(f"own/poses/x/{index}.csv", 10 * index + 1)
        hoi.build_cache("own")
        (fold,) = open_workspace("own").catalog.protocols["random"]
        assert set(previous.train) <= set(fold.train)
        assert set(previous.test) <= set(fold.test)
        previous = fold
    assert previous != DirectoryDataset("own", Path("own")).scan().protocols["random"][0]


@pytest.mark.parametrize(
    ("subsets", "expected_folds"),
    [
        (("training", "validation", "testing"), [(["a"], ["b"])]),
        (("Validation", "Test", "Test"), [(["a"], ["b"])]),
        (("training", "training", "testing"), []),
    ],
)
def test_activitynet_subsets_split_the_labelled_clips(subsets, expected_folds):
    rows = [(1.0, 3.0, "pour")]
    database = build_activitynet({"a": (subsets[0], rows), "b": (subsets[1], rows), "c": (subsets[2], [])})
    catalog = scan_dataset({"labels/study.json": database}, clip_ids="abc")
    assert catalog.problems == []
    assert [(fold.train, fold.test) for fold in catalog.protocols.get("subset", [])] == expected_folds
