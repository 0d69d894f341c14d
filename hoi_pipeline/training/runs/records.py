"""The records of a run directory, and the key under which each field is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.training.runs.model_code import ModelCode

type JsonObject = dict[str, Any]
type Metrics = dict[str, float]
type FoldId = int | Literal["final"]

FINAL_FOLD: Final = "final"
"""Identifies the final model, which is stored like a fold but trains on every labelled clip and has no test split."""

PRIMARY_METRICS = {"recognition": "accuracy", "segmentation": "f1@50"}

INPUT_NAMES = ("skeleton", "objects", "appearance")
"""The inputs of a model. Each is also the name of the setting that enables it."""


def list_input_names(settings: JsonObject) -> list[str]:
    """Return the inputs that the serialized `settings` enable, in the order of `INPUT_NAMES`."""
    return [name for name in INPUT_NAMES if add_input_defaults(settings)[name]]


def add_input_defaults(settings: JsonObject) -> JsonObject:
    """Add `skeleton` and `appearance`, with the values that their absence from stored settings stands for."""
    return {"skeleton": True, "appearance": False} | settings


class _StoredRecord(BaseModel):
    """A JSON file. Every field states its stored key as an alias, so renaming a field does not change the file."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True, protected_namespaces=())

    def to_json(self) -> JsonObject:
        """Return the stored form. An optional field that has its default value is omitted."""
        return self.model_dump(mode="json", exclude_defaults=True)


class RunMetadata(_StoredRecord):
    """The content of run.json: the requested training, and the data that it uses. See docs/formats.md."""

    task: Annotated[str, Field(alias="task")]
    recipe: Annotated[str, Field(alias="recipe")]
    settings: Annotated[JsonObject, Field(alias="settings")]
    """The serialized settings, with `auto` values unresolved. They are hashed, so they are kept exactly as stored."""
    dataset: Annotated[str, Field(alias="dataset")]
    protocol: Annotated[str, Field(alias="protocol")]
    fold_count: Annotated[int, Field(alias="folds")]
    seed: Annotated[int, Field(alias="seed")]
    classes: Annotated[list[str], Field(alias="classes")]
    model_code: Annotated[ModelCode | None, Field(alias="model_code")] = None
    """None for a built-in model."""

    cache_name: Annotated[str | None, Field(alias="cache")]
    cache_fingerprint: Annotated[str, Field(alias="cache_fingerprint")]
    object_source: Annotated[str, Field(alias="objects")]
    prior: Annotated[list[str] | None, Field(alias="prior")]
    threshold: Annotated[float, Field(alias="threshold")]
    detector: Annotated[JsonObject | None, Field(alias="detector")]
    """A serialized `DetectionProvenance`, or None if the cache uses no detections."""
    dropped_categories: Annotated[list[str] | None, Field(alias="dropped_categories")] = None
    appearance: Annotated[JsonObject | None, Field(alias="appearance")] = None
    """The provenance of the cache's embeddings, or None if the run does not use them."""

    is_partial: Annotated[bool, Field(alias="partial")]
    excluded_clips: Annotated[list[str], Field(alias="left_out")]
    exclusion_reasons: Annotated[dict[str, str] | None, Field(alias="left_out_reasons")] = None
    """The reason for each excluded clip. None for runs of 0.2.0, which list only the clips that were not cached."""
    filter_objects: Annotated[bool, Field(alias="filter_objects")] = False
    """Whether every fold receives filtered object slots. It is not part of the run's identity."""
    data_fingerprints: Annotated[dict[str, str] | None, Field(alias="data_fingerprints")] = None
    geometry: Annotated[JsonObject | None, Field(alias="geometry")] = None
    versions: Annotated[dict[str, str] | None, Field(alias="versions")] = None

    @property
    def model_name(self) -> str:
        return self.settings["model"]

    @property
    def input_names(self) -> list[str]:
        """The requested inputs. A fold uses appearance alone if too few of its training samples have a person."""
        return list_input_names(self.settings)

    @property
    def primary_metric(self) -> str:
        return PRIMARY_METRICS[self.task]

    @property
    def metric_variant(self) -> str | None:
        """The definition of F1@k; None for recognition."""
        return self.settings.get("variant")

    @property
    def background_class(self) -> str | None:
        return self.settings.get("background")

    def hash_identity(self) -> str:
        """Hash the values that must be equal for a run to resume. The hash is the suffix of the default run name."""
        values: list[object] = [self.task, self.settings, self.protocol, self.seed, self.cache_fingerprint]
        if self.model_code:
            values.append(self.to_json()["model_code"])
        return hash_values(values)[:8]


