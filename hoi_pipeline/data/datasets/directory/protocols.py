"""The train/test protocols of a user's dataset, and the checks against leakage between their splits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hoi_pipeline.data.dataset import Clip, Fold, build_leave_one_out_folds
from hoi_pipeline.data.datasets.directory.duplicates import find_duplicate_clips
from hoi_pipeline.data.datasets.directory.random_split import build_random_fold
from hoi_pipeline.errors import format_truncated_list

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
}


def _normalize_identifier(value: str) -> tuple[str, ...]:
    """Return a key that ignores case, separators and leading zeros. A minus sign is kept: -45 is not 45."""
    value = re.sub(r"^(\d+)\.0$", r"\1", value.casefold())
    tokens = re.findall(r"^-|\d+|[^\d\s_.-]+", value)
    return tuple(token.lstrip("0") if token.isdecimal() else token for token in tokens)


def _group_spellings(values: Iterable[str | None]) -> list[list[str]]:
    """Return each set of two or more spellings of one identifier."""
    spellings = defaultdict(list)
    for value in sorted(set(filter(None, values))):
        spellings[_normalize_identifier(value)].append(value)
    return [group for group in spellings.values() if len(group) > 1]


def unify_identifiers(clips: Sequence[Clip], problems: list[str], notes: list[str]) -> list[Clip]:
    """Normalize group spellings. Report variant spellings of a subject or view, since they would change the folds."""
    for column in ("subject", "view"):
        for spellings in _group_spellings(getattr(clip, column) for clip in clips):
            problems.append(
                f"The {column} names {' and '.join(map(repr, spellings))} differ only in case, separators or leading "
                "zeros. Spell them alike, or rename one."
            )
    group_spellings = _group_spellings(clip.group for clip in clips)
    if group_spellings:
        examples = format_truncated_list(" = ".join(names) for names in group_spellings)
        notes.append(f"Spellings that are read as one group: {examples}.")
    canonical_names = {name: names[0] for names in group_spellings for name in names}
    return [
        replace(clip, group=canonical_names[clip.group]) if clip.group in canonical_names else clip for clip in clips
    ]


def build_explicit_fold(clips: Sequence[Clip], split_by_clip: Mapping[str, str]) -> Fold:
    """Build the fold of `split_by_clip`. Without a test split, the validation split is used as the test split."""
    train_ids = [clip.id for clip in clips if split_by_clip.get(clip.id) == "train"]
    test_ids = [clip.id for clip in clips if split_by_clip.get(clip.id) == "test"]
    validation_ids = [clip.id for clip in clips if split_by_clip.get(clip.id) == "validation"]
    return Fold(train_ids, test_ids, validation_ids) if test_ids else Fold(train_ids, validation_ids)


def build_named_folds(clips: Sequence[Clip], splits: Mapping[str, Sequence[str]]) -> dict[str, list[Fold]]:
    """Build protocols from pyskl's `splits`, which have names such as `train`, `xsub_val` and `test1`."""
    protocols: dict[str, dict[str, str]] = defaultdict(dict)
    for name, member_ids in splits.items():
        prefix, _, split_name = name.lower().rpartition("_")
        base_name = split_name.rstrip("0123456789")
        if base_name in SPLIT_NAMES:
            protocols[(prefix or "split") + split_name[len(base_name) :]] |= dict.fromkeys(
                member_ids, SPLIT_NAMES[base_name]
            )
    folds = {name: build_explicit_fold(clips, split_by_clip) for name, split_by_clip in protocols.items()}
    return {name: [fold] for name, fold in folds.items() if fold.train and fold.test}


def build_subset_folds(clips: Sequence[Clip], subset_by_clip: Mapping[str, str]) -> list[Fold]:
    """Build the fold of ActivityNet's `subset` values, or none if the train or test split would be empty.

    Clips without segments are excluded, since ActivityNet withholds the labels of `testing`. Without a training
    subset, as in THUMOS14, `validation` is the training split.
    """
    labelled_clips = [clip for clip in clips if clip.segments]
    split_by_clip = {clip_id: SPLIT_NAMES.get(subset, "") for clip_id, subset in subset_by_clip.items()}
    if "train" not in split_by_clip.values():
        split_by_clip |= {clip_id: "train" for clip_id, split in split_by_clip.items() if split == "validation"}
    fold = build_explicit_fold(labelled_clips, split_by_clip)
    return [fold] if fold.train and fold.test else []


