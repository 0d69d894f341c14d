import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets import ntu
from hoi_pipeline.errors import InputError
from tests.factories import format_kinect_text, generate_kinect_body, write_file

ACTOR_ID = 72057594037944738
OTHER_ID = 72057594037944734


def read_generated_skeleton(frames, newline="\n"):
    path = write_file(Path("a.skeleton"), format_kinect_text(frames, newline))
    return ntu.Ntu60("ntu60", Path()).read_skeleton(Clip(id="a", poses=(path,)))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_body_ids_equal_as_floats_remain_distinct(newline):
    frames = [
        [(ACTOR_ID, generate_kinect_body(frame_index, -1, 0.3)), (OTHER_ID, generate_kinect_body(frame_index, 1))][
            :: (-1) ** frame_index
        ]
        for frame_index in range(20)
    ]
    skeleton = read_generated_skeleton(frames, newline)
    assert (skeleton.joints[:, 0, :, 0] < 0).all()
    assert (skeleton.joints[:, 1, :, 0] > 0).all()
    assert skeleton.pixels[3, 0] == pytest.approx(generate_kinect_body(3, -1, 0.3)[:, 5:7], abs=1e-3)


def test_wide_and_short_body_tracks_are_dropped_and_counted():
    chair = generate_kinect_body(0, 2) * [5, 0.3, 1, 1, 1, 1, 1]
    skeleton = read_generated_skeleton(
        [
            [(1, chair), (ACTOR_ID, generate_kinect_body(frame_index))]
            + [(3, generate_kinect_body(frame_index, 1))] * (frame_index < 3)
            for frame_index in range(20)
        ]
    )
    assert (skeleton.joints.shape[1], skeleton.dropped_body_count) == (1, 2)
    assert skeleton.joints[0, 0] == pytest.approx(generate_kinect_body()[:, :3], abs=1e-5)


def test_two_bodies_with_highest_motion_are_kept():
    skeleton = read_generated_skeleton(
        [
            [
                (body_id, generate_kinect_body(frame_index, body_id, sway))
                for body_id, sway in enumerate((0.01, 0.4, 0.2))
            ]
            for frame_index in range(20)
        ]
    )
    assert (skeleton.joints[0, :, :, 0].mean(1).round().tolist(), skeleton.dropped_body_count) == ([1, 2], 1)


def test_empty_frames_and_invalid_joints_are_masked():
    invalid_body = generate_kinect_body()
    invalid_body[3] = np.nan
    invalid_body[4] = 0
    skeleton = read_generated_skeleton([[], [], [(ACTOR_ID, invalid_body)], [], [(OTHER_ID, generate_kinect_body())]])
    assert skeleton.valid.sum((1, 2)).tolist() == [0, 0, 23, 0, 25]
    assert skeleton.joints.shape[1] == 1
    assert np.isfinite(skeleton.joints).all()


@pytest.mark.parametrize("retained_fraction", [0.3, 0.995])
def test_truncated_file_is_rejected(retained_fraction):
    text = format_kinect_text([[(ACTOR_ID, generate_kinect_body())]] * 2)
    path = write_file(Path("a.skeleton"), text[: int(retained_fraction * len(text))])
    with pytest.raises(InputError, match=r"a\.skeleton is truncated"):
        ntu.Ntu60("ntu60", Path()).read_skeleton(Clip(id="a", poses=(path,)))


def test_split_sizes_match_published_counts(shared, monkeypatch):
    """The performers of each setup are not published, so sessions are generated to match the published counts."""
    missing_list_path = shared / "ntu" / "NTU_RGBD120_samples_with_missing_skeletons.txt"
    listed_sessions = {
        (int(clip_id[1:4]), int(clip_id[9:12]))
        for clip_id in missing_list_path.read_text().split()
        if len(clip_id) == 20 and clip_id[0] == "S"
    }

    def generate_sessions(setups, performers, expected_counts):
        selected_sessions = {(setup, performer) for setup, performer in listed_sessions if setup in setups}
        for (is_training, parity), count in expected_counts.items():
            candidates = [
                (setup, performer)
                for setup in setups
                for performer in performers
                if (performer in ntu.TRAINING_PERFORMERS, setup % 2) == (is_training, parity)
            ]
            selected_sessions |= set(
                [pair for pair in candidates if pair not in selected_sessions][
                    : count - len(selected_sessions & set(candidates))
                ]
            )
        return selected_sessions

    ntu60_sessions = generate_sessions(
        range(1, 18), range(1, 41), {(True, 0): 50, (True, 1): 62, (False, 0): 22, (False, 1): 24}
    )
    extension_sessions = generate_sessions(
        range(18, 33), range(1, 107), {(True, 0): 32, (True, 1): 32, (False, 0): 48, (False, 1): 48}
    )
    names = [
        f"S{setup:03}C{camera:03}P{performer:03}R{repetition:03}A{action + 60 * (setup > 17):03}.skeleton"
        for (setup, performer), camera, repetition, action in itertools.product(
            ntu60_sessions | extension_sessions, (1, 2, 3), (1, 2), range(1, 61)
        )
    ]
    entries = [SimpleNamespace(name=name, path=name) for name in names] + [
        SimpleNamespace(name=missing_list_path.name, path=missing_list_path)
    ]
    monkeypatch.setattr(ntu, "walk_files", lambda root: entries)
    sizes = {
        (dataset_class.class_count, name): (len(fold.train), len(fold.test))
        for dataset_class in (ntu.Ntu60, ntu.Ntu120)
        for name, (fold,) in dataset_class("ntu", Path()).scan().protocols.items()
    }
    assert sizes == {
        (60, "cross-subject"): (40_091, 16_487),
        (60, "cross-view"): (37_646, 18_932),
        (60, "hoi-cross-subject"): (18_693, 7_675),
        (60, "hoi-cross-view"): (17_526, 8_842),
        (120, "cross-subject"): (63_026, 50_919),
        (120, "cross-setup"): (54_468, 59_477),
    }
