"""How often the fixed rule names an active object in J-HMDB. It needs no trained model.

python -m benchmarks.active_objects
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from benchmarks.accuracy import prepare_cache
from benchmarks.common import print_figures
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.pipeline.commands.cache_dataset import CacheDataset
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.data.packing import build_pack_schema
from hoi_pipeline.training.tasks.active_objects import select_slots_by_rule

CLASSES_WITHOUT_OBJECTS = ("clap", "wave", "walk", "run", "jump")


def compute_active_percentages(clips: Iterable[CachedClip], *, is_gated: bool = True) -> dict[str, float]:
    """Return the percentage of frames with an active object, by class and for `CLASSES_WITHOUT_OBJECTS` pooled.

    `is_gated=False` gives the slots and the rule of 0.2.0.
    """
    has_object_by_class = defaultdict(list)
    for clip in clips:
        schema = build_pack_schema(clip).with_values(filter_objects=is_gated)
        has_object = select_slots_by_rule(Pack.from_clips([clip], schema), 0, is_gated=is_gated).indices >= 0
        has_object_by_class[str(clip.label)].extend(has_object)
        if clip.label in CLASSES_WITHOUT_OBJECTS:
            has_object_by_class["classes_without_objects"].extend(has_object)
    return {name: 100 * float(np.mean(values)) for name, values in sorted(has_object_by_class.items())}


def measure_jhmdb_active_objects() -> None:
    paths = CacheDataset(**prepare_cache("jhmdb")).paths
    for title, is_gated in (("0.2.0", False), ("default", True)):
        percentages = compute_active_percentages(map(read_clip, paths), is_gated=is_gated)
        print_figures(f"J-HMDB, frames with an active object, {title}", **percentages)


if __name__ == "__main__":
    measure_jhmdb_active_objects()
