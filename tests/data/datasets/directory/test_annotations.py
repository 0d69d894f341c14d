import re
from pathlib import Path

import pytest

from tests import factories
from tests.factories import write_file, write_table
from tests.support.label_files import DATASET_ROOT, SEGMENT_HEADER, get_segments, scan_dataset, write_prediction


def get_spans(catalog):
    return {clip_id: [row[:2] for row in rows] for clip_id, rows in get_segments(catalog).items()}


def write_poses(name, frame_count=100):
    write_table(
        DATASET_ROOT / "poses" / name, "frame,joint,x,y", [(frame, "head", 10, 20) for frame in range(frame_count)]
    )


@pytest.mark.parametrize("row", ["0.0,4.0", "0,4"])
def test_integers_with_fractions_are_seconds(row):
    catalog = scan_dataset({"labels/a.csv": f"start,end,label\n{row},x", "labels/b.csv": "start,end,label\n0,4.5,x"})
    assert get_segments(catalog) == {"a": [(0, 4, "x", "action", True)], "b": [(0, 4.5, "x", "action", True)]}


def test_frames_with_fractions_are_rejected():
    catalog = scan_dataset({"labels/a.csv": "start,end,label\n0,90,x", "labels/b.csv": "start,end,label\n0,4.5,x"})
    assert "start_frame" in catalog.problems[0]


@pytest.mark.parametrize("source", ["clips.csv", "video", "poses"])
def test_integers_that_fit_as_seconds_are_rejected(source):
    if source == "video":
        factories.write_video(DATASET_ROOT / "videos/a.mp4", factories.generate_noise_images(60))
    if source == "poses":
        write_poses("a.csv")
    catalog = scan_dataset(
        {"segments.csv": SEGMENT_HEADER + "a,0,1,x\na,1,2,y"}, ["a"] if source == "clips.csv" else []
    )
    assert re.search("frames or seconds.*start_frame.*start_time", catalog.problems[0])


def test_one_typing_error_does_not_turn_seconds_into_frames():
    rows = "a,0,4,x\nb,0,5,x\nc,0,6,x\nd,0,60,x"
    assert "frames or seconds" in scan_dataset({"segments.csv": SEGMENT_HEADER + rows}, "abcd").problems[0]


@pytest.mark.parametrize(
    ("text", "is_timed"),
    [
        (SEGMENT_HEADER + "a,2,5,x\nb,40,45,x", False),
        (SEGMENT_HEADER + "a,2.0,5.0,x\nb,40.0,45.0,x", False),
        ("clip,start_frame,end_frame,label\na,2,5,x", False),
        ("clip,start_time,end_time,label\na,2,5,x", True),
    ],
)
def test_lengths_or_column_names_decide_the_unit(text, is_timed):
    assert get_segments(scan_dataset({"segments.csv": text}))["a"] == [(2, 5, "x", "action", is_timed)]


def test_lost_leading_zeros_are_restored():
    catalog = scan_dataset(
        {"segments.csv": SEGMENT_HEADER + "7,0,50,x\n10.0,0,60,x\n100,0,70,x"}, ["007", "010", "100"]
    )
    assert get_spans(catalog) == {"007": [(0, 50)], "010": [(0, 60)], "100": [(0, 70)]}


@pytest.mark.parametrize(
    ("names", "clip_ids", "expected"),
    [
        (["7"], ["07", "007"], "could be any of"),
        (["7", "007"], ["007"], "both '7' and '007'"),
        (["take2"], ["anna/take2", "ben/take2"], "could be any of"),
        (["a", "Take 2"], ["a", "take_02"], "lacks: Take 2"),
        (["a", "5.1E+08"], ["a", "0510175411"], "lacks: 5.1E+08"),
        (["a", "x", "y"], ["a", "b", "c"], "lacks: x, y"),
    ],
)
def test_ambiguous_or_misspelled_clip_names_are_problems(names, clip_ids, expected):
    catalog = scan_dataset({"segments.csv": SEGMENT_HEADER + "".join(f"{name},0,50,x\n" for name in names)}, clip_ids)
    assert expected in catalog.problems[0]


def test_labels_do_not_go_to_a_clip_in_another_directory():
    write_poses("anna/take2.csv")
    write_poses("ben/take1.csv")
    files = {
        f"labels/{name}.csv": f"start,end,label\n0,{end},x"
        for name, end in (("anna/take2", 50), ("ben/take2", 60), ("ben/take1", 70))
    }
    catalog = scan_dataset(files, [])
    assert get_spans(catalog) == {"take2": [(0, 50)], "take1": [(0, 70)]}
    assert any("lacks: ben/take2" in note for note in catalog.notes)


BORIS_8 = (
    "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type,Start (s),Stop (s),"
    "Media file name\n"
)


