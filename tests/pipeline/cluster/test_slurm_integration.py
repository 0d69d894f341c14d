import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.factories import write_file
from tests.support.cluster import RUN_ARGUMENTS, SHELL_METACHARACTER_NAME

pytestmark = pytest.mark.skipif(
    not os.environ.get("HOI_TEST_CLUSTER"), reason="`make test-cluster` runs these on a private Slurm cluster"
)


def list_tasks(cli):
    (dataset,) = cli("status", "--json")["datasets"].values()
    return dataset["jobs"]


def wait_until(cli, condition):
    deadline = time.monotonic() + 400
    while not condition(tasks := list_tasks(cli)):
        assert time.monotonic() < deadline, tasks
        # Slurm holds a requeued job for two minutes.
        for task in tasks:
            if task["reason"] == "BeginTime":
                subprocess.run(["scontrol", "update", f"JobId={task['id']}", "StartTime=now"], check=False)
        time.sleep(0.5)
    return tasks


def is_idle(tasks):
    return not any(task["active"] for task in tasks)


def test_resubmission_replaces_crashed_shard_of_running_array(video_dataset, cli):
    write_file(Path("faults/typer.py"), "raise ImportError('injected')")
    setup = [
        '[ "$SLURM_ARRAY_TASK_ID" = 0 ] && export PYTHONPATH=$PWD/faults',
        '[ "$SLURM_ARRAY_TASK_ID" = 1 ] && until [ -e release ]; do sleep 0.2; done',
    ]
    write_file(Path("site.yaml"), json.dumps({"setup": setup, "at_once": 1}))
    arguments = ("--shards", 3, "--json", "--", *RUN_ARGUMENTS, "--dataset", video_dataset, "--name", "a")
    first_jobs = {job["stage"]: job["id"] for job in cli("submit", "--site", "site.yaml", *arguments)["jobs"]}
    tasks = wait_until(cli, lambda tasks: [task["state"] for task in tasks[1:4]] == ["FAILED", "RUNNING", "PENDING"])
    assert "ImportError: injected" in tasks[1]["reason"]

    dry_run = cli("submit", "--dry-run", *arguments)
    resubmission = cli("submit", *arguments)
    assert [(job["stage"], job["tasks"]) for job in resubmission["jobs"]] == [
        ("detect", 1),
        ("build-cache", 3),
        ("train", 1),
    ]
    assert [job["script"] for job in dry_run["jobs"]] == [job["script"] for job in resubmission["jobs"]]
    obsolete_ids = [*(f"{first_jobs['build-cache']}_{index}" for index in range(3)), first_jobs["train"]]
    assert dry_run["cancelled"] == resubmission["cancelled"] == obsolete_ids
    assert cli("submit", *arguments)["jobs"] == []

    Path("release").touch()
    tasks = wait_until(cli, is_idle)
    unsuccessful_states = {task["id"]: task["state"] for task in tasks if task["state"] != "COMPLETED"}
    assert unsuccessful_states.pop(f"{first_jobs['detect']}_0") == "FAILED"
    assert set(unsuccessful_states) == set(obsolete_ids)
    assert list(Path("hoi-work").glob("*/runs/a/fold-1/weights.safetensors"))


def test_requeued_pipeline_matches_local_run(video_dataset, cli):
    directory = shutil.move(video_dataset, SHELL_METACHARACTER_NAME)
    arguments = (*RUN_ARGUMENTS, "epochs=400", "--dataset", directory, "--name", "a")
    first_jobs = cli("submit", "--shards", 3, "--json", "--", *arguments)["jobs"]
    assert cli("submit", "--shards", 3, "--json", "--", *arguments)["jobs"] == []
    wait_until(cli, lambda _: list(Path("hoi-work").glob("*/runs/a/tensorboard/fold-1/*")))
    subprocess.run(["scancel", "--signal=USR1", first_jobs[-1]["id"]], check=True)
    wait_until(cli, is_idle)
    assert {job["state"] for job in list_tasks(cli)} == {"COMPLETED"}
    assert "Stopped." in Path(list_tasks(cli)[-1]["log"]).read_text()
    cli(*arguments, "--work", "local")
    assert len({path.read_bytes() for path in Path().glob("*/*/runs/a/fold-1/weights.safetensors")}) == 1

    write_file(Path(directory, "videos/0002.mp4"), "broken")
    assert "1 clip edited (0002)" in cli("submit", "--shards", 3, "--", *arguments, status=2)
    arguments = (*arguments[:-1], "b")
    assert [job["tasks"] for job in cli("submit", "--shards", 3, "--json", "--", *arguments)["jobs"]] == [1, 1, 1]
    wait_until(cli, is_idle)
    status_text = cli("status")
    assert "0002.mp4 is truncated" in status_text
    assert "Slurm train: 1 failed" in status_text
    assert "--partial" in status_text
