"""The record of the settings that produced a cache."""

from typing import Any, TypedDict


class CacheProvenance(TypedDict, total=False):
    """The JSON attribute `provenance` of a cache file, which a run copies into run.json.

    The keys are stored keys. Which of them are present enters a run's name, so absent keys get no default.

    Attributes:
        objects: the source of the boxes: "detected", "provided" or "none".
        prior: the prior's object names. None keeps every category except people.
        dropped_categories: the provided categories that the prior excludes. Absent in 0.2.0.
        threshold: the score that a box must exceed.
        detector: the result of `DetectStage.get_provenance`, if the cache or its embeddings use detections.
        appearance: the result of `EmbedStage.get_provenance`. Absent if the cache has no embeddings.
    """

    dataset: str
    objects: str
    prior: list[str] | None
    dropped_categories: list[str] | None
    threshold: float
    detector: dict[str, Any] | None
    appearance: dict[str, Any]
