from pathlib import Path

import numpy as np
import pytest
import torch

import hoi_pipeline as hoi
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.data import packing
from hoi_pipeline.training.data.pack import Pack
from tests.factories import write_table_dataset


@pytest.fixture
def cache_paths(tmp_path):
    hoi.build_cache(write_table_dataset(tmp_path / "tabled", subjects=2, takes=1))
    return sorted(Path("hoi-work/tabled/cache").glob("*.h5"))


@pytest.fixture
def pack(cache_paths):
    clips = [read_clip(path) for path in cache_paths]
    return Pack.from_clips(clips, packing.build_pack_schema(clips[0]))


def gather_batch(pack, clip_index):
    return pack.gather_batch(np.array([clip_index]), np.arange(-1, 4)[None], np.arange(2), objects=True)


def test_gathering_reads_no_value_from_the_device(pack):
    # A meta tensor has no values, so a synchronisation raises.
    batch = gather_batch(pack.upload_if_fits(torch.device("meta")), 0)
    assert all(tensor.is_meta for tensor in batch)
    assert [tensor.shape for tensor in batch] == [tensor.shape for tensor in gather_batch(pack, 0)]


@pytest.mark.parametrize(("free_bytes", "expected_type"), [(1 << 30, "cuda"), (1000, "cpu")])
def test_pack_stays_on_the_host_if_too_large(pack, monkeypatch, free_bytes, expected_type):
    monkeypatch.setattr("hoi_pipeline.training.data.pack._measure_free_gpu_bytes", lambda device: free_bytes)
    assert pack.upload_if_fits(torch.device("cuda")).device.type == expected_type


def test_fixed_slot_count_covers_every_clip(pack):
    pack.get_clip_field("seen", 0)[:, 1:] = False
    assert gather_batch(pack, 0).boxes.shape[2] == 1
    assert gather_batch(pack.with_fixed_slot_count(), 0).boxes.shape[2] == 2


def test_processes_and_threads_write_the_same_pack(cache_paths, pack, monkeypatch):
    schema = pack.columns.with_values(filter_objects=True)
    monkeypatch.setattr(packing, "_CLIPS_PER_CHUNK", 1)
    packing.write_pack(Path("threads"), cache_paths, schema, lambda count: None)
    monkeypatch.setattr(packing, "_MIN_CLIPS_FOR_PROCESSES", 1)
    packing.write_pack(Path("processes"), [path.resolve() for path in cache_paths], schema, lambda count: None)
    np.testing.assert_equal(packing.map_pack(Path("processes")), packing.map_pack(Path("threads")))
