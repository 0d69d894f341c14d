import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.factories import write_file
from tests.support.cluster import RUN_ARGUMENTS, SHELL_METACHARACTER_NAME

FAKE_SRUN = 'srun() { shift; "$@"; }'


def list_task_counts(jobs):
    return [(job["stage"], job["tasks"]) for job in jobs]


def test_dry_run_scripts_complete_the_pipeline_and_quote_names(video_dataset, cli):
    directory = shutil.move(video_dataset, SHELL_METACHARACTER_NAME)
    write_file(Path("site.yaml"), f"partition: gpu\ncpu_partition: cpu\ntime: 2:00:00\nsetup:\n  - {FAKE_SRUN}")
    submit_options = ("--shards", 2, "--gpus", 1, "--site", "site.yaml", "--dry-run", "--json")
    run_arguments = (*RUN_ARGUMENTS, "--dataset", directory, "--name", SHELL_METACHARACTER_NAME)
    arguments = ("submit", *submit_options, "--", *run_arguments)
    jobs = cli(*arguments)["jobs"]
    assert list_task_counts(jobs) == [("settle", 1), ("detect", 2), ("build-cache", 2), ("train", 1)]
    for directive in ("--gres=gpu:1", "--partition=gpu"):
        assert [directive in job["script"] for job in jobs] == [True, True, False, True]
    assert not list(Path("hoi-work").glob("*/settings"))

    for job in jobs:
        for task_index in range(job["tasks"]):
            environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(task_index)}
            subprocess.run(["bash", "-c", job["script"]], env=environment, check=True)
    escaped_name = SHELL_METACHARACTER_NAME.replace("%", "%25")
    assert Path("hoi-work", escaped_name, "runs", escaped_name, "fold-1").is_dir()
    assert cli(*arguments)["jobs"] == []

    next(Path("hoi-work").glob("*/cache/0003.h5")).unlink()
    assert list_task_counts(cli(*arguments)["jobs"]) == [("build-cache", 1), ("train", 1)]


def test_submit_divides_a_sweep_into_shards(table_dataset, cli):
    cli("build-cache", "--dataset", table_dataset)
    write_file(Path("sweep.yaml"), "seeds: [0, 1, 2]")
    jobs = cli("submit", "--shards", 2, "--dry-run", "--json", "--", "train", "--sweep", "sweep.yaml")["jobs"]
    assert list_task_counts(jobs) == [("train", 2)]
    assert "--sweep=sweep.yaml" in jobs[0]["script"]


def test_submit_rejects_invalid_training_settings(video_dataset, cli):
    assert "epochs" in cli("submit", "--dry-run", "--", "run", "--dataset", video_dataset, "epocs=3", status=2)


def run_detect_script(cli, dataset, setup_lines):
    write_file(Path("site.yaml"), json.dumps({"setup": setup_lines}))
    arguments = ("detect", "--detector", "demo-colours", "--exact", "--limit", 2, "--dataset", dataset)
    script = cli("submit", "--site", "site.yaml", "--dry-run", "--json", "--", *arguments)["jobs"][-1]["script"]
    environment = os.environ | {"SLURM_ARRAY_TASK_ID": "0"}
    return subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, check=False)


def test_shard_with_failed_clips_succeeds(video_dataset, cli):
    write_file(min(video_dataset.glob("videos/*")), "broken")
    process = run_detect_script(cli, video_dataset, [FAKE_SRUN])
    assert process.returncode == 0, process.stderr
    assert "1 failed" in process.stdout


@pytest.mark.parametrize(
    ("module", "source", "expected_status"),
    [
        ("typer", "raise ImportError('injected')", 1),
        ("h5py", "import os; os.kill(os.getpid(), 9)", 137),
    ],
)
def test_crashed_shard_fails(video_dataset, cli, module, source, expected_status):
    write_file(Path("faults", f"{module}.py"), source)
    process = run_detect_script(
        cli, video_dataset, [FAKE_SRUN, f"export PYTHONPATH={Path('faults').resolve()}:$PYTHONPATH"]
    )
    assert process.returncode == expected_status


def test_shard_fails_if_srun_fails(video_dataset, cli):
    assert run_detect_script(cli, video_dataset, ["srun() { return 1; }"]).returncode == 1
