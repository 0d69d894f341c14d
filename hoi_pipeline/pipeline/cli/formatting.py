"""The text that the training, evaluation and stage commands print."""

from typing import TYPE_CHECKING, Any

from hoi_pipeline.pipeline.stages.exclusions import describe_excluded_clips, describe_untested_clips
from hoi_pipeline.training.metrics import format_metric_name

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.commands.run import PipelineResult
    from hoi_pipeline.pipeline.execution.stage import StageResult

_SWEEP_METRICS = ("accuracy", "f1@10", "f1@25", "f1@50")


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_stage_result(result: "StageResult") -> str:
    text = f"{result.done} done, {result.skipped} skipped, {result.failed} failed, in {result.seconds:.1f} s"
    if dropped_count := result.counts.get("dropped_bodies"):
        text += f"; {dropped_count} spurious or surplus bodies dropped"
    return text


def format_metrics(metrics: dict[str, float], spread: dict[str, float], variant: str | None) -> str:
    labels = {name: format_metric_name(name, variant) for name in metrics}
    label_width = max(map(len, labels.values()), default=0)
    lines = []
    for name, value in metrics.items():
        deviation = f" +/- {spread[name]:.2f}" if name in spread else ""
        lines.append(f"{labels[name]:<{label_width}}  {value:6.2f}{deviation}")
    return "\n".join(lines)


def format_run_result(result: Any) -> str:
    """Format the result of `train`, `run` or `evaluate`, which have the same metric fields."""
    lines = [str(result.run), *describe_excluded_clips(result.left_out_reasons)]
    if result.folds:
        folds = f"fold {result.folds[0]}" if len(result.folds) == 1 else f"mean of {len(result.folds)} folds"
        lines.append(f"Test clips, {folds}:")
        lines.append(format_metrics(result.metrics, result.spread, result.variant))
        lines += describe_untested_clips(result.untested)
    if result.final:
        lines.append(
            "Final model: trained on every labelled clip, so it has no test metrics. `predict` and `export` use it."
        )
    return "\n".join(lines)


def format_pipeline_result(result: "PipelineResult") -> str:
    lines = [f"{name}: {format_stage_result(stage_result)}" for name, stage_result in result.stages.items()]
    if result.run:
        lines.append(format_run_result(result))
    else:
        lines.append("Not trained. Fix the failed clips, or pass --partial to train without them.")
    return "\n".join(lines)


def format_sweep_result(result: Any) -> str:
    lines = []
    for row in result["rows"]:
        lines.append(f"{row['name']} ({row['finished']} of {row['total']} runs)")
        measured_names = [name for name in row["metrics"] if name in (*_SWEEP_METRICS, *row["published"])]
        for name in dict.fromkeys([*measured_names, *row["published"]]):
            measured = f"{row['metrics'][name]:6.2f}" if name in row["metrics"] else "     -"
            deviation = f" +/- {row['spread'][name]:.2f}" if name in row["spread"] else ""
            published = f"  published {row['published'][name]:g}" if name in row["published"] else ""
            lines.append(f"  {format_metric_name(name, row['variant']):<22}{measured}{deviation}{published}")
        omissions = [*describe_untested_clips(row["untested"]), *describe_excluded_clips(row["left_out_reasons"])]
        lines += [f"  {line}" for line in omissions]
    return "\n".join(lines)
