import numpy as np

from hoi_pipeline.configs.layout import infer_layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.features.build import CacheSpec, build_clip
from hoi_pipeline.pipeline.inference.object_use import find_episodes
from hoi_pipeline.pipeline.inference.results import ActiveObject

LEFT_CUP = ActiveObject("cup", [390, 290, 410, 310], 1, 0.9)
RIGHT_CUP = ActiveObject("cup", [190, 290, 210, 310], 1, 0.9)
TRAY = ActiveObject("tray", [190, 290, 410, 310], 2, 0.9)


def list_episodes(active_objects, joint_names=("head", "left_hand", "right_hand")):
    joints = np.tile([[300.0, 100], [400, 300], [200, 300]], (len(active_objects), 1, 1, 1))
    skeleton = Skeleton.measured(joints, infer_layout(joint_names), units="px")
    clip = build_clip(Clip(id="a", fps=10, size=(640, 480)), skeleton, Boxes.of(), None, CacheSpec())
    episodes = [episode.to_json() for episode in find_episodes(clip, active_objects)]
    return [(episode["object"], episode["hand"], episode["start"], episode["end"]) for episode in episodes]


def test_episode_ends_at_a_change_of_hand_or_object():
    assert list_episodes([LEFT_CUP] * 20 + [RIGHT_CUP] * 20 + [TRAY] * 20) == [
        ("cup", "left", 0, 20),
        ("cup", "right", 20, 40),
        ("tray", "both", 40, 60),
    ]


def test_episode_continues_across_short_gaps_and_outliers_only():
    active_objects = [LEFT_CUP] * 10 + [None] * 3 + [RIGHT_CUP] + [LEFT_CUP] * 10 + [None] * 10 + [LEFT_CUP] * 6
    assert list_episodes(active_objects) == [("cup", "left", 0, 24), ("cup", "left", 34, 40)]


def test_hand_is_none_in_a_layout_without_hands():
    assert list_episodes([TRAY] * 5, ("nose", "ear", "tail")) == [("tray", None, 0, 5)]
