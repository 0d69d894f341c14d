"""Commands that use a trained run, and `score`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import hoi_pipeline as api
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.cli import options
from hoi_pipeline.pipeline.cli.camera import Camera, Delay, check_camera_options, print_camera_labels
from hoi_pipeline.pipeline.cli.formatting import format_metrics, format_run_result
from hoi_pipeline.pipeline.cli.predictions import format_predictions
from hoi_pipeline.pipeline.cli.terminal import handle_cli_errors, print_result

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.commands.score import ScoreResult

app = typer.Typer()


@app.command()
def evaluate(
    run: options.Run,
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    fold: options.Fold = None,
    interactions: Annotated[
        Path | None, Option(help="A table of ground-truth active objects. [default: the dataset's]")
    ] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Evaluate a run on its test split."""
    with handle_cli_errors():
        result = api.evaluate(
            run, dataset=dataset, root=root, work=work, fold=fold, interactions=interactions, device=device
        )
    print_result(result, format_run_result, json)


def _parse_image_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise InputError(f"--image-size {text} is not valid. Write it as 1920x1080.")
    return int(width), int(height)


@app.command()
def predict(
    context: typer.Context,
    run: options.Run,
    recording: Annotated[
        Path | None, Argument(help="A video, a directory of videos, or a directory in the dataset layout.")
    ] = None,
    video: Annotated[Path | None, Option(help="A video, or a directory of them.")] = None,
    poses: Annotated[Path | None, Option(help="A pose file, or a directory of them.")] = None,
    objects: Annotated[Path | None, Option(help="A file of boxes, or a directory of them.")] = None,
    camera: Camera = None,
    delay: Delay = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write a .json, .csv or .eaf file, or a directory with --format.")
    ] = None,
    output_format: Annotated[
        str | None, Option("--format", metavar="ms-tcn", help="Write --output as a directory of frame-wise labels.")
    ] = None,
    render: Annotated[
        Path | None, Option(help="Draw the predictions into an .mp4 file, or a directory of <clip>.mp4 files.")
    ] = None,
    per_person: Annotated[bool, Option("--per-person", help="Label each tracked person separately.")] = False,
    summary: Annotated[
        bool, Option("--summary", help="Add tables of bouts and object use, also as CSV files beside --output.")
    ] = False,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Write ELAN drafts into the dataset, for its recordings without labels.")
    ] = False,
    overwrite: options.OverwriteOutput = False,
    ignore_category: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Drop boxes of this object class, which the model was not trained on."),
    ] = None,
    fps: Annotated[
        float | None, Option(min=0.01, help="The frame rate, if there is no video. [default: the training data's]")
    ] = None,
    image_size: Annotated[
        str | None, Option(metavar="WxH", help="The image size, if there is no video. [default: the training data's]")
    ] = None,
    top: Annotated[int, Option(min=1, help="The number of top classes to list.")] = 5,
    timeline: Annotated[bool | None, Option(help="Classify sliding windows. [default: in long recordings]")] = None,
    detector: Annotated[str | None, Option(help="The run's detector, if it was a config or directory.")] = None,
    weights: options.Weights = None,
    pose_model: Annotated[str | None, Option(help="The run's pose model, if it was a file or directory.")] = None,
    backbone: Annotated[str | None, Option(help="The run's backbone, if it was a directory.")] = None,
    fold: options.Fold = None,
    work: options.Work = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Predict the actions in new recordings with a trained run."""
    stdout = sys.stdout
    with handle_cli_errors():
        check_camera_options(context)
        size = _parse_image_size(image_size)
        model = api.load(
            run,
            fold=fold,
            device=device,
            work=work,
            detector=detector,
            weights=weights,
            pose_model=pose_model,
            backbone=backbone,
        )
        if camera is not None:
            print_camera_labels(model, camera, delay, stdout, as_json=json)
            return
        result = model.predict(
            recording,
            video=video,
            poses=poses,
            objects=objects,
            fps=fps,
            size=size,
            top=top,
            timeline=timeline,
            output=output,
            output_format=output_format,
            render=render,
            overwrite=overwrite,
            ignore_categories=ignore_category or (),
            per_person=per_person,
            summary=summary,
            unlabelled=unlabelled,
        )
    print_result(result, format_predictions, json, has_failures=bool(result["failures"]))


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="The directories or names of runs.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The HTML file. [default: report.html in the first run]")
    ] = None,
    overwrite: options.OverwriteOutput = False,
    ablate: Annotated[
        bool, Option("--ablate", help="First train the missing runs without each input: skeleton, objects, appearance.")
    ] = False,
    device: options.Device = "auto",
    work: options.Work = None,
    json: options.Json = False,
) -> None:
    """Write an HTML report that shows and compares runs."""
    with handle_cli_errors():
        result = api.report(*runs, output=output, work=work, overwrite=overwrite, ablate=ablate, device=device)
    print_result(result, _format_report, json)


def _format_report(result: Any) -> str:
    other_comparisons = [entry for entry in result["comparisons"] if entry["input"] is None]
    verdicts = [f"{entry['question']} {entry['verdict']}" for entry in (*result["inputs"], *other_comparisons)]
    incomparability_messages = [entry["message"] for entry in result["not_comparable"]]
    return "\n".join([*verdicts, *incomparability_messages, str(result["path"])])


@app.command()
def export(
    run: options.Run,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The ONNX file. [default: model.onnx in the run]")
    ] = None,
    overwrite: options.OverwriteOutput = False,
    fold: options.Fold = None,
    work: options.Work = None,
    json: options.Json = False,
) -> None:
    """Export a run's model to ONNX, including its preprocessing."""
    with handle_cli_errors():
        result = api.export(run, output, fold=fold, work=work, overwrite=overwrite)
    print_result(result, _format_export, json)


def _format_export(result: Any) -> str:
    input_lines = [f"  {name}: {shape}" for name, shape in result["inputs"].items()]
    return "\n".join([str(result["path"]), *input_lines])


@app.command()
def score(
    truth: Annotated[Path, Argument(help="The ground truth: a label file or directory, or an MS-TCN bundle.")],
    predicted: Annotated[Path, Argument(help="The predictions, in any label format.")],
    variant: Annotated[str, Option(help="The F1@k matching convention: ms-tcn, assign or pgcn.")] = "ms-tcn",
    background: Annotated[
        str | None, Option(metavar="LABEL", help="The background class, which F1@k and edit exclude.")
    ] = None,
    gaps: Annotated[
        str, Option(help="How to score frames between ground-truth segments: background or ignore.")
    ] = "background",
    fps: Annotated[float | None, Option(min=0.01, help="The frame rate, to compare seconds with frames.")] = None,
    json: options.Json = False,
) -> None:
    """Compute segmentation metrics for any tool's predictions."""
    with handle_cli_errors():
        result = api.score(truth, predicted, variant=variant, background=background, gaps=gaps, fps=fps)
    print_result(result, _format_score, json)


def _format_score(result: "ScoreResult") -> str:
    header = f"{result['clips']} clips, background class: {result['background'] or 'none'}"
    kappa = "undefined" if result["kappa"] is None else f"{result['kappa']:.3f}"
    return "\n".join([header, format_metrics(result["metrics"], {}, result["variant"]), f"Cohen's kappa: {kappa}"])
