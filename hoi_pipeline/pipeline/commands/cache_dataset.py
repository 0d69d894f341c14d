"""A cache as a torch `Dataset`, for users' own training code."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from hoi_pipeline.errors import build_unknown_name_error
from hoi_pipeline.features.fields import map_stored_fields
from hoi_pipeline.features.object_filter import filter_clip_objects
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.train import parse_fold_numbers
from hoi_pipeline.pipeline.workspace.manifest import Manifest
from hoi_pipeline.pipeline.workspace.workspace import PathLike, open_workspace

_PARTS = ("train", "validation", "test")


def _select_part(manifest: Manifest, part: str, protocol: str | None, fold_number: int) -> set[str]:
    """Return the clip ids in `part` of a fold. `protocol` defaults to the dataset's first."""
    if part not in _PARTS:
        raise build_unknown_name_error("part", part, _PARTS)
    if protocol is not None and protocol not in manifest.protocols:
        raise build_unknown_name_error("protocol", protocol, manifest.protocols)
    folds = manifest.protocols[protocol or next(iter(manifest.protocols))]
    fold_index = parse_fold_numbers(fold_number, len(folds))[0] - 1
    return set(getattr(folds[fold_index], part))


def _convert_to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Widen int16 class and category indices to int64, which torch's losses and embeddings accept."""
    tensor = torch.from_numpy(array)
    return tensor.long() if tensor.dtype == torch.int16 else tensor


class CacheDataset(Dataset[dict[str, Any]]):
    """The clips of a cache, or of one `part` of a fold. It holds only paths, so it works in loader workers.

    An item has `clip`, `label` (an index into `classes`, or -1) and the cache's arrays as tensors.
    With `filter_objects`, the object slots are those that a model trained on noisy boxes receives.
    """

    def __init__(
        self,
        dataset: PathLike | None = None,
        *,
        part: str | None = None,
        protocol: str | None = None,
        fold: int = 1,
        root: PathLike | None = None,
        work: PathLike | None = None,
        cache: str | None = None,
        partial: bool = False,
        filter_objects: bool = False,
    ) -> None:
        self._filter_objects = filter_objects
        reader = CacheReader(open_workspace(dataset, root=root, work=work), cache, partial=partial)
        self.clips = [entry.id for entry in reader.entries]
        if part is not None:
            selected_clips = _select_part(reader.manifest, part, protocol, fold)
            self.clips = [clip_id for clip_id in self.clips if clip_id in selected_clips]
        self.paths = [reader.stage.get_output_path(clip_id) for clip_id in self.clips]
        self.classes = reader.manifest.classes
        self.segment_classes = reader.first_clip.classes
        self.tracks = reader.first_clip.tracks
        self.categories = reader.first_clip.instances.vocabulary
        self.joints = reader.first_clip.skeleton.layout.names

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip = read_clip(self.paths[index])
        if self._filter_objects:
            clip = filter_clip_objects(clip)
        class_index = self.classes.index(clip.label) if clip.label in self.classes else -1
        item = {"clip": clip.clip, "label": class_index, "labels": _convert_to_tensor(clip.labels)}
        for spec in map_stored_fields().values():
            if (array := clip.get_array(spec)) is not None:
                item[spec.name] = _convert_to_tensor(array)
        item.setdefault("joint_scores", _convert_to_tensor(clip.skeleton.valid).float())
        if clip.embedding_size:
            item["appearance"] = _convert_to_tensor(clip.extra_arrays["appearance"]).float()
        return item
