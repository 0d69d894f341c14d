"""The commands `demo`, `check` and `status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hoi_pipeline as api
from hoi_pipeline.errors import format_truncated_list
from hoi_pipeline.pipeline.cli import options
from hoi_pipeline.pipeline.cli.formatting import format_count
from hoi_pipeline.pipeline.cli.status_formatting import format_status
from hoi_pipeline.pipeline.cli.terminal import handle_cli_errors, print_result

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.commands.check import CategorySummary, CheckResult
    from hoi_pipeline.pipeline.demo.command import DemoResult

app = typer.Typer()
_MAX_LISTED_CATEGORIES = 20
_MAX_LISTED_FOLDS = 6


@app.command()
def demo(
    work: Annotated[Path, typer.Option(help="The directory for the demo's dataset and output.")] = Path("hoi-demo"),
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Run detect, build-cache and train on a small synthetic dataset."""
    with handle_cli_errors():
        result = api.demo(work, device=device)
    print_result(result, _format_demo, json)


def _format_demo(result: "DemoResult") -> str:
    return (
        f"{result['about']}\n\n"
        f"Accuracy on held-out subjects:\n"
        f"  skeleton alone  {result['without_objects']['accuracy']:5.1f}%\n"
        f"  with objects    {result['metrics']['accuracy']:5.1f}%\n\n"
        f"Data:  {result['dataset']}\nModel: {result['run']}"
    )


@app.command()
def check(
    dataset: options.Dataset = None,
    root: options.Root = None,
    work: options.Work = None,
    prior: options.Prior = None,
    preview: Annotated[
        Path | None, typer.Option(help="Write images of a few clips, with skeletons and boxes, to this directory.")
    ] = None,
    preview_clip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLIP", help="Write this whole clip to --preview as a video, with detection scores. Repeatable."
        ),
    ] = None,
    jobs: options.Jobs = None,
    limit: options.Limit = None,
    overwrite: options.OverwriteOutput = False,
    json: options.Json = False,
) -> None:
    """Validate a dataset, and report its statistics, splits and problems."""
    with handle_cli_errors():
        result = api.check(
            dataset,
            root=root,
            work=work,
            prior=prior,
            preview=preview,
            preview_clips=preview_clip or (),
            jobs=jobs,
            limit=limit,
            overwrite=overwrite,
        )
    print_result(result, _format_check, json, has_failures=bool(result["problems"]))


def _format_categories(categories: dict[str, "CategorySummary"]) -> list[str]:
    names = list(categories)[:_MAX_LISTED_CATEGORIES]
    name_width = max(map(len, [*names, "category"]))
    lines = ["Boxes by category:", f"  {'category':<{name_width}}  {'boxes':>11}  {'clips':>6}  mean score"]
    for name in names:
        summary = categories[name]
        counts = f"{summary['boxes']:>11,}  {summary['clips']:>6,}"
        lines.append(f"  {name:<{name_width}}  {counts}  {summary['mean_score']:>10.2f}")
    if len(categories) > len(names):
        lines.append(f"  --json lists the other {len(categories) - len(names)}.")
    return lines


def _format_check(result: "CheckResult") -> str:
    lines = [f"{result['dataset']}: {result['clips']:,} clips, {result['frames']:,} frames, {result['boxes']:,} boxes"]
    for title, counts in (("Classes", result["classes"]), ("Segments", result["segments"])):
        if counts:
            lines.append(f"{title}: " + ", ".join(f"{name} {count}" for name, count in counts.items()))
    if result["categories"]:
        lines += _format_categories(result["categories"])
    for label_track, coverage in result["coverage"].items():
        lines.append(
            f"Label track {label_track}: {coverage['percent']:.1f}% of the frames are labelled, "
            f"in {coverage['clips']:,} of {result['checked_clips']:,} clips checked"
        )
    for name, folds in result["protocols"].items():
        sizes = [f"{fold['train']}/{fold['test']}" for fold in folds[:_MAX_LISTED_FOLDS]]
        if len(folds) > _MAX_LISTED_FOLDS:
            sizes.append("...")
        lines.append(f"Protocol {name}, {format_count(len(folds), 'fold')} of train/test clips: {', '.join(sizes)}")
    if result["near_hand"] is not None:
        lines.append(f"An object is near a hand in {result['near_hand']:.0f}% of the frames that have a hand.")
    if result["previews"]:
        lines.append(f"Previews: {format_truncated_list(result['previews'], 3)}")
    lines += [f"Note: {note}" for note in result["notes"]]
    lines += [f"Problem: {problem}" for problem in result["problems"]] or ["No problems."]
    return "\n".join(lines)


@app.command()
def status(
    dataset: options.Dataset = None, root: options.Root = None, work: options.Work = None, json: options.Json = False
) -> None:
    """Show each stage's done, stale, failed and missing clips, the runs and the Slurm jobs."""
    with handle_cli_errors():
        result = api.status(dataset, root=root, work=work)
    print_result(result, format_status, json)
