from pathlib import Path

from hoi_pipeline.data.formats.labels.elan import read_elan
from tests.factories import write_elan_file, write_file


def test_elan_tiers_become_label_tracks_in_video_time():
    path = write_elan_file(
        Path("a.eaf"),
        {"left": [(0, 1500, "hold"), (1500, 1600, "")], "right": [(200, 900, "cut")], "notes": []},
        origin=100,
    )
    child_template = '<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="r{}" ANNOTATION_REF="a0" {}>'
    child_template += "<ANNOTATION_VALUE>{}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
    children = child_template.format(2, 'PREVIOUS_ANNOTATION="r1"', "b") + child_template.format(1, "", "a")
    tier = f'<TIER TIER_ID="phase" PARENT_REF="left">{children}</TIER>'
    write_file(path, path.read_text().replace("</TIME_ORDER>", f"</TIME_ORDER>{tier}"))
    document = read_elan(path)
    assert sorted(segment[:4] for segment in document.shift_segments(document.videos[0].origin)) == [
        (0.1, 0.85, "a", "phase"),
        (0.1, 1.6, "hold", "left"),
        (0.3, 1.0, "cut", "right"),
        (0.85, 1.6, "b", "phase"),
    ]
