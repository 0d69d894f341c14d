"""The record of how detections were made, which caches and runs store."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from hoi_pipeline.configs.stages import MODEL_SETTINGS, DetectorSettings


@dataclass(frozen=True, slots=True)
class SpeedSelection:
    """The origin of the speed settings. `audit_results` holds the stored JSON of each audited candidate, in order."""

    source: Literal["user", "default", "audit"]
    audit_results: tuple[Mapping[str, Any], ...] = ()

    @property
    def audited_recall(self) -> float | None:
        """The recall, in percent, of the candidate that passed the audit; None if there is none."""
        if not self.audit_results or not self.audit_results[-1]["passed"]:
            return None
        return self.audit_results[-1]["recall"]

    @classmethod
    def from_json(cls, stored: Any) -> Self | None:
        if isinstance(stored, Mapping):
            return cls("audit", tuple(stored["audit"]))
        return cls(stored) if stored else None

    def to_json(self) -> Any:
        return {"audit": list(self.audit_results)} if self.source == "audit" else self.source


def strip_model_directories(settings: DetectorSettings) -> DetectorSettings:
    """Return `settings` with each absolute model path reduced to its file name."""
    paths = {key: Path(name) for key in MODEL_SETTINGS if (name := getattr(settings, key))}
    return settings.model_copy(update={key: path.name for key, path in paths.items() if path.is_absolute()})


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionProvenance:
    """The settings and models that produced a set of detections.

    Attributes:
        settings: contains no directory names.
        local_keys: the keys of `settings` whose values were paths, and are now only file names.
        weights_hash: identifies the detector's weights.
        pose_hash: identifies the pose model's weights; None without a pose model.
        pose_revision: of the estimator. It is stored unless it is 1, the revision of release 0.2.0.
    """

    settings: DetectorSettings
    local_keys: tuple[str, ...]
    weights_hash: str | None
    pose_hash: str | None
    pose_revision: int = 1
    speed_selection: SpeedSelection | None

    @property
    def has_unfiltered_poses(self) -> bool:
        """Whether the poses come from an estimator revision that stores no `presence`, which the filter requires."""
        return self.pose_hash is not None and self.pose_revision == 1

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values = {key: stored[key] for key in DetectorSettings.model_fields if key in stored}
        return cls(
            settings=DetectorSettings.parse(values),
            local_keys=tuple(stored.get("local", ())),
            weights_hash=stored.get("weights_hash"),
            pose_hash=stored.get("pose_hash"),
            pose_revision=stored.get("pose_revision", 1),
            speed_selection=SpeedSelection.from_json(stored.get("chosen_by")),
        )

    def to_json(self) -> dict[str, Any]:
        stored = self.settings.model_dump() | {
            "local": list(self.local_keys),
            "weights_hash": self.weights_hash,
            "pose_hash": self.pose_hash,
            "chosen_by": self.speed_selection and self.speed_selection.to_json(),
        }
        if self.pose_revision != 1:
            stored["pose_revision"] = self.pose_revision
        return stored
