"""The `submit` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import hoi_pipeline as api
from hoi_pipeline.errors import build_unknown_name_error, format_truncated_list
from hoi_pipeline.pipeline.cli import options, stages
from hoi_pipeline.pipeline.cli.formatting import format_count
from hoi_pipeline.pipeline.cli.terminal import handle_cli_errors, print_result

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.cluster.submit import SubmitResult

app = typer.Typer()


@app.command()
def submit(
    command: Annotated[
        list[str],
        Argument(metavar="-- COMMAND...", help="detect, embed, build-cache, train or run, with its options."),
    ],
    shards: Annotated[int, Option(min=1, help="The number of tasks in each job array.")] = 1,
    partition: Annotated[str | None, Option(help="The Slurm partition.")] = None,
    gpus: Annotated[int | None, Option(min=0, help="GPUs per detect or embed job. Training uses at most one.")] = None,
    cpus: Annotated[int | None, Option(min=1, help="CPU cores per job.")] = None,
    memory: Annotated[str | None, Option(help="Memory per job, such as 16G.")] = None,
    time: Annotated[str | None, Option(help="The time limit per job, as minutes or H:MM:SS. [default: 240]")] = None,
    account: Annotated[str | None, Option(help="The Slurm account.")] = None,
    site: Annotated[Path | None, Option(help="A YAML file of site settings. [default: $HOI_SITE]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the sbatch scripts, and submit nothing.")] = False,
    json: options.Json = False,
) -> None:
    """Submit the missing work of a command as Slurm jobs, each stage depending on the previous one."""
    with handle_cli_errors():
        command_name, command_options = _parse_command(command)
        result = api.submit(
            command_name,
            command_options,
            shards=shards,
            site=site,
            dry_run=dry_run,
            partition=partition,
            gpus=gpus,
            cpus=cpus,
            memory=memory,
            time=time,
            account=account,
        )
    print_result(result, _format_scripts if dry_run else _format_submission, json)


def _parse_command(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the name and the API options of the command in `arguments`, which may start with the program name."""
    commands: Any = typer.main.get_command(stages.app).commands  # type: ignore[attr-defined]
    if arguments[0] == "hoi-pipeline":
        arguments = arguments[1:]
    name = arguments[0] if arguments else ""
    if name not in commands:
        raise build_unknown_name_error("command to submit", name, commands)
    context = commands[name].make_context(name, arguments[1:])
    return name, stages.to_api_arguments(context.params)


def _format_scripts(result: "SubmitResult") -> str:
    lines = [job["script"] for job in result["jobs"]]
    if result["cancelled"]:
        lines += ["# Cancel the pending jobs that are obsolete:", f"#   scancel {shlex.join(result['cancelled'])}"]
    if result["jobs"]:
        lines.append(
            "# Save the scripts and submit them in order. STAGE-ID is the job ID that sbatch prints for STAGE."
        )
        lines += [f"#   {shlex.join(job['command'])} {job['stage']}.sh" for job in result["jobs"]]
    return "\n".join(lines) or "# Nothing is missing."


def _format_submission(result: "SubmitResult") -> str:
    lines = [f"{job['stage']}: job {job['id']}, {format_count(job['tasks'], 'task')}" for job in result["jobs"]]
    if result["cancelled"]:
        cancelled_ids = format_truncated_list(result["cancelled"])
        lines.append(f"Cancelled pending tasks that could not start, or not in order: {cancelled_ids}.")
    if not lines:
        return "Nothing is missing that is not already queued." if result["already_queued"] else "Nothing is missing."
    return "\n".join([*lines, f"Logs: {result['logs']}. `hoi-pipeline status` shows the jobs."])
