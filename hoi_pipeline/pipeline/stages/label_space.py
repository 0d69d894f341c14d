"""The label tracks and classes that a run learns."""

from dataclasses import dataclass

from hoi_pipeline import plugins
from hoi_pipeline.configs.training import RecognitionSettings, SegmentationSettings, TrainSettings
from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.training.data.gaps import BACKGROUND_CLASS, find_background_class, find_gaps, list_annotations
from hoi_pipeline.training.data.packing import build_pack_schema
from hoi_pipeline.training.data.schema import PackSchema


@dataclass(frozen=True, slots=True)
class LabelSpace:
    """`settings.gaps` is `background` only if the dataset has background frames to learn."""

    settings: TrainSettings
    columns: PackSchema
    classes: tuple[str, ...]


def resolve_label_space(cache_reader: CacheReader, folds: list[Fold], settings: TrainSettings) -> LabelSpace:
    columns = build_pack_schema(cache_reader.first_clip, settings)
    if isinstance(settings, RecognitionSettings):
        has_only_segment_labels = columns.segment_classes and not cache_reader.manifest.classes
        settings = settings.with_auto_values(unit="segment" if has_only_segment_labels else "clip")
        if settings.unit == "clip":
            if settings.tracks:
                raise InputError("tracks= selects segment labels, but whole clips are recognised. Add unit=segment.")
            settings = settings if settings.gaps == "ignore" else settings.with_defaults(["gaps"])
            return LabelSpace(settings, columns, _list_clip_classes(cache_reader, folds))

    dataset = cache_reader.stage.workspace.dataset
    has_published_protocol = dataset.built_in and not plugins.find_plugin("reader", dataset.name)
    gaps = settings.gaps or ("ignore" if has_published_protocol else "background")
    # An unset `gaps` is how 0.2.0 stored gaps=ignore, so a run without background keeps its name.
    settings = settings.with_defaults(["gaps"])
    if columns.tracks and (gaps == "background" or not has_published_protocol):
        arrays = cache_reader.load_packed_arrays(columns)
        settings, columns = _select_label_tracks(list_annotations(arrays, cache_reader.first_clip), settings, columns)
        if gaps == "background" and find_gaps(arrays, cache_reader.first_clip, columns.tracks).is_background.any():
            settings = settings.with_values(gaps="background")

    classes = columns.segment_classes
    if isinstance(settings, SegmentationSettings) and settings.gaps == "background" and classes:
        requested_class = None if settings.background in (None, BACKGROUND_CLASS) else settings.background
        background_class = requested_class or find_background_class(classes) or BACKGROUND_CLASS
        settings = settings.with_values(background=background_class)
        classes = classes if background_class in classes else (*classes, background_class)
    remedy = "Add segments.csv, ELAN files or BORIS exports"
    if isinstance(settings, RecognitionSettings) and settings.gaps == "background":
        remedy = "To tell one action from background, pass --task segmentation"
    _check_class_count(cache_reader, classes, f"segment labels. {remedy}")
    return LabelSpace(settings, columns, classes)


def _select_label_tracks(
    annotations: list[tuple[str, str]], settings: TrainSettings, columns: PackSchema
) -> tuple[TrainSettings, PackSchema]:
    """Drop the free-text label tracks unless `settings.tracks` is set, and the classes of unlearned label tracks."""
    if not settings.tracks and (free_text_tracks := find_free_text_tracks(annotations)):
        settings = settings.with_values(
            tracks=[label_track for label_track in columns.tracks if label_track not in free_text_tracks]
        )
    label_tracks = settings.tracks or columns.tracks
    learned_labels = {label for label_track, label in annotations if label_track in label_tracks}
    unlearned_labels = {label for _, label in annotations} - learned_labels
    classes = [name for name in columns.segment_classes if name not in unlearned_labels]
    return settings, columns.with_values(tracks=label_tracks, segment_classes=classes)


def _list_clip_classes(cache_reader: CacheReader, folds: list[Fold]) -> tuple[str, ...]:
    """Return the clip labels that the protocol uses, in the dataset's order."""
    clip_ids = {clip_id for fold in folds for clip_id in (*fold.train, *fold.validation, *fold.test)}
    used_labels = {entry.label for entry in cache_reader.manifest.entries if entry.id in clip_ids}
    classes = tuple(name for name in cache_reader.manifest.classes if name in used_labels)
    remedy = "Add a `label` column to clips.csv, or sort the videos into videos/<label>/"
    _check_class_count(cache_reader, classes, f"clip labels. {remedy}")
    return classes


def _check_class_count(cache_reader: CacheReader, classes: tuple[str, ...], description: str) -> None:
    if len(classes) < 2:
        name = cache_reader.stage.workspace.dataset.name
        raise InputError(f"Training needs two or more classes, and {name} has {len(classes)} among its {description}.")
