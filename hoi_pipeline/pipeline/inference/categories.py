"""Maps the categories of provided boxes to those of a trained model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.priors import match_category, select_categories
from hoi_pipeline.training.runs.records import RunMetadata


class CategoryMapper:
    """Renames categories to the model's spelling, and collects the others in `unknown_categories`.

    `categories` are the model's, background first. Those in `ignored_names` are dropped without an error.
    """

    def __init__(self, categories: tuple[str, ...], metadata: RunMetadata, ignored_names: Collection[str]) -> None:
        self.categories = categories
        self.ignored_names = {name.casefold() for name in ignored_names}
        self.threshold = metadata.threshold
        self.prior = metadata.prior
        self.dropped_in_training = metadata.dropped_categories
        self.unknown_categories: set[str] = set()

    def record_unknown_categories(self, boxes: Boxes) -> list[str]:
        """Return the unknown categories that have a box above the score threshold, and record them."""
        indices = np.unique(boxes.category[boxes.score > np.float32(self.threshold)])
        names = sorted({boxes.vocabulary[index] for index in indices} - set(self.categories))
        self.unknown_categories.update(names)
        return names

    def map_boxes(self, boxes: Boxes, clip: Clip) -> Boxes:
        """Match names as a prior does. Raise `InputError` if dropping an unknown category could change the result."""
        boxes = replace(boxes, vocabulary=tuple(self._map_name(name) for name in boxes.vocabulary))
        if unexpected_names := [
            name for name in self.record_unknown_categories(boxes) if not self._can_drop_category(name, boxes)
        ]:
            raise InputError(
                f"{clip.objects[0]} has categories that the model does not know: "
                f"{', '.join(map(repr, unexpected_names))}. It knows: {', '.join(self.categories[1:])}. "
                "Rename them, or drop their boxes with --ignore-category NAME."
            )
        return boxes

    def _map_name(self, name: str) -> str:
        if name in (self.dropped_in_training or ()):
            return name
        return next(iter(match_category(name, self.categories)), name)

    def _can_drop_category(self, name: str, boxes: Boxes) -> bool:
        if name.casefold() in self.ignored_names or name not in select_categories(None, [name]).categories:
            return True
        if self.prior is None or name in select_categories(self.prior, [name]).categories:
            return False
        if self.dropped_in_training is None or name in self.dropped_in_training:
            return True
        # A name that is absent from the training data may be a synonym for a category that the clip lacks.
        return set(self.categories[1:]) <= set(boxes.vocabulary)
