"""The notes on a dataset's clips and splits that `check`, `train` and `run` show."""

from hoi_pipeline.data.dataset import Catalog
from hoi_pipeline.errors import format_truncated_list


def list_catalog_notes(catalog: Catalog) -> list[str]:
    """Return the notes that need no pose, box or video file to be read."""
    clips = catalog.clips
    notes = list(catalog.notes)
    clip_ids_by_missing_input = {
        "video": [clip.id for clip in clips if not clip.video],
        "box file": [clip.id for clip in clips if not clip.objects],
        "label": [clip.id for clip in clips if not clip.label],
        "segments": [clip.id for clip in clips if not clip.segments],
    }
    for input_name, clip_ids in clip_ids_by_missing_input.items():
        if 0 < len(clip_ids) < len(clips):
            notes.append(f"{len(clip_ids)} clips have no {input_name}: {format_truncated_list(clip_ids)}.")
    labels = {clip.id: clip.label for clip in clips if clip.label}
    for protocol, folds in catalog.protocols.items():
        untrained_classes: set[str] = set()
        for fold in folds:
            train_classes = {labels[clip_id] for clip_id in fold.train if clip_id in labels}
            untrained_classes |= {labels[clip_id] for clip_id in fold.test if clip_id in labels} - train_classes
        if untrained_classes:
            names = format_truncated_list(sorted(untrained_classes))
            notes.append(f"Protocol {protocol} tests classes that it does not train: {names}.")
    return notes
