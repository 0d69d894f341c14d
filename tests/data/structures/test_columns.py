import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.data.structures.skeleton import Skeleton

ROW_COUNT = 4
JOINTS = np.arange(1.0, 17).reshape(ROW_COUNT, 2, 2)
BOXES = Boxes.of(("cup",), box=JOINTS, box3d=np.arange(24))
SKELETON = Skeleton.measured(JOINTS[:, None], Layout.parse({"names": ["head", "hip"]}), units="px")
POSES = PoseDetections(
    source="poses.csv", frame_count=9, frame=np.arange(ROW_COUNT), joints=JOINTS, listed_frames=np.arange(9)
)


def add_depth_column(record, depth):
    record_class = dataclasses.make_dataclass(
        "RecordWithDepth", ["depth"], bases=(type(record),), frozen=True, kw_only=True
    )
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return record_class(depth=depth, **values)


@pytest.mark.parametrize("record", [BOXES, SKELETON, POSES], ids=["boxes", "skeleton", "poses"])
@given(split_index=st.integers(0, ROW_COUNT))
def test_extra_column_survives_indexing_and_concatenation(record, split_index):
    expected = add_depth_column(record, np.arange(ROW_COUNT))
    parts = [expected[:split_index], expected[split_index:]]
    assert parts[0].depth.tolist() == list(range(split_index))
    actual = type(record).concatenate(parts)
    np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


def test_concatenate_fills_missing_box3d_with_nan():
    actual = Boxes.concatenate([BOXES, Boxes.of(("cup",), box=[0, 0, 1, 1])])
    np.testing.assert_equal(actual.box3d, [*BOXES.box3d, np.full(6, np.nan)])


def test_concatenate_rejects_partial_column_without_fill_value():
    with pytest.raises(ValueError, match="`pixels`"):
        Skeleton.concatenate([SKELETON, dataclasses.replace(SKELETON, pixels=None)])


def test_extra_joint_column_survives_padding_and_layout_conversion():
    skeleton = add_depth_column(SKELETON, JOINTS[:, None, :, 0])
    actual = skeleton.pad_frames(6).to_layout(Layout.parse({"names": ["hip", "neck", "head"]}))
    assert actual.depth.shape == (6, 1, 3)
    np.testing.assert_equal(actual.depth, actual.joints[..., 0])
