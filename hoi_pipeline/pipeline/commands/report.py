"""`report`: writes a self-contained HTML page for one or more runs, its CSV and LaTeX tables and SVG figures."""

import re
import shlex
from pathlib import Path
from typing import Any

from hoi_pipeline.data.io.files import list_visible_entries, write_atomically
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.reporting.ablation_runs import list_unmeasured_inputs, train_ablation
from hoi_pipeline.pipeline.reporting.comparability import ComparabilityChecker
from hoi_pipeline.pipeline.reporting.comparisons import plan_comparisons
from hoi_pipeline.pipeline.reporting.page import TABLE_SUFFIXES, render_page
from hoi_pipeline.pipeline.reporting.results import RunResults
from hoi_pipeline.pipeline.reporting.sections import ComparisonSection, InputsSection, RunSection, build_metrics_section
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from hoi_pipeline.pipeline.workspace.runs import find_run
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.runs.storage import Run

_TABLE_NAME_PATTERN = re.compile(
    r"(inputs|(metrics|comparison|classes|subjects|settings|objects|weights)-\d+)\.(csv|tex)"
)
_FIGURE_NAME_PATTERN = re.compile(r"(comparison|learning-curves|confusion|timelines)-\d+\.svg")


def report(
    *runs: PathLike,
    output: PathLike | None = None,
    work: PathLike | None = None,
    overwrite: bool = False,
    ablate: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Write `output`, or else report.html in the first run's directory, with directories of tables and figures.

    `overwrite` permits replacing an existing page, tables and figures outside the workspace. `ablate` first trains,
    on `device`, the runs that are missing to measure each input of a single run.
    """
    if not runs:
        raise InputError("There is no run to report. Pass one or more run directories or names.")
    if ablate and len(runs) > 1:
        raise InputError(f"--ablate takes one run, but {len(runs)} were given. Report each of them separately.")
    run_directories = [find_run(run, work) for run in runs]
    page_path = Path(output or run_directories[0] / "report.html")
    check_output_paths([page_path], inputs=run_directories, overwrite=overwrite, workspace=work)

    results = [RunResults.load(Run.open(directory)) for directory in run_directories]
    checker = ComparabilityChecker(work)
    plan = plan_comparisons(results, checker)
    if ablate:
        input_names = list_unmeasured_inputs(results[0], plan.comparisons)
        ablation_runs = [train_ablation(results[0].run, name, work, device) for name in input_names]
        plan = plan_comparisons(results, checker, ablation_runs)
    metrics = [build_metrics_section(number, group) for number, group in enumerate(plan.groups, 1)]
    comparisons = [ComparisonSection(number, comparison) for number, comparison in enumerate(plan.comparisons, 1)]
    inputs = InputsSection(comparisons)
    run_sections = [RunSection(number, run_results, work) for number, run_results in enumerate(results, 1)]

    tables = [section.table for section in metrics] + [section.table for section in comparisons]
    tables += [table for section in run_sections for table in section.tables]
    if inputs.table:
        tables.append(inputs.table)
    table_directory = page_path.with_name(f"{page_path.stem}-tables")
    table_files = {
        table_directory / f"{table.name}{suffix}": table.encode_file(suffix)
        for table in tables
        for suffix in TABLE_SUFFIXES
    }
    charts = [section.chart for section in comparisons]
    charts += [chart for section in run_sections for chart in section.list_charts()]
    figure_directory = page_path.with_name(f"{page_path.stem}-figures")
    charts_by_path = {figure_directory / f"{chart.name}.svg": chart for chart in charts}
    output_paths = [*table_files, *charts_by_path]
    existing_paths = _list_existing_files(table_directory, _TABLE_NAME_PATTERN)
    existing_paths += _list_existing_files(figure_directory, _FIGURE_NAME_PATTERN)
    stale_paths = [path for path in existing_paths if path not in output_paths]
    check_output_paths([*output_paths, *stale_paths], inputs=run_directories, overwrite=overwrite, workspace=work)

    first_metadata = results[0].metadata
    unmeasured_inputs = list_unmeasured_inputs(results[0], plan.comparisons)
    ablation_hint = _format_ablation_hint(run_directories[0], unmeasured_inputs) if unmeasured_inputs else None
    page = render_page(
        title=f"{first_metadata.dataset}: {format_truncated_list((run_results.name for run_results in results), 3)}",
        mismatches=plan.mismatches,
        metrics=metrics,
        comparisons=comparisons,
        inputs=inputs,
        ablation_hint=ablation_hint,
        runs=run_sections,
    )
    write_atomically(page_path, page)
    for path, content in table_files.items():
        write_atomically(path, content)
    for path, chart in charts_by_path.items():
        write_atomically(path, chart.figure.svg)
    for path in stale_paths:
        path.unlink()
    if ablation_hint:
        log.info("%s", ablation_hint)
    return {
        "path": page_path,
        "tables": table_directory,
        "figures": figure_directory,
        "inputs": inputs.to_json(),
        "missing_ablations": unmeasured_inputs,
        "comparisons": [section.to_json() for section in comparisons if not section.comparison.uses_stored_labels],
        "not_comparable": [
            {"runs": mismatch.runs, "reasons": mismatch.reasons, "message": mismatch.message}
            for mismatch in plan.mismatches
        ],
    }


def _format_ablation_hint(run_directory: Path, input_names: list[str]) -> str:
    command = shlex.join(["hoi-pipeline", "report", str(run_directory), "--ablate"])
    return f"Not measured on every fold: {', '.join(input_names)}. `{command}` trains the missing runs."


def _list_existing_files(directory: Path, name_pattern: re.Pattern[str]) -> list[Path]:
    """Return the files of an earlier report in `directory`, whose values must not remain beside a new page."""
    entries = list_visible_entries(directory) if directory.is_dir() else []
    return [directory / entry.name for entry in entries if name_pattern.fullmatch(entry.name)]
