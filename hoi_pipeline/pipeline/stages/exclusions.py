"""Accounts for the clips that a run neither trains nor tests on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hoi_pipeline.errors import format_truncated_list

if TYPE_CHECKING:  # The command line imports this module for `--help` too.
    from hoi_pipeline.data.dataset import Fold
    from hoi_pipeline.training.runs.storage import Run


def merge_fold_reasons(reasons_by_fold: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Merge each fold's reasons, by clip id. A reason that holds in only some folds names those folds."""
    folds_by_clip: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for fold_number, reasons in enumerate(reasons_by_fold, start=1):
        for clip_id, reason in reasons.items():
            folds_by_clip[clip_id][reason].append(fold_number)

    def format_reason(reason: str, fold_numbers: list[int]) -> str:
        if len(fold_numbers) == len(reasons_by_fold):
            return reason
        return f"{reason} (fold {format_truncated_list(fold_numbers)})"

    return {
        clip_id: "; ".join(format_reason(reason, fold_numbers) for reason, fold_numbers in folds_by_reason.items())
        for clip_id, folds_by_reason in folds_by_clip.items()
    }


def list_untested_clips(
    run: "Run", folds: Sequence["Fold"], fold_numbers: Iterable[int], excluded_clips: Iterable[str]
) -> list[str]:
    """Return the `excluded_clips` that are test clips of one of `fold_numbers` and have no prediction there."""
    excluded_ids = set(excluded_clips)
    untested_ids: set[str] = set()
    for fold_number in fold_numbers:
        if excluded_test_ids := excluded_ids.intersection(folds[fold_number - 1].test):
            tested_ids = {sample.clip_id for sample in run.read_fold_predictions(fold_number).samples}
            untested_ids |= excluded_test_ids - tested_ids
    return sorted(untested_ids)


def describe_excluded_clips(reasons: Mapping[str, str]) -> list[str]:
    """Return a heading and one line for each reason, or no line if no clip is excluded."""
    if not reasons:
        return []
    clips_by_reason = defaultdict(list)
    for clip_id, reason in reasons.items():
        clips_by_reason[reason].append(clip_id)
    lines = [
        f"  {reason} ({len(clip_ids)}): {format_truncated_list(clip_ids, 20)}"
        for reason, clip_ids in clips_by_reason.items()
    ]
    return [f"Clips left out of training or testing: {len(reasons)}", *lines]


def describe_untested_clips(clip_ids: Sequence[str]) -> list[str]:
    if not clip_ids:
        return []
    return [f"Test clips missing from these metrics: {len(clip_ids)} ({format_truncated_list(clip_ids)})"]
