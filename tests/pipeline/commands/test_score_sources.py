import json
from pathlib import Path

import pytest

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.commands.score import score
from tests.factories import write_elan_file, write_file
from tests.support.label_files import build_activitynet, build_timeline_task, write_prediction

FRAME_LABELS = ["background"] * 20 + ["pour"] * 40 + ["background"] * 40
LABEL_FILES = {
    "a.csv": "from_s,to_s,type\n2,6,pour\n",
    "boris.csv": "Behavior,Behavior type,Start (s),Stop (s),Media file name\npour,STATE,2,6,C:\\v\\a.mp4\n",
    "database.json": build_activitynet({"a": ("training", [(2, 6, "pour")])}),
    "export.json": json.dumps([build_timeline_task("/data/upload/1/0a1b2c3d-a.mp4", [(21, 60, "pour")])]),
    "groundTruth/a.txt": "\n".join(FRAME_LABELS),
    "results/a": "### Frame level recognition: ###\n" + " ".join(FRAME_LABELS),
}


def write_labels(directory, name):
    path = Path(directory, name)
    if name == "a.eaf":
        return write_elan_file(path, {"hands": [(2000, 6000, "pour")]})
    return write_file(path, LABEL_FILES[name])


@pytest.mark.parametrize("name", [*LABEL_FILES, "a.eaf"])
def test_every_format_scores_as_file_and_as_directory(name):
    path = write_labels("labels", name)
    table_path = write_prediction(Path("predicted.csv"))
    for source in (path, path.parent):
        assert score(source, table_path)["metrics"] == score(table_path, table_path)["metrics"]
        assert score(table_path, source, fps=10)["metrics"] == score(table_path, table_path)["metrics"]


def test_seconds_and_frames_need_fps():
    paths = [write_labels("data", name) for name in ("a.eaf", "results/a")]
    with pytest.raises(InputError, match="--fps"):
        score(*paths)
    assert score(*paths, fps=5)["metrics"] != score(*paths, fps=10)["metrics"]


def test_bundle_selects_clips_and_background_is_excluded():
    write_labels("data", "groundTruth/a.txt")
    write_file(Path("data/groundTruth/b.txt"), "pour\n")
    results_directory = write_labels("out", "results/a").parent
    with pytest.raises(InputError, match="nothing for b"):
        score("data", results_directory)
    result = score(write_file(Path("data/splits/test.split1.bundle"), "a.txt\n"), results_directory)
    assert (result["clips"], result["background"]) == (1, "background")


def test_two_files_that_name_no_clip_are_compared():
    paths = [write_elan_file(Path(name), {"hands": [(0, 900, "pour")]}) for name in ("truth.eaf", "predicted.eaf")]
    result = score(*paths)
    assert (result["clips"], result["clips_without_predictions"]) == (1, [])
