"""The captions, active objects and timeline of a rendered prediction."""

from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.features.build import NO_POSES_LAYOUT, CacheSpec, build_clip
from hoi_pipeline.pipeline.reporting import drawing, render


@pytest.fixture
def render_prediction(monkeypatch):
    """Return a function that renders 4 frames of two people, and returns the images and the labels of each frame."""
    joints = np.zeros((4, 2, len(NO_POSES_LAYOUT.names), 2), np.float32) + np.array([[[150, 200]], [[500, 200]]])
    joints[:2, 1] = np.nan
    skeleton = Skeleton.measured(joints, NO_POSES_LAYOUT, units="px")
    clip = build_clip(Clip(id="a", fps=1, size=(640, 480)), skeleton, Boxes.of(), None, CacheSpec())
    images = []
    frame_labels = []
    monkeypatch.setattr(render, "write_video", lambda path, frames: images.extend(image for _, image in frames))
    monkeypatch.setattr(drawing, "draw_labels", lambda image, labels: frame_labels.append(labels))

    def render_frames(prediction):
        render.render_clip(Path("a.mp4"), clip, None, prediction)
        return images, frame_labels

    return render_frames


def test_each_visible_person_has_a_caption_and_an_active_object(render_prediction):
    cup = {"box": [520, 220, 560, 260], "category": "cup", "confidence": 0.8}
    people = [
        {"person": 0, "label": "clap", "top": [{"probability": 0.9}]},
        {"person": 1, "label": "drink", "top": [{"probability": 0.7}], "objects": [None, None, cup, cup]},
    ]
    _, frame_labels = render_prediction({"people": people})

    assert [label.text for label in frame_labels[0]] == ["person 0: clap 90%"]
    first_label, second_label, object_label = frame_labels[3]
    assert (second_label.text, object_label.text) == ("person 1: drink 70%", "cup 80%")
    assert first_label.anchor[0] < 150 < second_label.anchor[0] < 500
    assert object_label.color == second_label.color != first_label.color


def test_timeline_has_a_color_per_class_and_a_moving_cursor(render_prediction):
    rows = [(0, 1, "cut"), (1, 2, "stir"), (3, 4, "cut")]
    segments = [{"start_time": start, "end_time": end, "label": label, "track": "a"} for start, end, label in rows]
    images, _ = render_prediction({"segments": segments})

    pixel_rows = [image[488] for image in images]
    colors = [tuple(pixel_rows[0][x]) for x in (20, 180, 340, 500)]
    assert colors[0] == colors[3]
    assert len(set(colors)) == 3
    assert [(row == 255).all(1).argmax() // 160 for row in pixel_rows] == [0, 1, 2, 3]


@pytest.mark.parametrize("prediction", [{"people": []}, {"segments": []}])
def test_empty_prediction_is_rendered_without_labels(render_prediction, prediction):
    _, frame_labels = render_prediction(prediction)
    assert frame_labels == [[]] * 4
