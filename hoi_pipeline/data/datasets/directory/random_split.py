"""The `random` protocol: a train/test split that is stable when clips are added."""

from collections import defaultdict
from collections.abc import Sequence

from hoi_pipeline.data.dataset import Clip, Fold
from hoi_pipeline.data.io.files import hash_values

_TEST_FRACTION = 0.2


def build_random_fold(groups: Sequence[Sequence[Clip]], previous_fold: Fold | None = None) -> Fold:
    """Assign each group of clips to the training or the test split.

    A group keeps its split in `previous_fold`. A new group's split follows from the hash of its name, except where
    a class would have no test group, or more test groups than training groups.
    """
    previous_train = set(previous_fold.train if previous_fold else ())
    previous_test = set(previous_fold.test if previous_fold else ())
    hashes = [_hash_group(group) for group in groups]
    new_indices = set()
    test_indices = set()
    # The group indices of each class, in hash order. Clips with segments are also balanced as one class.
    indices_by_class: dict[tuple[str, str], list[int]] = defaultdict(list)
    indices_by_segment_class: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(groups)), key=hashes.__getitem__):
        clips = groups[index]
        clip_ids = {clip.id for clip in clips}
        if clip_ids.isdisjoint(previous_train):
            if clip_ids.isdisjoint(previous_test):
                new_indices.add(index)
            if index not in new_indices or hashes[index] < _TEST_FRACTION:
                test_indices.add(index)
        for label in {clip.label or "" for clip in clips if clip.label or not clip.segments}:
            indices_by_class["clip", label].append(index)
        segment_labels = {segment.label for clip in clips for segment in clip.segments}
        if segment_labels:
            indices_by_class["segments", ""].append(index)
        for label in segment_labels:
            indices_by_segment_class[label].append(index)

    class_indices = [indices for _, indices in sorted(indices_by_class.items())]
    for indices in class_indices:
        class_test_indices = [index for index in indices if index in test_indices]
        excess_count = max(0, len(class_test_indices) - len(indices) // 2)
        movable_indices = [index for index in reversed(class_test_indices) if index in new_indices]
        test_indices.difference_update(movable_indices[:excess_count])

    # Every class needs a training group, and then a test group if that leaves it a training group.
    all_class_indices = class_indices + [indices for _, indices in sorted(indices_by_segment_class.items())]
    for indices in all_class_indices:
        if test_indices.issuperset(indices):
            movable_indices = [index for index in indices if index in new_indices]
            # A previous test group moves only if clips were removed or relabelled.
            test_indices.difference_update((movable_indices or (indices if indices in class_indices else []))[-1:])

    def can_move_to_test(index: int) -> bool:
        new_test_indices = test_indices | {index}
        return not any(new_test_indices.issuperset(indices) for indices in all_class_indices if index in indices)

    for indices in class_indices:
        if len(indices) < 2 or not test_indices.isdisjoint(indices):
            continue
        movable_indices = [index for index in indices if index in new_indices]
        moved_index = next(filter(can_move_to_test, movable_indices), None)
        if moved_index is not None:
            test_indices.add(moved_index)
    if not test_indices:
        # Without a test group nothing can be trained, so any group of a class with two or more may move.
        candidates = [index for indices in class_indices if len(indices) > 1 for index in indices]
        test_indices.update(
            sorted(candidates, key=lambda index: (index not in new_indices, not can_move_to_test(index)))[:1]
        )

    train_ids = [clip.id for index, group in enumerate(groups) if index not in test_indices for clip in group]
    test_ids = [clip.id for index in test_indices for clip in groups[index]]
    return Fold(sorted(train_ids), sorted(test_ids))


def _hash_group(clips: Sequence[Clip]) -> float:
    """Map the group's name to a uniform value in [0, 1)."""
    name = min(clip.group or clip.id for clip in clips)
    return int(hash_values(name)[:12], 16) / 16**12
