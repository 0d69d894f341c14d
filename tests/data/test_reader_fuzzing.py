"""For any file content, a reader returns a result or raises InputError."""

import contextlib
import functools
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hoi_pipeline.configs.layout import read_layout
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.formats.kinect import read_bodies
from hoi_pipeline.data.formats.labels import read_labels
from hoi_pipeline.data.formats.labels.elan import read_elan
from hoi_pipeline.data.formats.labels.table import read_segments
from hoi_pipeline.data.formats.objects import read_boxes
from hoi_pipeline.data.formats.poses import read_pose_detections
from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.data.io.video import measure_timeline
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.priors import read_prior
from tests import factories
from tests.support import box_files, label_files, pose_files


def read_skeleton(path):
    return read_pose_detections([path], "my clip").to_skeleton()


def create_file_writer(name, content):
    return lambda: factories.write_file(Path(name), content)


CASES = {
    **{
        write_poses.__name__: (write_poses, read_skeleton)
        for write_poses in (
            pose_files.write_pose_table,
            pose_files.write_alphapose,
            pose_files.write_mmpose_demo,
            pose_files.write_pyskl,
            pose_files.write_deeplabcut_csv,
            pose_files.write_openpose,
        )
    },
    **{
        name: (create_file_writer(name, content), lambda path: read_boxes(path, (100, 100)))
        for name, content in box_files.BOX_FILES.items()
    },
    "segments": (create_file_writer("a.csv", label_files.SEGMENT_TABLE), read_segments),
    "boris": (create_file_writer("a.csv", label_files.BORIS_TABULAR), lambda path: read_labels(path, "a")),
    "elan": (lambda: factories.write_elan_file(Path("a.eaf"), {"t": [(0, 9, "a")]}), read_elan),
    "kinect": (
        create_file_writer("a.skeleton", factories.format_kinect_text([[(1, factories.generate_kinect_body())]])),
        lambda path: read_bodies(path, 25, (0, 1)),
    ),
    "clips": (
        create_file_writer("clips.csv", "clip,label,split,frames,fps\na,b,train,3,30\n"),
        lambda path: DirectoryDataset("a", path.parent).scan(),
    ),
    "layout": (create_file_writer("a.yaml", "names: [a, b]\nparents: [-1, a]\npairs: [[0, 1]]\nup: y"), read_layout),
    "prior": (create_file_writer("a.yaml", "drink: [cup]\ncall: phone"), lambda path: read_prior(str(path))),
    "video": (
        lambda: factories.write_video(Path("a.mp4"), factories.generate_noise_images(2, 16, 16)),
        measure_timeline,
    ),
}
TOKENS = st.sampled_from(
    [b"", b"-1", b"1e999", b"nan", b"null", b"[]", b"{}", b'"', b",", b"\n", b"9" * 30, b":", b"\0"]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), TOKENS | st.binary(max_size=4)), min_size=1, max_size=3)


@functools.cache
def create_valid_file(case):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        CASES[case][0]()
        path = max(path for path in Path().rglob("*") if path.is_file())
        CASES[case][1](path)
        return path.name, path.read_bytes()


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(mutation=EDITS | st.binary(max_size=30))
def test_reader_succeeds_or_raises_input_error_with_path(case, mutation):
    name, content = create_valid_file(case)
    for relative_position, length, token in [] if isinstance(mutation, bytes) else mutation:
        offset = int(relative_position * len(content))
        content = content[:offset] + token + content[offset + length :]
    path = factories.write_file(Path(name).absolute(), mutation if isinstance(mutation, bytes) else content)
    try:
        CASES[case][1](path)
    except InputError as error:
        assert str(path.parent) in str(error)


@given(st.text(min_size=1), st.text(min_size=1))
def test_escape_file_name_returns_unique_path_component(first_id, second_id):
    name = escape_file_name(first_id)
    assert Path("/work", name).resolve().parent == Path("/work").resolve()
    assert len(name.encode()) <= 220
    assert (name == escape_file_name(second_id)) == (first_id == second_id)
