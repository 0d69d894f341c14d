import os
from pathlib import Path

import pytest

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from tests.factories import write_file


@pytest.fixture
def dataset():
    """A dataset that is stored in the default workspace."""
    for name in ("poses/a.csv", "videos/a.mp4", "labels/a.eaf", "notes.csv"):
        write_file(Path("data", name), "content")
    location = {"name": "data", "built_in": False, "root": str(Path("data").absolute()), "relative_root": "../../data"}
    write_file(Path("hoi-work/data/settings/dataset.json"), location)
    write_file(Path("hoi-work/data/runs/first/run.json"), {})
    return Path("data")


@pytest.mark.parametrize("output", ["mine.mp4", "sub/../mine.mp4", "absent/../mine.mp4", "soft.mp4", "hard.mp4"])
def test_input_is_never_overwritten(output):
    source = write_file(Path("mine.mp4"), "video")
    Path("sub").mkdir()
    os.symlink(source, "soft.mp4")
    os.link(source, "hard.mp4")
    with pytest.raises(InputError, match=r"is the input mine\.mp4"):
        check_output_paths([output], inputs=[source], overwrite=True)


@pytest.mark.parametrize("output", ["data/poses/a.csv", "data/videos/a.mp4", "data/labels/a.eaf", "target.mp4"])
def test_dataset_source_file_is_never_overwritten(dataset, output):
    os.symlink(write_file(Path("target.mp4"), "video").absolute(), dataset / "videos/linked.mp4")
    with pytest.raises(InputError, match="is a source file of the dataset"):
        check_output_paths([output], overwrite=True)


@pytest.mark.parametrize("output", ["data/segments.csv", "data/Clips.CSV", "data/labels/b.csv", "data/videos/b.mp4"])
def test_new_output_must_not_become_a_source_file(dataset, output):
    with pytest.raises(InputError, match="would be read as a source file"):
        check_output_paths([output], overwrite=True)


def test_dataset_is_protected_without_a_workspace():
    write_file(Path("other/poses/a.csv"), "content")
    with pytest.raises(InputError, match="is a source file"):
        check_output_paths([write_file(Path("other/clips.csv"), "clip")], overwrite=True)


@pytest.mark.parametrize("name", ["cache/a.h5", "settings/dataset.json", "runs/first/run.json", "runs/first/fold-1/a"])
def test_stored_file_is_never_overwritten(dataset, name):
    with pytest.raises(InputError, match="is reserved"):
        check_output_paths([Path("hoi-work/data", name)], overwrite=True)


def test_existing_output_needs_overwrite_only_outside_the_workspace(dataset):
    workspace_paths = [write_file(Path("hoi-work", name), "old") for name in ("out.csv", "data/runs/first/report.html")]
    check_output_paths([*workspace_paths, "data/videos/a.eaf", "data/new.csv"])
    check_output_paths(["data/notes.csv"], overwrite=True)
    for workspace in (None, "."):
        with pytest.raises(InputError, match="Pass --overwrite"):
            check_output_paths(["data/notes.csv"], workspace=workspace)


def test_colliding_outputs_are_rejected():
    with pytest.raises(InputError, match="would be the same file"):
        check_output_paths(["out-Take.eaf", "out-take.eaf"])
