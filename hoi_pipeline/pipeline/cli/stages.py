"""The commands `detect`, `embed`, `build-cache`, `train` and `run`."""

from typing import Any

import typer
from typer.core import TyperCommand

import hoi_pipeline as api
from hoi_pipeline.pipeline.cli import options
from hoi_pipeline.pipeline.cli.formatting import (
    format_pipeline_result,
    format_run_result,
    format_stage_result,
    format_sweep_result,
)
from hoi_pipeline.pipeline.cli.terminal import handle_cli_errors, print_result

app = typer.Typer()


class _CommandWithSettingsHelp(TyperCommand):
    """Lists the training settings after the options. They are imported only when the help is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from hoi_pipeline.training.settings_reference import format_settings_help

        self.epilog = format_settings_help()
        super().format_epilog(ctx, formatter)


def to_api_arguments(parameters: dict[str, Any], *excluded_names: str) -> dict[str, Any]:
    """Convert a command's `parameters` to the keyword arguments of the API function of the same name."""
    from hoi_pipeline.configs.training import parse_overrides

    arguments = {name: value for name, value in parameters.items() if name not in ("json", *excluded_names)}
    if "settings" in arguments:
        arguments["settings"] = parse_overrides(list(arguments["settings"] or []))
    return arguments


@app.command()
def detect(
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    detections: options.Detections = None,
    detector: options.Detector = None,
    weights: options.Weights = None,
    pose_model: options.PoseModel = None,
    every: options.Every = None,
    size: options.Size = None,
    precision: options.Precision = None,
    exact: options.Exact = False,
    prior: options.PromptPrior = None,
    audit: options.Audit = False,
    overwrite: options.OverwriteDetections = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    shard: options.Shard = None,
    limit: options.Limit = None,
    json: options.Json = False,
) -> None:
    """Detect and track the objects in each video, and estimate poses if the dataset has none."""
    arguments = to_api_arguments(locals(), "audit")
    if audit:
        with handle_cli_errors():
            audit_result = api.audit(**to_api_arguments(arguments, "overwrite", "jobs", "shard"))
        print_result(audit_result, lambda result: result["summary"], json)
        return
    with handle_cli_errors():
        result = api.detect(**arguments)
    print_result(result, format_stage_result, json, has_failures=bool(result.failed))


@app.command()
def embed(
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    detections: options.Detections = None,
    backbone: options.Backbone = None,
    overwrite: options.OverwriteEmbeddings = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    shard: options.Shard = None,
    limit: options.Limit = None,
    json: options.Json = False,
) -> None:
    """Compute appearance embeddings of each video's frames, main actor and hands with a frozen image model."""
    with handle_cli_errors():
        result = api.embed(**to_api_arguments(locals()))
    print_result(result, format_stage_result, json, has_failures=bool(result.failed))


@app.command()
def build_cache(
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    cache: options.Cache = None,
    detections: options.Detections = None,
    objects: options.Objects = None,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    slots: options.Slots = None,
    jobs: options.Jobs = None,
    shard: options.Shard = None,
    limit: options.Limit = None,
    json: options.Json = False,
) -> None:
    """Write each clip's skeletons, objects and labels to one HDF5 file."""
    with handle_cli_errors():
        result = api.build_cache(**to_api_arguments(locals()))
    print_result(result, format_stage_result, json, has_failures=bool(result.failed))


@app.command(cls=_CommandWithSettingsHelp)
def train(
    settings: options.Settings = None,
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    cache: options.Cache = None,
    task: options.Task = "recognition",
    recipe: options.Recipe = "default",
    protocol: options.Protocol = None,
    fold: options.Folds = None,
    final: options.Final = False,
    name: options.Name = None,
    seed: options.Seed = 0,
    sweep: options.Sweep = None,
    device: options.Device = "auto",
    compile: options.Compile = False,
    jobs: options.Jobs = None,
    shard: options.Shard = None,
    partial: options.Partial = False,
    overwrite: options.OverwriteRun = False,
    json: options.Json = False,
) -> None:
    """Train a model on the cache, and evaluate it on the test split."""
    parameters = dict(locals())
    if sweep:
        with handle_cli_errors():
            sweep_result = api.sweep(**to_api_arguments(parameters))
        print_result(sweep_result, format_sweep_result, json)
        return
    with handle_cli_errors():
        result = api.train(**to_api_arguments(parameters, "sweep", "jobs"))
    print_result(result, format_run_result, json)


@app.command()
def run(
    settings: options.Settings = None,
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    detections: options.Detections = None,
    detector: options.Detector = None,
    weights: options.Weights = None,
    pose_model: options.PoseModel = None,
    every: options.Every = None,
    size: options.Size = None,
    precision: options.Precision = None,
    exact: options.Exact = False,
    backbone: options.Backbone = None,
    overwrite: options.OverwriteStages = False,
    cache: options.Cache = None,
    objects: options.Objects = None,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    slots: options.Slots = None,
    task: options.Task = "recognition",
    recipe: options.Recipe = "default",
    protocol: options.Protocol = None,
    fold: options.Folds = None,
    final: options.Final = False,
    name: options.Name = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    compile: options.Compile = False,
    jobs: options.Jobs = None,
    limit: options.Limit = None,
    partial: options.Partial = False,
    json: options.Json = False,
) -> None:
    """Run detect and embed (if needed), build-cache and train in order."""
    with handle_cli_errors():
        result = api.run(**to_api_arguments(locals()))
    has_failures = any(stage_result.failed for stage_result in result.stages.values())
    print_result(result, format_pipeline_result, json, has_failures=has_failures)
