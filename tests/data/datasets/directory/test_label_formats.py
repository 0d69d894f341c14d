import json

import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.annotations import collect_segments, read_subsets
from hoi_pipeline.data.notes import collect_usage
from tests.data.datasets.directory.test_matching import write_workbook
from tests.factories import write_elan_file, write_file
from tests.support.label_files import DATASET_ROOT, build_activitynet, build_timeline_task, scan_dataset

BORIS_HEADER = "Observation id,Subject,Behavior,Behavioral category,Behavior type,Start (s),Stop (s),Media file name\n"
POUR_AND_STIR = [(1, 3, "pour", "action"), (4, 6, "stir", "action")]


def scan_segments(files, clip_ids=("a",)):
    catalog = scan_dataset(files, clip_ids)
    assert catalog.problems == []
    return {clip.id: [segment[:4] for segment in clip.segments] for clip in catalog.clips if clip.segments}


def collect_reports():
    with collect_usage() as usage:
        collect_segments(DATASET_ROOT, [Clip(id=name, frames=100, fps=10) for name in "ab"], [], [])
    return " ".join([*usage.unused_content, *usage.unused_files.values()])


def build_aggregated_export(*events):
    rows = [
        f"o,{subject},{label},{category},STATE,{start},{end},a.mp4\n" for subject, label, category, start, end in events
    ]
    return {"labels/study.csv": BORIS_HEADER + "".join(rows)}


def build_tabular_export(events, playlist=("a",), total_length=10):
    preamble = "".join(f"Player #1,{name}.mp4\n" for name in playlist)
    rows = [
        f"{time},{playlist[-1]}.mp4,{total_length},{label},{modifier},{status}\n"
        for time, label, modifier, status in events
    ]
    header = "\nTime,Media file path,Total length,Behavior,Modifier 1,Status\n"
    return {"labels/study.csv": preamble + header + "".join(rows)}


def test_concurrent_boris_categories_are_tracks():
    files = build_aggregated_export(
        ("", "stand", "posture", 0, 6), ("", "pour", "hands", 1, 3), ("", "stir", "hands", 4, 8)
    )
    expected = [(0, 6, "stand", "posture"), (1, 3, "pour", "hands"), (4, 8, "stir", "hands")]
    assert scan_segments(files) == {"a": expected}


def test_sequential_boris_categories_are_one_track():
    files = build_aggregated_export(("", "stand", "posture", 0, 3.05), ("", "pour", "hands", 3, 5))
    assert scan_segments(files) == {"a": [(0, 3, "stand", "action"), (3, 5, "pour", "action")]}


def test_boris_tracks_combine_subject_and_category():
    files = build_aggregated_export(
        ("child", "sit", "posture", 0, 6), ("child", "pour", "hands", 1, 3), ("parent", "stir", "hands", 2, 8)
    )
    assert scan_dataset(files).tracks == ("child hands", "child posture", "parent hands")


def test_overlap_of_one_frame_is_a_problem():
    files = build_aggregated_export(("", "pour", "hands", 1, 3.1), ("", "stir", "hands", 3, 5))
    assert "another behavioral category" in scan_dataset(files).problems[0]


def test_millisecond_overlap_is_trimmed():
    events = [
        (1, "pour", "", "START"),
        (3.001, "stir", "", "START"),
        (3.002, "pour", "", "STOP"),
        (5, "stir", "", "STOP"),
    ]
    expected = [(1, 3.001, "pour", "action"), (3.001, 5, "stir", "action")]
    assert scan_segments(build_tabular_export(events)) == {"a": expected}


def test_boris_events_are_paired_by_modifier():
    events = [(1, "hold", "cup", "START"), (2, "hold", "spoon", "START")]
    events += [(4, "hold", "cup", "STOP"), (5, "hold", "spoon", "STOP")]
    assert scan_segments(build_tabular_export(events)) == {"a": [(1, 5, "hold", "action")]}
    assert "Modifiers" in collect_reports()


@pytest.mark.parametrize(("clip_ids", "total_length", "start"), [(["a"], 14, 5), (["intro", "a"], 20, 11)])
def test_boris_7_playlist_uses_clip_durations(clip_ids, total_length, start):
    events = [(start, "pour", "", "START"), (start + 2, "pour", "", "STOP")]
    files = build_tabular_export(events, ("intro", "a"), total_length)
    assert scan_segments(files, clip_ids) == {"a": POUR_AND_STIR[:1]}


def test_boris_media_not_found_is_no_video():
    text = "Source,Behavior,Behavior type,Time,Media file name\n"
    text += "player #1:a.mp4,pour,START,0.000,not found\nplayer #1:a.mp4,pour,STOP,2.000,a.mp4\n"
    assert scan_segments({"labels/study.csv": text}) == {"a": [(0, 2, "pour", "action")]}


def test_boris_workbook_has_an_observation_on_each_worksheet():
    header = BORIS_HEADER.strip().split(",")
    worksheets = {
        name: [
            header,
            [name, "", "pour", "", "STATE", 1, 3, f"{name}.mp4"],
            [name, "", "stir", "", "STATE", 4, 6, f"{name}.mp4"],
        ]
        for name in "ab"
    }
    write_workbook(DATASET_ROOT / "labels/study.xlsx", **worksheets)
    assert scan_segments({}, "ab") == {"a": POUR_AND_STIR, "b": POUR_AND_STIR}


