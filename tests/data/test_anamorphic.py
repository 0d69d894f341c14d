from fractions import Fraction

import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.inputs import read_inputs
from hoi_pipeline.pipeline.stages.corrections import Corrections
from hoi_pipeline.pipeline.stages.detect import DetectStage, detect
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests import factories
from tests.support.video_metadata import write_video


def write_clip(root, clip_id, joint="32,24", **video_options):
    video = write_video(root / "videos" / f"{clip_id}.mp4", **video_options)
    poses = factories.write_file(root / "poses" / f"{clip_id}.csv", f"frame,joint,x,y\n0,nose,{joint}\n")
    return Clip(id=clip_id, video=video, poses=(poses,))


@pytest.mark.parametrize(
    ("joint", "box"), [("32,24", "16,12,32,24"), ("0.5,0.5", "0.25,0.25,0.5,0.5")], ids=["pixels", "fractions"]
)
def test_user_coordinates_are_scaled_to_display_pixels(tmp_path, joint, box):
    clip = write_clip(tmp_path, "a", joint, sample_aspect_ratio=Fraction(2))
    objects = factories.write_file(tmp_path / "objects" / "a.csv", f"frame,category,x1,y1,x2,y2\n0,cup,{box}\n")
    clip = Clip(id=clip.id, video=clip.video, poses=clip.poses, objects=(objects,))
    inputs = read_inputs(DirectoryDataset("dataset", tmp_path), clip, "provided", None)
    assert inputs.timeline.size == (128, 48)
    assert inputs.skeleton.pixels[0, 0, 0] == pytest.approx([64, 24])
    assert inputs.boxes.box[0] == pytest.approx([32, 12, 64, 24])


def test_only_mirrored_and_anamorphic_detections_become_stale(tmp_path, monkeypatch):
    root = tmp_path / "dataset"
    write_clip(root, "ordinary")
    write_clip(root, "rotated", rotation=90)
    write_clip(root, "mirrored", hflip=True)
    anamorphic_clip = write_clip(root, "anamorphic", sample_aspect_ratio=Fraction(2))
    with monkeypatch.context() as previous_release:
        previous_release.setattr(Corrections, "tag_geometry", lambda _, video_hash, video: video_hash)
        assert detect(root, detector="demo-colours", exact=True).done == 4
    stage = DetectStage(open_workspace(root))
    states = stage.get_clip_states(stage.workspace.catalog.clips)
    assert {clip_id for clip_id, state in states.items() if state == "stale"} == {"mirrored", "anamorphic"}
    assert detect(root).done == 2

    anamorphic_clip.video.unlink()
    assert detect(root).skipped == 4
    with pytest.raises(InputError, match="anamorphic is missing"):
        read_inputs(stage.workspace.dataset, anamorphic_clip, "detected", stage.get_output_path("anamorphic"))