BORIS_7 = "Time,Media file path,Total length,Subject,Behavior,Status\n3,{0},{1},,x,START\n5,{0},{1},,x,STOP\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BORIS_8 + "o,player #1:a.mp4,2.000,10,,x,STATE,3,5,a.mp4", {"a": [(1, 3)]}),
        (BORIS_8 + "o,player #1:a.mp4,-2,10,,x,STATE,-1,1,Not found", {"a": [(1, 3)]}),
        ("Player #1,a.mp4\nTime offset (s),2.0\n\n" + BORIS_7.format("a.mp4", 10), {"a": [(1, 3)]}),
        (BORIS_8 + "o,player #1:a.mp4;b.mp4|player #2:c.mp4,1,10;10|20,,x,STATE,13,15,b.mp4", {"b": [(2, 4)]}),
        (BORIS_8 + "o,player #1:a.mp4;b.mp4,0,10;10,,x,STATE,8,12,a.mp4", {"a": [(8, 10)], "b": [(0, 2)]}),
        (BORIS_8 + "a,player #1:a.mp4;c.mp4,0,10;10,,x,STATE,8,12,a.mp4", {"a": [(8, 10)]}),
    ],
)
def test_boris_times_are_converted_to_video_time(text, expected):
    assert get_spans(scan_dataset({"labels/study.csv": text})) == expected


@pytest.mark.parametrize("preamble", ["Player #1,intro.mp4\nPlayer #1,a.mp4\nPlayer #1,outro.mp4\n\n", ""])
def test_later_boris_video_without_durations_is_rejected(preamble):
    catalog = scan_dataset({"labels/study.csv": preamble + BORIS_7.format("a.mp4", 14)})
    assert "several videos" in catalog.problems[0]


def scan_subjects(subjects_by_clip):
    rows = [
        f"{clip_id},,0,10,{subject},x,STATE,1,3,{clip_id}.mp4\n"
        for clip_id, subjects in zip("ab", subjects_by_clip, strict=True)
        for subject in subjects
    ]
    return scan_dataset({"labels/study.csv": BORIS_8 + "".join(rows)})


@pytest.mark.parametrize(
    ("subjects_by_clip", "expected"),
    [
        ((["P1"], ["P2"]), ("action",)),
        ((["P1", ""], ["P2"]), ("action", "subject")),
        ((["child", "parent"], ["child"]), ("child", "parent")),
        ((["child"], ["child"]), ("child",)),
    ],
)
def test_boris_subjects_are_tracks_only_as_roles(subjects_by_clip, expected):
    catalog = scan_subjects(subjects_by_clip)
    assert (catalog.problems, catalog.tracks) == ([], expected)


def test_boris_pairs_with_individual_names_are_rejected():
    assert "P1, P2, P3, P4" in scan_subjects((["P1", "P2"], ["P3", "P4"])).problems[0]


def test_elan_uses_the_time_origin_of_the_clips_video():
    path = factories.write_elan_file(DATASET_ROOT / "labels/side.eaf", {"hands": [(1000, 3000, "pour")]}, origin=2000)
    front = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///front.mp4" MIME_TYPE="video/mp4"/>'
    write_file(path, path.read_text().replace("<HEADER>", f"<HEADER>{front}"))
    assert get_spans(scan_dataset({}, ["side"])) == {"side": [(3, 5)]}
    path.rename(path.with_stem("other"))
    assert "TIME_ORIGIN" in scan_dataset({}, ["other"]).problems[0]


@pytest.mark.parametrize("name", ["a.eaf", "a.csv"])
def test_nul_in_a_label_is_a_problem(name):
    factories.write_elan_file(DATASET_ROOT / "labels/b.eaf", {"hands": [(0, 900, "x\0" if name == "a.eaf" else "x")]})
    files = {"labels/a.csv": BORIS_8 + "o,,0,10,,x\0y,STATE,1,3,a.mp4"} if name == "a.csv" else {}
    assert "line" in scan_dataset(files).problems[0]


SAVED_BY_ELAN = ("</HEADER>", '<PROPERTY NAME="lastUsedAnnotationId">3</PROPERTY></HEADER>')


WITHOUT_DIGEST = ("<PROPERTY NAME=.hoi.*?</PROPERTY>", "")


@pytest.mark.parametrize(
    ("substitutions", "is_ground_truth"),
    [
        ([], False),
        ([SAVED_BY_ELAN, ('"ts', '"slot'), ('"a1"', '"a9"')], False),
        ([WITHOUT_DIGEST], False),
        ([(">pour<", ">stir<")], True),
        ([('"6000"', '"6100"')], True),
        ([('AUTHOR="hoi-pipeline"', 'AUTHOR="Ada"')], True),
        ([WITHOUT_DIGEST, SAVED_BY_ELAN], True),
    ],
)
def test_predicted_elan_files_are_ground_truth_only_once_edited(substitutions, is_ground_truth):
    text = write_prediction(Path("a.eaf")).read_text()
    for pattern, replacement in substitutions:
        text = re.sub(pattern, replacement, text)
    catalog = scan_dataset({"labels/a.eaf": text})
    assert bool(get_segments(catalog)) == is_ground_truth
    assert any("unedited" in note for note in catalog.notes) != is_ground_truth


def test_predicted_table_is_ground_truth_only_without_its_probabilities():
    text = write_prediction(Path("a.csv"), label="-x").read_text()
    assert "`predict` writes" in scan_dataset({"labels/a.csv": text}).problems[0]
    reviewed = re.sub(r"(?m),[^,\n]*$", "", text)
    assert get_segments(scan_dataset({"labels/a.csv": reviewed}))["a"][1] == (20, 60, "-x", "action", False)
