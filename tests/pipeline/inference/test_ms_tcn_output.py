from pathlib import Path

import pytest

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.inference.ms_tcn_output import MsTcnOutput
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from tests.factories import write_file
from tests.support.label_files import DATASET_ROOT, scan_dataset


def write_output(directory, label_tracks=("action",)):
    output = MsTcnOutput(Path(directory), label_tracks, ["pour tea", "stir"], "background")
    output.write_files({"a": [Segment(1, 3, "pour tea", label_tracks[0])]}, {"a": 4})
    return output


def test_files_have_the_layout_that_eval_py_reads():
    output = write_output("out")
    assert {path.relative_to("out").as_posix(): path.read_text() for path in output.list_paths(["a"])} == {
        "mapping.txt": "0 pour_tea\n1 stir\n2 background\n",
        "splits/test.split1.bundle": "a.txt\n",
        "groundTruth/a.txt": "background\npour_tea\npour_tea\nbackground\n",
        "results/a": "### Frame level recognition: ###\nbackground pour_tea pour_tea background\n",
    }


def test_each_of_several_tracks_has_a_directory():
    write_output("out", ("left", "right"))
    assert "pour_tea" in Path("out/left/groundTruth/a.txt").read_text()
    assert Path("out/right/groundTruth/a.txt").read_text() == "background\n" * 4


def test_ground_truth_is_never_replaced():
    output = write_output("out")
    write_file(Path("out/groundTruth/a.txt"), "stir\n" * 4)
    with pytest.raises(InputError, match="holds ground truth"):
        output.list_paths(["a"])


def test_unedited_output_is_not_ground_truth():
    write_output(DATASET_ROOT)
    assert any("not ground truth" in problem for problem in scan_dataset({}).problems)


@pytest.mark.parametrize("name", ["groundTruth/a.txt", "mapping.txt", "splits/test.split1.bundle", "labels/a.json"])
def test_label_sources_are_protected(name):
    for source_name in ("poses/a.csv", "groundTruth/b.txt", name):
        write_file(DATASET_ROOT / source_name, "x")
    with pytest.raises(InputError, match="source file"):
        check_output_paths([DATASET_ROOT / name], overwrite=True)
