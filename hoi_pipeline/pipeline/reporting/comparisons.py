"""Partitions runs into comparable groups, and compares the runs of each group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.reporting.ablation_pairs import find_ablated_input, hash_configuration
from hoi_pipeline.pipeline.reporting.bootstrap import AccuracyDifference, compute_paired_differences
from hoi_pipeline.pipeline.reporting.comparability import (
    ComparabilityChecker,
    find_common_folds,
    have_different_pose_sources,
)
from hoi_pipeline.pipeline.reporting.results import ClipPrediction, RunResults
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.runs.storage import Run, list_runs

_INPUT_QUESTIONS = {
    "objects": "Do objects help, and for which actions?",
    "skeleton": "Does the skeleton help, and for which actions?",
    "appearance": "Does appearance help, and for which actions?",
}
"""In the order in which comparisons are listed."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two sets of comparable runs. Each side is averaged over its runs, on the folds that all of them have.

    Attributes:
        input_name: the input that `after` uses and `before` does not; None if the sides are not an ablation.
        uses_stored_labels: whether `before` is the runs of `after` with their `ablated_labels`, not other runs.
    """

    before: list[RunResults]
    after: list[RunResults]
    input_name: str | None = None
    uses_stored_labels: bool = False

    @property
    def question(self) -> str:
        if self.input_name:
            return _INPUT_QUESTIONS[self.input_name]
        return f"Is {self.after[0].name} better than {self.before[0].name}?"

    @property
    def folds(self) -> list[int]:
        return find_common_folds([*self.before, *self.after])

    def compute_differences(self) -> list[AccuracyDifference]:
        folds = self.folds

        def select_predictions(results: RunResults) -> list[ClipPrediction]:
            return [prediction for prediction in results.clip_predictions if prediction.fold in folds]

        before = [select_predictions(results) for results in self.before]
        after = [select_predictions(results) for results in self.after]
        return compute_paired_differences(before, after, self.after[0].classes)

    def format_verdict(self, differences: Sequence[AccuracyDifference]) -> str:
        overall, *class_differences = differences
        unit = "clips" if self.after[0].metadata.task == "recognition" else "frames"
        if overall.lower_bound > 0:
            answer = "Yes"
        elif overall.upper_bound < 0:
            answer = "No, it is worse"
        else:
            answer = "Not measurably"
        text = (
            f"{answer}: accuracy goes from {overall.before:.1f} to {overall.after:.1f}, "
            f"a gain of {overall.gain:+.1f} points (95% interval {overall.lower_bound:+.1f} to "
            f"{overall.upper_bound:+.1f}, on {overall.support:,} test {unit} of {format_folds(self.folds)})."
        )
        if improved_classes := [difference.name for difference in class_differences if difference.lower_bound > 0]:
            text += f" Better for: {format_truncated_list(improved_classes, 12)}."
        if degraded_classes := [difference.name for difference in class_differences if difference.upper_bound < 0]:
            text += f" Worse for: {format_truncated_list(degraded_classes, 12)}."
        return text


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Two runs that are not comparable."""

    runs: list[str]
    reasons: list[str]

    @property
    def message(self) -> str:
        return f"{' and '.join(self.runs)} are not comparable: {'; '.join(self.reasons)}."


@dataclass(frozen=True, slots=True)
class ComparisonPlan:
    """`groups` partitions the requested runs. The runs of a group are comparable, and share at least one fold."""

    groups: list[list[RunResults]]
    comparisons: list[Comparison]
    mismatches: list[Mismatch]


def format_folds(folds: Sequence[int]) -> str:
    return f"{'fold' if len(folds) == 1 else 'folds'} {format_truncated_list(folds, 12)}"


def plan_comparisons(
    runs: list[RunResults], checker: ComparabilityChecker, extra_siblings: Sequence[Run] = ()
) -> ComparisonPlan:
    """Compare `runs` with each other, or a single run with its siblings, which include `extra_siblings`.

    An input of the first run that no pair of runs isolates is measured from that run's `ablated_labels`.
    """
    plan = _plan_single_run(runs[0], checker, extra_siblings) if len(runs) == 1 else _plan_several_runs(runs, checker)
    stored_ablations = _list_stored_ablations(plan.groups[0], plan.comparisons)
    return ComparisonPlan(plan.groups, plan.comparisons + stored_ablations, plan.mismatches)


