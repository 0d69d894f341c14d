from pathlib import Path

from hoi_pipeline.data.datasets import find_dataset_class
from tests.factories import write_file
from tests.support.built_in_datasets import scan_built_in_dataset


def test_original_nw_ucla_pairs_frames_by_number():
    directory = Path("multiview_action/view_3/a11_s01_e00")
    for number in (9, 10, 11):
        write_file(directory / f"frame_{number}_tc_{900 - number}_rgb.jpg", "")
    write_file(
        directory / "frame_10_tc_5_skeletons.txt",
        "".join(f"{body}\n" + f"0.5,0,{z},1\n" * 20 for body, z in ((1, 4), (2, 2.5))),
    )
    (clip,) = scan_built_in_dataset("nw-ucla", ".").clips
    skeleton = find_dataset_class("nw-ucla")("nw-ucla", Path()).read_skeleton(clip)
    assert (clip.label, clip.view, skeleton.valid.any((1, 2)).tolist()) == (
        "throw",
        "v03",
        [False, True, False],
    )
    assert skeleton.pixels[1, 0, 0].tolist() == [425, 240]
