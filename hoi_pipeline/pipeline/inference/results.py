"""The results of `predict`. The keys of `to_json` are the public output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hoi_pipeline.training.runs.records import FoldId


@dataclass(frozen=True, slots=True, kw_only=True)
class Assumptions:
    """The values that the user did not state. None means that nothing was assumed."""

    fold: FoldId | None = None
    fps: float | None = None
    image_size: tuple[int, int] | None = None

    def merge_with(self, other: Self) -> Self:
        return type(self)(
            fold=self.fold or other.fold, fps=self.fps or other.fps, image_size=self.image_size or other.image_size
        )

    def to_json(self) -> dict[str, Any]:
        values = {"fold": self.fold, "fps": self.fps, "image_size": self.image_size and list(self.image_size)}
        return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True, slots=True, kw_only=True)
class PredictedSegment:
    """Frame indices are the video's if there is one. Ends are exclusive, and times are in seconds."""

    start_frame: int
    end_frame: int
    start_time: float
    end_time: float
    label: str
    label_track: str
    probability: float

    def to_json(self) -> dict[str, Any]:
        return {
            "start": self.start_frame,
            "end": self.end_frame,
            "start_time": self.start_time,
            "end_time": self.end_time,
            "label": self.label,
            "track": self.label_track,
            "probability": self.probability,
        }


@dataclass(frozen=True, slots=True)
class ClassProbability:
    label: str
    probability: float

    def to_json(self) -> dict[str, Any]:
        return {"label": self.label, "probability": self.probability}


@dataclass(frozen=True, slots=True)
class ActiveObject:
    """The object in use in one frame. `box` is x1, y1, x2, y2 in pixels."""

    category: str
    box: list[float]
    object_track_id: int
    confidence: float

    def to_json(self) -> dict[str, Any]:
        return {
            "category": self.category,
            "box": self.box,
            "track": self.object_track_id,
            "confidence": self.confidence,
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class FrameSpan:
    """Frame indices are the video's if there is one. Ends are exclusive, and times are in seconds."""

    start_frame: int
    end_frame: int
    start_time: float
    end_time: float

    def to_json(self) -> dict[str, Any]:
        return {
            "start": self.start_frame,
            "end": self.end_frame,
            "start_time": self.start_time,
            "end_time": self.end_time,
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class ObjectEpisode:
    """An interval in which one object is in use. `hand` is None if no hand is visible."""

    category: str
    object_track_id: int
    hand: str | None
    span: FrameSpan

    def to_json(self) -> dict[str, Any]:
        return {"object": self.category, "object_track": self.object_track_id, "hand": self.hand, **self.span.to_json()}


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelOutput:
    """The decoded output for one clip or person. A part that the task does not produce is None.

    `episodes` are computed only for the summary, and appear only there.
    """

    label: str | None = None
    top_classes: list[ClassProbability] | None = None
    segments: list[PredictedSegment] | None = None
    active_objects: list[ActiveObject | None] | None = None
    episodes: Sequence[ObjectEpisode] = ()

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if self.top_classes is not None:
            values["label"] = self.label
            values["top"] = [entry.to_json() for entry in self.top_classes]
        if self.segments is not None:
            values["segments"] = [segment.to_json() for segment in self.segments]
        if self.active_objects is not None:
            values["objects"] = [entry.to_json() if entry else None for entry in self.active_objects]
        return values


@dataclass(frozen=True, slots=True, kw_only=True)
class PersonResult:
    """One person's `output`. `span` runs from their first frame to their last."""

    person_index: int
    span: FrameSpan
    output: ModelOutput

    def to_json(self) -> dict[str, Any]:
        return {"person": self.person_index, **self.span.to_json(), **self.output.to_json()}


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipResult:
    """One clip's `output`, or else that of each of its `people`, with a description of the input.

    Attributes:
        frame_count: the number of pose samples.
        start_time: the time at which the recording starts.
        end_frame: the frame index after the last pose sample.
    """

    clip_id: str
    frame_count: int
    duration_seconds: float
    start_time: float
    end_frame: int
    output: ModelOutput
    people: list[PersonResult] | None
    fps: float | None
    image_size: tuple[int, int] | None
    assumptions: Assumptions
    video_path: Path | None

    def to_json(self) -> dict[str, Any]:
        people = {} if self.people is None else {"people": [person.to_json() for person in self.people]}
        return {
            "clip": self.clip_id,
            "frames": self.frame_count,
            "seconds": self.duration_seconds,
            **self.output.to_json(),
            **people,
            "fps": self.fps,
            "image_size": self.image_size and list(self.image_size),
            "assumed": sorted(self.assumptions.to_json()),
            "video": self.video_path and str(self.video_path),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class PredictionResult:
    """The result of one `predict` call.

    Attributes:
        failures: the reason for each clip id that is not in `clips`.
        summary: the rows of each summary table, if one was requested.
        drafts: the ELAN file that was written for each clip id, if drafts were requested.
    """

    run_directory: Path
    fold: FoldId
    assumptions: Assumptions
    unknown_categories: list[str]
    warnings: list[str]
    clips: list[ClipResult]
    failures: dict[str, str]
    summary: dict[str, list[dict[str, Any]]] | None = None
    drafts: dict[str, str] | None = None

    def to_json(self) -> dict[str, Any]:
        optional_values = {"summary": self.summary, "drafts": self.drafts}
        return {
            "run": str(self.run_directory),
            "fold": self.fold,
            "assumed": self.assumptions.to_json(),
            "unknown_categories": self.unknown_categories,
            "warnings": self.warnings,
            "clips": [clip.to_json() for clip in self.clips],
            "failures": self.failures,
            **{key: value for key, value in optional_values.items() if value is not None},
        }
