"""The `hoi-pipeline` command: a thin layer over the Python API, which each command imports when it runs."""

import gc
import sys
import traceback
from typing import Annotated

import typer

from hoi_pipeline import __version__
from hoi_pipeline.pipeline.cli import cluster, datasets, runs, stages
from hoi_pipeline.pipeline.cli.shutdown import exit_without_finalization

_CRASH_EXIT_STATUS = 3
"""Python's default, 1, is the documented status for "some clips failed and the rest are done"."""

app = typer.Typer(
    help="Recognise and segment human-object interactions in videos and skeleton sequences.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_group in (datasets.app, stages.app, runs.app, cluster.app):
    app.add_typer(command_group)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hoi-pipeline {__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Large imports and listings allocate millions of long-lived objects, which each collection would traverse.
    gc.set_threshold(200_000)
    try:
        app(prog_name="hoi-pipeline")
    except SystemExit as exit_request:
        if not exit_request.code:
            exit_without_finalization()
        raise
    except Exception:
        traceback.print_exc()
        sys.exit(_CRASH_EXIT_STATUS)