def _plan_several_runs(runs: list[RunResults], checker: ComparabilityChecker) -> ComparisonPlan:
    groups: list[list[RunResults]] = []
    mismatches: list[Mismatch] = []
    for results in runs:
        group_mismatches = [_find_mismatch(group, results, checker) for group in groups]
        if None in group_mismatches:
            groups[group_mismatches.index(None)].append(results)
        else:
            groups.append([results])
            mismatches.extend(filter(None, group_mismatches))
    return ComparisonPlan(groups, [comparison for group in groups for comparison in _pair_runs(group)], mismatches)


def _plan_single_run(
    results: RunResults, checker: ComparabilityChecker, extra_siblings: Sequence[Run]
) -> ComparisonPlan:
    """For each input, compare `results` with one comparable sibling run that has its seed and differs only in it."""
    metadata = results.metadata
    siblings = [*extra_siblings, *list_runs(results.run.directory.resolve().parent)]
    siblings = [run for run in siblings if run.metadata.seed == metadata.seed]
    siblings.sort(key=lambda run: len(results.folds.keys() - set(run.finished_folds)))
    siblings.sort(key=lambda run: run.metadata.cache_fingerprint != metadata.cache_fingerprint)
    comparisons = []
    mismatches = []
    for input_name in _INPUT_QUESTIONS:
        input_mismatches = []
        for run in siblings:
            if _find_isolated_input(metadata, run.metadata) != input_name:
                continue
            try:
                sibling = RunResults.load(run)
            except InputError as error:
                log.warning("Skipping the comparison with %s: %s", run.directory.name, error)
                continue
            if not (mismatch := _find_mismatch([results], sibling, checker)):
                comparisons += _pair_runs([results, sibling])
                break
            input_mismatches.append(mismatch)
        else:
            mismatches += input_mismatches
    return ComparisonPlan([[results]], comparisons, mismatches)


def _find_isolated_input(first: RunMetadata, second: RunMetadata) -> str | None:
    """Return the ablated input, unless the runs' estimated poses differ too."""
    return None if have_different_pose_sources(first, second) else find_ablated_input(first, second)


def _find_mismatch(group: list[RunResults], candidate: RunResults, checker: ComparabilityChecker) -> Mismatch | None:
    for member in group:
        if reasons := checker.list_mismatches(member, candidate):
            return Mismatch([member.name, candidate.name], reasons)
    if not find_common_folds([*group, candidate]):
        return Mismatch([results.name for results in (*group, candidate)], ["they have no finished fold in common"])
    return None


def _pool_seeds(group: list[RunResults]) -> list[list[RunResults]]:
    """Partition `group` into sets of runs that differ only in their seeds."""
    pools: dict[str, list[RunResults]] = defaultdict(list)
    for results in group:
        pools[hash_configuration(results.metadata)].append(results)
    return list(pools.values())


def _pair_runs(group: list[RunResults]) -> list[Comparison]:
    """Pair runs with and without an input, pooled over seeds, and the first run with those on other detections.

    If no pair of runs isolates an input, pair each run with the first.
    """
    ablations = []
    for input_name in _INPUT_QUESTIONS:
        for pool in _pool_seeds(group):
            metadata = pool[0].metadata
            baselines = [results for results in group if _find_isolated_input(metadata, results.metadata) == input_name]
            if baselines and input_name in metadata.input_names:
                ablations.append(Comparison(baselines, pool, input_name))
    first, *others = group
    if ablations:
        others = [other for other in others if _differ_only_in_detections(first.metadata, other.metadata)]
    return ablations + [Comparison([first], [other]) for other in others]


def _differ_only_in_detections(first: RunMetadata, second: RunMetadata) -> bool:
    has_same_model = first.settings == second.settings and first.seed == second.seed
    return has_same_model and first.detector != second.detector


def _list_stored_ablations(group: list[RunResults], comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return the ablations of `group[0]`, pooled over seeds, that are stored with it and are not in `comparisons`."""
    pool = _pool_seeds(group)[0]
    compared_inputs = {comparison.input_name for comparison in comparisons if pool[0] in comparison.after}
    return [
        Comparison([results.select_ablated_labels(name) for results in pool], pool, name, uses_stored_labels=True)
        for name in pool[0].input_names
        if name not in compared_inputs and all(results.has_ablated_labels(name) for results in pool)
    ]
