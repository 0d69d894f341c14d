"""The clips, protocols and classes of a dataset. Each cache stores a copy, so training needs no source files."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from hoi_pipeline.data.dataset import Fold


class ManifestEntry(NamedTuple):
    id: str
    fingerprint: str
    label: str | None
    subject: str | None
    view: str | None
    group: str | None


@dataclass(frozen=True, slots=True)
class Manifest:
    entries: list[ManifestEntry]
    protocols: dict[str, list[Fold]]
    classes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        clip_indices = {entry.id: index for index, entry in enumerate(self.entries)}

        def encode_fold(fold: Fold) -> list[list[int]]:
            return [[clip_indices[clip_id] for clip_id in split] for split in (fold.train, fold.test, fold.validation)]

        protocols = {name: [encode_fold(fold) for fold in folds] for name, folds in self.protocols.items()}
        return {
            "clips": [list(entry) for entry in self.entries],
            "protocols": protocols,
            "classes": list(self.classes),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        entries = [ManifestEntry(*row) for row in stored["clips"]]

        def decode_fold(splits: list[list[int]]) -> Fold:
            return Fold(*([entries[index].id for index in split] for split in splits))

        protocols = {name: [decode_fold(splits) for splits in folds] for name, folds in stored["protocols"].items()}
        return cls(entries, protocols, tuple(stored["classes"]))
