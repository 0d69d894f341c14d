"""The class index that each task gives to the frames between labelled segments."""

from collections.abc import Sequence

from hoi_pipeline.configs.training import SegmentationSettings
from hoi_pipeline.training.data.gaps import find_background_class


def get_background_index(classes: Sequence[str]) -> int:
    """Return the label of samples cut from gaps: the dataset's background class, or one past the last class."""
    background_class = find_background_class(classes)
    return classes.index(background_class) if background_class else len(classes)


def get_gap_class_index(settings: SegmentationSettings, classes: Sequence[str]) -> int:
    """Return the index of the class that segmentation assigns to gaps, or -1 if they stay unlabelled."""
    return classes.index(settings.background) if settings.gaps == "background" else -1
