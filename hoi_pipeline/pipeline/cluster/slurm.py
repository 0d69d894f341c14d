"""Plain sbatch scripts, and the Slurm commands that submit, list and cancel jobs."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from hoi_pipeline.errors import InputError

_SHARD_ARGUMENT = '--shard "$SLURM_ARRAY_TASK_ID/{}"'
# srun forwards SIGUSR1 before the time limit to the command, which saves its work and exits with 128 + SIGUSR1.
_REQUEUE_SCRIPT = """status=$?
if [ "$status" -eq 138 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 100 ]; then
    scontrol requeue "$SLURM_JOB_ID" && sleep 60
fi"""


@dataclass(frozen=True, slots=True)
class SlurmBatch:
    """One job, or an array over `shard_indices`. With `allows_failed_clips`, later jobs start even if clips fail."""

    name: str
    arguments: list[str]
    sbatch_options: dict[str, str | int]
    shard_count: int = 1
    shard_indices: list[int] = field(default_factory=list)
    allows_failed_clips: bool = False

    def render_script(self, log_directory: Path, setup_lines: tuple[str, ...], max_concurrent_tasks: int) -> str:
        lines = [
            "#!/bin/bash",
            *self._render_directives(log_directory, max_concurrent_tasks),
            *setup_lines,
            "export HF_HUB_OFFLINE=1  # submit has downloaded the weights",
            'export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"',
            "export SLURM_EXPORT_ENV=ALL  # srun passes on this environment, even after sbatch --export=NONE",
        ]
        # Python and srun also exit with 1 when they fail, so the script must not translate that status.
        if self.allows_failed_clips:
            lines.append("export HOI_ALLOW_FAILED_CLIPS=1  # exit with 0 if only clips failed")
        lines += [
            f"cd {shlex.quote(str(Path.cwd()))} || exit",
            self._render_command(),
            _REQUEUE_SCRIPT,
            'exit "$status"',
        ]
        return "\n".join(lines) + "\n"

    def _render_directives(self, log_directory: Path, max_concurrent_tasks: int) -> list[str]:
        # sbatch reads % in a log path as a pattern.
        escaped_directory = str(log_directory).replace("%", "%%")
        task_id_pattern = "%A_%a" if self.shard_indices else "%j"
        options: dict[str, str | int] = {
            "job-name": f"hoi-{self.name}",
            "nodes": 1,
            "ntasks": 1,
            "output": f"{escaped_directory}/{self.name}-{task_id_pattern}.log",
            "open-mode": "append",
            "signal": "USR1@60",
            "kill-on-invalid-dep": "yes",
            **self.sbatch_options,
        }
        if self.shard_indices:
            options["array"] = f"{_format_ranges(self.shard_indices)}%{max_concurrent_tasks}"
        directives = [
            f"#SBATCH --{name}" if value == "" else f"#SBATCH --{name}={_quote_value(str(value))}"
            for name, value in options.items()
        ]
        return [*directives, "#SBATCH --requeue"]

    def _render_command(self) -> str:
        command = shlex.join(["srun", "--unbuffered", sys.executable, "-m", "hoi_pipeline", self.arguments[0]])
        shard_arguments = [_SHARD_ARGUMENT.format(self.shard_count)] if self.shard_indices else []
        return " ".join([command, *shard_arguments, shlex.join(self.arguments[1:])])


def _quote_value(value: str) -> str:
    """Quote `value` for an #SBATCH line, where only quotes and backslashes are special."""
    if "\n" in value or "\\" in value:
        raise InputError(f"Slurm does not accept {value!r}, which has a line break or a backslash. Use another name.")
    if shlex.quote(value) == value:
        return value
    escaped_value = value.replace('"', '\\"')
    return f'"{escaped_value}"'


def _format_ranges(indices: list[int]) -> str:
    """Format ascending `indices` as ranges, such as 0,3-5."""
    starts = [index for index in indices if index - 1 not in indices]
    ends = [index for index in indices if index + 1 not in indices]
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


class SlurmError(InputError):
    """A Slurm command is missing, failed or timed out."""


def get_job_id(task_id: str) -> str:
    """Return the array ID of a task: 12 for 12_3. Any other job ID is returned unchanged."""
    return task_id.partition("_")[0]


def _run_command(command: list[str], stdin: str = "") -> str:
    try:
        process = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True, timeout=120)
    except FileNotFoundError as error:
        raise SlurmError(f"{command[0]} is not on PATH. Submit from a Slurm login node, or pass --dry-run.") from error
    except subprocess.TimeoutExpired as error:
        raise SlurmError(f"{command[0]} timed out after {error.timeout:.0f} s. Check `sinfo`, then retry.") from error
    except subprocess.CalledProcessError as error:
        raise SlurmError(
            f"{command[0]} failed: {error.stderr.strip()}\nCheck `sinfo`, the partition and the site settings."
        ) from error
    return process.stdout


def build_sbatch_command(after_ok: list[str], after_any: list[str]) -> list[str]:
    """Build the command for a job that starts once `after_ok` have succeeded and `after_any` have ended."""
    ids_by_type = {"afterok": after_ok, "afterany": after_any}
    dependency = ",".join(":".join([dependency_type, *ids]) for dependency_type, ids in ids_by_type.items() if ids)
    return ["sbatch", "--parsable", *([f"--dependency={dependency}"] if dependency else [])]


def submit_script(sbatch_command: list[str], script: str) -> str:
    """Return the job ID. `sbatch --parsable` prints ID or ID;CLUSTER, after any output of a site's wrapper."""
    return _run_command(sbatch_command, script).strip().rpartition("\n")[2].partition(";")[0]


def cancel_tasks(task_ids: list[str]) -> None:
    _run_command(["scancel", *task_ids])


def read_queue() -> dict[str, tuple[str, str]]:
    """Return the state and reason of each of the user's jobs that squeue lists. No accounting database is needed."""
    output = _run_command(["squeue", "--me", "--all", "--noheader", "--array", "--states=all", "--format=%i|%T|%r"])
    rows = (line.split("|", 2) for line in output.splitlines() if "|" in line)
    return {task_id: (state, reason) for task_id, state, reason in rows}


def read_final_states(task_ids: list[str]) -> dict[str, str]:
    """Return the states of tasks that have left the queue, or nothing if the site has no accounting database."""
    job_ids = ",".join(sorted({get_job_id(task_id) for task_id in task_ids}))
    options = ["--allocations", "--noheader", "--parsable2", "--format=JobID,State", f"--jobs={job_ids}"]
    try:
        output = _run_command(["sacct", *options])
    except SlurmError:
        return {}
    rows = re.findall(r"^(\S+)\|([A-Z_]+)", output, re.MULTILINE)
    return {task_id: state for name, state in rows for task_id in _expand_array(name)}


def _expand_array(name: str) -> list[str]:
    """sacct lists the tasks that never started in one row, such as 12_[0,3-5%8]."""
    match = re.fullmatch(r"(\d+)_\[([\d,-]+)(?:%\d+)?\]", name)
    if not match:
        return [name]
    ranges = (part.split("-") for part in match[2].split(","))
    return [f"{match[1]}_{index}" for bounds in ranges for index in range(int(bounds[0]), int(bounds[-1]) + 1)]
