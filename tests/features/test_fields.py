from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import hoi_pipeline as hoi
from hoi_pipeline.features import fields
from hoi_pipeline.features.fields import Axis, FieldSpec
from hoi_pipeline.features.storage import read_clip, write_clip
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.packing import build_pack_schema
from hoi_pipeline.training.models.batch import ClipBatch
from tests.support.appearance import add_synthetic_embeddings

CACHE_PATH = Path("hoi-work/tabled/cache/000.h5")


@pytest.fixture
def clip(table_dataset):
    hoi.build_cache(table_dataset, limit=1)
    return read_clip(CACHE_PATH)


def gather_tensors(clips, frame_indices):
    pack = Pack.from_clips(clips, build_pack_schema(clips[0]))
    frame_indices = np.tile(frame_indices, (len(clips), 1))
    person_indices = np.zeros((*frame_indices.shape, 1), int)
    return pack.gather_tensors(np.arange(len(clips)), frame_indices, person_indices, objects=True)


def test_batch_declares_the_input_fields_in_table_order():
    assert list(ClipBatch._fields) == [spec.name for spec in fields.list_input_fields()]


def test_batch_tensors_have_the_declared_types_and_ranks(clip):
    tensors = gather_tensors([clip], [-1, 0, 1])
    for spec in fields.list_input_fields():
        assert tensors[spec.name].dtype == getattr(torch, spec.dtype)
        assert tensors[spec.name].dim() == 1 + len(spec.axes)
    assert tensors["times"][0, 0] == -1
    assert not tensors["seen"][0, 0].any()


def test_added_joint_field_is_stored_packed_and_filled_where_absent(clip, monkeypatch):
    spec = FieldSpec("weights", (Axis.FRAME, Axis.PERSON, Axis.JOINT), "float32", "skeleton/weights", fill_value=1)
    monkeypatch.setattr(fields, "FIELDS", [*fields.FIELDS, spec])
    clip_without_field = read_clip(CACHE_PATH)
    weights = np.full(clip.skeleton.valid.shape, 0.5, np.float32)
    write_clip(Path("new.h5"), replace(clip, extra_arrays={"weights": weights}), "fingerprint")

    tensors = gather_tensors([read_clip(Path("new.h5")), clip_without_field], [0, -1])

    assert tensors["weights"][:, :, 0, 0].tolist() == [[0.5, 0], [1, 0]]


def test_joint_scores_default_to_one_at_valid_joints(clip):
    scored_skeleton = replace(clip.skeleton, scores=np.full(clip.skeleton.valid.shape, 0.25, np.float32))
    tensors = gather_tensors([replace(clip, skeleton=scored_skeleton), clip], [0, -1])
    assert tensors["joint_scores"][:, :, 0, 0].tolist() == [[0.25, 0], [1, 0]]


@pytest.fixture
def appearance_pack(clip):
    """A clip without embeddings, and one whose three samples cover frames 0-9, 10-29 and 30-79 of 90."""
    extra_arrays = {
        "appearance": np.broadcast_to(np.float16([1, 2, 3])[:, None, None], (3, 4, 2)),
        "appearance_valid": np.ones((3, 4), bool),
        "appearance_index": np.repeat([0, 1, 2, -1], [10, 20, 50, 10]),
    }
    embedded_clip = replace(clip, extra_arrays=extra_arrays)
    return Pack.from_clips([clip, embedded_clip], build_pack_schema(embedded_clip))


def test_batch_repeats_the_nearest_appearance_sample_only_on_request(appearance_pack):
    indices = (np.arange(2), np.tile([-1, 0, 9, 10, 79, 80], (2, 1)), np.arange(1))

    batch = appearance_pack.gather_batch(*indices, objects=False, appearance=True)

    assert len(appearance_pack.arrays["appearance"]) == 5
    assert batch.appearance[1, 1:, 0, 0].tolist() == [1, 1, 2, 3, 0]
    assert batch.appearance_valid[..., 0].int().tolist() == [[0] * 6, [0, 1, 1, 1, 1, 0]]
    assert appearance_pack.gather_batch(*indices, objects=False).appearance.shape == (2, 6, 4, 0)


def test_appearance_samples_of_a_slice_are_relative_to_its_start(appearance_pack):
    sliced_pack = appearance_pack.slice_clips(["slice"], np.array([1]), np.array([25]), np.array([41]))
    samples = sliced_pack.get_appearance_samples(0)
    assert samples.frame_indices.tolist() == [2, 10]
    assert samples.frame_counts.tolist() == [5, 11]
    assert samples.embeddings[:, 0, 0].tolist() == [2, 3]


def test_schema_without_embeddings_does_not_serialize_their_size(clip):
    assert "embedding_size" not in build_pack_schema(clip).model_dump()


def test_cache_dataset_returns_appearance_samples_and_joint_scores(table_dataset):
    add_synthetic_embeddings(table_dataset)
    item = hoi.CacheDataset(table_dataset)[0]
    assert item["appearance"].shape == (6, 4, 16)
    assert item["appearance"].dtype == torch.float32
    assert item["appearance_valid"][item["appearance_index"]].shape == (90, 4)
    assert item["joint_scores"].shape == item["valid"].shape