class ProtocolBuilder:
    """Builds the protocols over the labelled clips, and appends to `problems` and `notes`."""

    def __init__(self, clips: Sequence[Clip], source: object, problems: list[str], notes: list[str]) -> None:
        """`source` is the file or directory that messages name."""
        self.source = source
        self.problems = problems
        self.notes = notes
        self.all_clips = clips
        self.clips = [clip for clip in clips if clip.label is not None or clip.segments] or list(clips)
        self.duplicates = find_duplicate_clips(self.clips)
        self.linked_groups = self._link_clips()
        self.random_groups: list[list[Clip]] = []

    def _link_clips(self) -> list[list[Clip]]:
        """Partition the clips into groups connected by the `group` column or by identical files."""
        members = defaultdict(list)
        for clip in self.clips:
            if clip.group is not None:
                members[clip.group].append(clip.id)
        if not members and not self.duplicates:
            return [[clip] for clip in self.clips]
        from scipy.cluster.hierarchy import DisjointSet  # slow to import

        components = DisjointSet(clip.id for clip in self.clips)
        for clip_ids in (*members.values(), *self.duplicates):
            for clip_id in clip_ids[1:]:
                components.merge(clip_ids[0], clip_id)
        groups = defaultdict(list)
        for clip in self.clips:
            groups[components[clip.id]].append(clip)
        return list(groups.values())

    def build_protocols(
        self, split_by_clip: Mapping[str, str], named_folds: Mapping[str, list[Fold]]
    ) -> dict[str, list[Fold]]:
        """Build all protocols. `split_by_clip` is from the table or directories, `named_folds` from other files."""
        protocols = dict(named_folds)
        if split_by_clip:
            protocols.pop("split", None)
            protocols = {"split": [build_explicit_fold(self.all_clips, split_by_clip)]} | protocols
        for name, folds in protocols.items():
            for number, fold in enumerate(folds, 1):
                fold_name = f"{name} fold {number}" if len(folds) > 1 else name
                self._check_explicit_fold(fold_name, fold, is_published=not (split_by_clip and name == "split"))

        has_explicit_split = bool(protocols)
        if subject_folds := self._build_leave_one_out_folds("subject", is_default=not has_explicit_split):
            protocols["cross-subject"] = subject_folds
            default_description = "the protocol is leave-one-subject-out"
        elif not has_explicit_split or len({clip.subject for clip in self.clips}) == 1:
            # With several subjects, a random split would put a subject on both sides.
            self.random_groups = self.linked_groups
            protocols["random"] = [build_random_fold(self.linked_groups)]
            default_description = "a fixed random sample of about 20% of each class is the test split"
        if not has_explicit_split:
            self.notes.append(f"No split is given, so {default_description}.")
        if view_folds := self._build_leave_one_out_folds("view", is_default=False):
            protocols["cross-view"] = view_folds

        if self.duplicates:
            duplicate_names = format_truncated_list(" = ".join(clip_ids) for clip_ids in self.duplicates)
            self.notes.append(f"Clips with byte-identical files are never on both sides of a split: {duplicate_names}.")
        labelled_ids = {clip.id for clip in self.clips}
        if unlabelled_ids := [clip.id for clip in self.all_clips if clip.id not in labelled_ids]:
            self.notes.append(
                f"{len(unlabelled_ids)} clips have no label and no segments, and are neither trained nor tested on: "
                f"{format_truncated_list(unlabelled_ids)}."
            )
        return protocols

    def _check_explicit_fold(self, name: str, fold: Fold, *, is_published: bool) -> None:
        """A published split, such as NTU's cross-view, may share subjects and omit clips on purpose."""
        train_ids = set(fold.train)
        test_ids = set(fold.test)
        assigned_ids = train_ids | test_ids | set(fold.validation)
        if unassigned_ids := [clip.id for clip in self.clips if clip.id not in assigned_ids]:
            examples = format_truncated_list(unassigned_ids)
            message = f"{self.source}: {len(unassigned_ids)} clips are on neither side of `{name}`: {examples}."
            if is_published:
                self.notes.append(message)
            else:
                self.problems.append(f"{message} Assign each to train, validation or test, or remove it.")
        non_test_ids = assigned_ids - test_ids
        for column, other_ids in (("subject", train_ids), ("group", non_test_ids)):
            if column == "subject" and is_published:
                continue
            test_values = {getattr(clip, column) for clip in self.clips if clip.id in test_ids}
            other_values = {getattr(clip, column) for clip in self.clips if clip.id in other_ids}
            if shared_values := (test_values & other_values) - {None}:
                self.problems.append(
                    f"{self.source}: The split has {column} {format_truncated_list(sorted(shared_values))} on both "
                    f"sides, which would inflate the test metrics. Move each {column}'s clips to one split, or remove "
                    f"the `split` or `{column}` column."
                )
        for clip_ids in self.duplicates:
            if not test_ids.isdisjoint(clip_ids) and not non_test_ids.isdisjoint(clip_ids):
                self.problems.append(
                    f"{self.source}: clips {format_truncated_list(clip_ids)} have byte-identical files and are on "
                    "both sides of the split, which would inflate the test metrics. Remove the copies, or move them "
                    "to one split."
                )

    def _build_leave_one_out_folds(self, column: str, *, is_default: bool) -> list[Fold]:
        """Return one fold per value of `column`, or none if the protocol cannot be built without loss or leakage."""
        protocol = f"cross-{column}"
        messages = self.problems if is_default else self.notes
        blank_ids = [clip.id for clip in self.clips if getattr(clip, column) is None]
        if 0 < len(blank_ids) < len(self.clips):
            messages.append(
                f"{self.source}: `{column}` is blank for {len(blank_ids)} labelled clips "
                f"({format_truncated_list(blank_ids)}), so there is no {protocol} protocol. Fill it in, or remove "
                "those rows."
            )
            return []
        linked_ids = [{clip.id for clip in group} for group in self.linked_groups if len(group) > 1]
        folds: list[Fold] = []
        excluded_ids: set[str] = set()
        for fold in build_leave_one_out_folds(self.clips, column):
            test_ids = set(fold.test)
            leaking_ids = {
                clip_id for member_ids in linked_ids if not member_ids.isdisjoint(test_ids) for clip_id in member_ids
            } - test_ids
            train = [clip_id for clip_id in fold.train if clip_id not in leaking_ids]
            if not train:
                messages.append(
                    f"{self.source}: there is no {protocol} protocol, because every training clip of fold "
                    f"{len(folds) + 1} shares a `group` or an identical file with a test clip. Remove the copies, or "
                    "use `group` only for clips cut from the same footage."
                )
                return []
            excluded_ids |= leaking_ids
            folds.append(Fold(train, fold.test))
        if excluded_ids:
            self.notes.append(
                f"In {protocol}, {len(excluded_ids)} clips are excluded from training in the folds that test a clip "
                f"with the same `group` or an identical file: {format_truncated_list(sorted(excluded_ids))}."
            )
        return folds
