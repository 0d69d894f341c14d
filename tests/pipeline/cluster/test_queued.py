"""Which queued tasks a resubmission reuses, and how Slurm's output is parsed."""

import pytest

from hoi_pipeline.pipeline.cluster import jobs, slurm
from hoi_pipeline.pipeline.cluster.queued import QueueSnapshot

DETECT_BATCH = slurm.SlurmBatch("detect", ["detect"], {}, 2, [0, 1])
CACHE_BATCH = slurm.SlurmBatch("build-cache", ["build-cache"], {}, 2, [0, 1])
TRAIN_BATCH = slurm.SlurmBatch("train", ["train"], {})


@pytest.fixture
def load_queue(tmp_path, monkeypatch):
    def load_snapshot(changes, previously_active=()):
        jobs.record_job(tmp_path, "9", DETECT_BATCH, [])
        jobs.record_job(tmp_path, "10", CACHE_BATCH, ["9"])
        jobs.record_job(tmp_path, "11", TRAIN_BATCH, ["10"])
        states = dict.fromkeys(["9_0", "9_1"], "RUNNING|None")
        states |= dict.fromkeys(["10_0", "10_1", "11"], "PENDING|Dependency")
        queue = {task_id: tuple(state.split("|")) for task_id, state in (states | changes).items() if state}
        monkeypatch.setattr(slurm, "read_queue", lambda: queue)
        monkeypatch.setattr(slurm, "read_final_states", lambda task_ids: {})
        return QueueSnapshot(jobs.describe_jobs(tmp_path), set(previously_active))

    return load_snapshot


def test_valid_dependency_chain_is_reused(load_queue):
    queue = load_queue({"9_0": "COMPLETED|None"}, previously_active=["9_0"])
    assert queue.match_batch(DETECT_BATCH, []).covered_shards == {0, 1}
    assert queue.match_batch(CACHE_BATCH, ["9_1"]).reusable == ["10_0", "10_1"]
    assert queue.match_batch(TRAIN_BATCH, ["10_0", "10_1"]).reusable == ["11"]


@pytest.mark.parametrize("state", ["FAILED|", "OUT_OF_MEMORY|", "CANCELLED|", "PENDING|PartitionTimeLimit", None])
def test_all_stages_after_a_failed_task_are_replaced(load_queue, state):
    queue = load_queue({"9_0": state})
    assert queue.match_batch(DETECT_BATCH, []).reusable == ["9_1"]
    assert queue.match_batch(CACHE_BATCH, ["9_1"]).to_cancel == ["10_0", "10_1"]
    assert queue.match_batch(TRAIN_BATCH, []).to_cancel == ["11"]


def test_tasks_that_do_not_wait_for_a_new_shard_are_replaced(load_queue):
    queue = load_queue({"9_0": None, "9_1": None, "10_0": "RUNNING|None", "10_1": "PENDING|Resources"})
    assert queue.match_batch(CACHE_BATCH, []).reusable == ["10_0", "10_1"]
    matches = queue.match_batch(CACHE_BATCH, ["12"])
    assert matches.superseded == ["10_0"]
    assert matches.to_cancel == ["10_1"]


def test_dependency_names_an_array_only_if_it_needs_all_its_tasks(load_queue):
    dependencies = load_queue({}).compress_ids(["9_1", "10_0", "10_1", "12"])
    assert slurm.build_sbatch_command(dependencies, ["11"])[-1] == "--dependency=afterok:9_1:10:12,afterany:11"


def test_accounting_rows_are_expanded(monkeypatch):
    monkeypatch.setattr(slurm, "_run_command", lambda command: "9_0|FAILED\n9_[1,3-4%8]|CANCELLED by 1000\n")
    expected = {"9_0": "FAILED"} | dict.fromkeys(["9_1", "9_3", "9_4"], "CANCELLED")
    assert slurm.read_final_states(["9_0"]) == expected


def test_missing_squeue_raises_only_if_the_queue_is_required(tmp_path, monkeypatch):
    jobs.record_job(tmp_path, "11", TRAIN_BATCH, [])
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [task["state"] for task in jobs.describe_jobs(tmp_path)] == ["ENDED"]
    with pytest.raises(slurm.SlurmError, match="squeue is not on PATH"):
        jobs.describe_jobs(tmp_path, require_queue=True)