class FoldResult(_StoredRecord):
    """The content of a fold's result.json."""

    metrics: Annotated[Metrics, Field(alias="metrics")]
    sample_counts: Annotated[dict[str, int], Field(alias="clips")]
    """The sizes of the `train`, `validation` and `test` sets."""
    selected_epoch: Annotated[int, Field(alias="epoch")]
    seconds: Annotated[float, Field(alias="seconds")]
    parameter_count: Annotated[int, Field(alias="parameters")]
    settings: Annotated[JsonObject, Field(alias="settings")]
    """The serialized settings, with `auto` values resolved."""
    shape: Annotated[JsonObject, Field(alias="shape")]
    """A serialized `ModelShape`. Parsing it imports torch, so that is left to `load_task`."""
    image_size: Annotated[tuple[int, int] | None, Field(alias="image_size")]
    """The width and height of the training clips; None if they differ or are unknown."""
    clip_seconds: Annotated[tuple[float, float], Field(alias="clip_seconds")]
    """The median and maximum duration of the training samples."""
    epoch_log: Annotated[list[dict[str, int | float]], Field(alias="log")]
    rejection: Annotated[JsonObject | None, Field(alias="rejection")] = None
    """A serialized `RejectionRule`."""
    input_weights: Annotated[dict[str, float] | None, Field(alias="input_weights")] = None
    """The fitted weight of each term of the fused prediction, by display name. None for a run without appearance."""
    exclusion_reasons: Annotated[dict[str, str] | None, Field(alias="left_out_reasons")] = None
    """For the final model: the reason for each clip that it did not train on."""
    weights_hash: Annotated[str, Field(alias="weights_hash")]

    @property
    def pack_schema(self) -> JsonObject:
        """A serialized `PackSchema`."""
        return self.shape["columns"]


class ClipSnapshot(NamedTuple):
    """`fingerprint` is None for a clip that was not cached, and `source_hash` if the dataset was unavailable."""

    fingerprint: str | None
    source_hash: str | None


class DataSnapshot(_StoredRecord):
    """The content of data.json: the dataset when the run started. It serves only to describe later changes."""

    clips: Annotated[dict[str, ClipSnapshot], Field(alias="clips")]
    splits_hash: Annotated[str, Field(alias="splits")]

    def get_fingerprint(self, clip_id: str) -> str | None:
        return self.clips[clip_id].fingerprint if clip_id in self.clips else None


class EvaluationSample(NamedTuple):
    """A test sample. `frame_range` is the start and exclusive end frame of a segment, or None for a whole clip."""

    name: str
    clip_id: str
    frame_range: tuple[int, int] | None


WHOLE_CLIP_RANGE = (-1, -1)
"""The row of `frame_ranges` in predictions.npz for a sample that is not a segment."""
_ABLATION_KEY_PREFIX = "predicted_without_"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class FoldPredictions:
    """The content of a fold's predictions.npz: N test samples, C classes, H label tracks.

    Attributes:
        true_labels, predicted_labels: class indices, or -1. (N,) for recognition; (frames, H) for segmentation.
        probabilities: (N, C), for recognition.
        active_object_fractions: (N, categories), the fraction of frames in which each category is the active object.
        frame_counts: (N,), for segmentation.
        ablated_labels: the `predicted_labels` without an input, for each input whose removal needs no retraining.
    """

    samples: Sequence[EvaluationSample] = ()
    true_labels: NDArray[Any]
    predicted_labels: NDArray[Any]
    probabilities: NDArray[Any] | None = None
    active_object_fractions: NDArray[Any] | None = None
    frame_counts: NDArray[Any] | None = None
    ablated_labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def sample_names(self) -> list[str]:
        return [sample.name for sample in self.samples]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        columns = [arrays[key].tolist() for key in ("clips", "clip_ids", "frame_ranges")]
        samples = [
            EvaluationSample(name, clip_id, None if (start, end) == WHOLE_CLIP_RANGE else (start, end))
            for name, clip_id, (start, end) in zip(*columns, strict=True)
        ]
        return cls(
            samples=samples,
            true_labels=arrays["truth"],
            predicted_labels=arrays["predicted"],
            probabilities=arrays.get("probabilities"),
            active_object_fractions=arrays.get("in_use"),
            frame_counts=arrays.get("lengths"),
            ablated_labels={
                key.removeprefix(_ABLATION_KEY_PREFIX): arrays[key]
                for key in arrays
                if key.startswith(_ABLATION_KEY_PREFIX)
            },
        )

    def to_arrays(self) -> dict[str, Any]:
        arrays = {
            "clips": self.sample_names,
            "clip_ids": [sample.clip_id for sample in self.samples],
            "frame_ranges": [sample.frame_range or WHOLE_CLIP_RANGE for sample in self.samples],
            "truth": self.true_labels,
            "predicted": self.predicted_labels,
            "probabilities": self.probabilities,
            "in_use": self.active_object_fractions,
            "lengths": self.frame_counts,
        }
        arrays |= {_ABLATION_KEY_PREFIX + input_name: labels for input_name, labels in self.ablated_labels.items()}
        return {key: array for key, array in arrays.items() if array is not None}


def summarize_metrics(fold_metrics: Sequence[Metrics]) -> tuple[Metrics, Metrics]:
    """Return each metric's mean and sample standard deviation over the folds that have it."""
    values_by_name: dict[str, list[float]] = {}
    for metrics in fold_metrics:
        for name, value in metrics.items():
            values_by_name.setdefault(name, []).append(value)
    means = {name: float(np.mean(values)) for name, values in values_by_name.items()}
    deviations = {name: float(np.std(values, ddof=1)) for name, values in values_by_name.items() if len(values) > 1}
    return means, deviations