@pytest.mark.parametrize(
    ("stir_start", "expected"), [(4000, POUR_AND_STIR), (2000, [(1, 3, "pour", "pour"), (2, 6, "stir", "stir")])]
)
def test_elan_tiers_without_values_are_labels(stir_start, expected):
    tiers = {"pour": [(1000, 3000, "")], "stir": [(stir_start, 6000, "")], "default": [(0, 500, "")]}
    write_elan_file(DATASET_ROOT / "labels/a.eaf", tiers)
    assert scan_segments({}) == {"a": expected}
    assert "'default'" in collect_reports()


def test_elan_tier_with_values_in_another_file_is_no_label():
    write_elan_file(DATASET_ROOT / "labels/a.eaf", {"hands": [(1000, 3000, "pour")]})
    write_elan_file(DATASET_ROOT / "labels/b.eaf", {"hands": [(1000, 3000, "")]})
    assert scan_segments({}, "ab") == {"a": [(1, 3, "pour", "hands")]}
    assert "'hands'" in collect_reports()


@pytest.mark.parametrize("tier_name", ["speech", "A_words", "Anna"])
def test_transcript_tier_does_not_block_caching(tier_name, cli):
    transcript = [(500, 1500, "Okay."), (9000, 14000, "okay")]
    write_elan_file(DATASET_ROOT / "labels/a.eaf", {"hands": [(1000, 3000, "pour")], tier_name: transcript})
    poses = "frame,joint,x,y\n" + "".join(f"{frame},head,10,20\n" for frame in range(100))
    assert (1, 3, "pour", "hands") in scan_segments({"poses/a.csv": poses})["a"]
    cli("build-cache", "--dataset", DATASET_ROOT, "--objects", "none")
    assert len(list(DATASET_ROOT.parent.rglob("a.h5"))) == 1


@pytest.mark.parametrize("path", ["groundTruth/a.txt", "labels/a.txt"])
@pytest.mark.parametrize("labels", [("background", "pour", "stir"), ("0", "1", "2")])
def test_frame_wise_labels(path, labels):
    text = f"{labels[0]}\r\n" * 20 + f"{labels[1]}\r\n" * 50 + f"{labels[2]}\r\n" * 30
    segments = scan_segments({path: text, "mapping.txt": "0 background\n1 pour\n2 stir\n"})
    assert segments == {"a": [(0, 20, "background", "action"), (20, 70, "pour", "action"), (70, 100, "stir", "action")]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("pour\n" * 50, "50 labels, but a has 100"), ("pour\n\npour\n", "line 2 is empty"), ("poor\n" * 100, "mapping")],
)
def test_invalid_frame_wise_labels_are_problems(text, expected):
    assert expected in scan_dataset({"groundTruth/a.txt": text, "mapping.txt": "0 pour\n"}).problems[0]


@pytest.mark.parametrize("clip_id", ["a", "v_a"])
def test_activitynet_segments_and_subsets(clip_id):
    text = build_activitynet({"a": ("Training", [(1, 3, "pour"), (4, 6, "stir"), (7, 7, "stir")])})
    assert scan_segments({"labels/study.json": text}, [clip_id]) == {clip_id: POUR_AND_STIR}
    assert read_subsets(DATASET_ROOT, [Clip(id=clip_id)]) == {clip_id: "training"}
    assert "no frame" in collect_reports()


@pytest.mark.parametrize(
    "url", ["/data/upload/1/0a1b2c3d-a.mp4", "/data/local-files/?d=study%2Fa.mp4", "s3://bucket/a.mp4?signature=1"]
)
def test_label_studio_ranges_count_from_1_and_include_their_end(url):
    text = json.dumps([build_timeline_task(url, [(11, 30, "pour"), (41, 60, "stir")])])
    assert scan_segments({"labels/export.json": text}) == {"a": [(10, 30, "pour", "hands"), (40, 60, "stir", "hands")]}


def test_label_studio_json_min():
    row = {"video": "a.mp4", "hands": [{"ranges": [{"start": 11, "end": 30}], "timelinelabels": ["pour"]}]}
    assert scan_segments({"labels/export.json": json.dumps([row])}) == {"a": [(10, 30, "pour", "hands")]}


def test_label_studio_uses_the_latest_submitted_annotation():
    task = build_timeline_task("a.mp4", [(1, 9, "stir")])
    (later,) = build_timeline_task("a.mp4", [(11, 30, "pour")])["annotations"]
    task["annotations"] += [later | {"updated_at": "2026-02"}, {"was_cancelled": True, "updated_at": "2026-03"}]
    assert scan_segments({"labels/export.json": json.dumps([task])}) == {"a": [(10, 30, "pour", "hands")]}
    assert "several annotations" in collect_reports()


@pytest.mark.parametrize(
    "text",
    [
        "from;to;type\n1.0;3.0;pour\n4.0;6.5;stir\n",
        "From (s),To (s),Behaviour\n1,3,pour\n4,6.5,stir\n",
        "start,end,action,type,to\n1,3,pour,x,cup\n4,6.5,stir,x,pot\n",
    ],
)
def test_generic_column_names(text):
    assert scan_segments({"labels/a.csv": text}) == {"a": [(1, 3, "pour", "action"), (4, 6.5, "stir", "action")]}


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", '{"project": {"vid_list": ["1"]}}'), ("a.csv", "# Exported using VGG Image Annotator\n")],
)
def test_via_is_refused_by_name(name, text):
    assert "(VIA)" in scan_dataset({f"labels/{name}": text}).problems[0]


def test_other_json_is_reported_but_no_problem():
    write_file(DATASET_ROOT / "annotations/instances.json", '{"images": [], "annotations": []}')
    assert scan_segments({}) == {}
    assert "neither ActivityNet" in collect_reports()
