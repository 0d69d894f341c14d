"""Converts cached clips to the rows of packed arrays, and stores those on disk. It does not import torch."""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.training import SegmentationSettings, TrainSettings
from hoi_pipeline.data.io.files import create_directory_atomically, read_json, write_json
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.features.fields import REGION_COUNT, Axis, FieldGroup, list_input_fields
from hoi_pipeline.features.nodes import build_object_nodes
from hoi_pipeline.features.object_filter import filter_clip_objects
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.training.data.gaps import BACKGROUND_CLASS
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.models.registry import get_model_spec

type PackedArrays = dict[str, NDArray[Any]]

MAX_MODEL_PEOPLE = 4
"""Models receive the most active people of a clip, up to this count."""
APPEARANCE_ROW_START = "appearance.row_start"
"""The key of the per-frame mask that is true where the appearance fields advance to their next row."""
_CLIPS_PER_CHUNK = 32
_READER_THREAD_COUNT = 4
_MIN_CLIPS_FOR_PROCESSES = 200
"""Below this many clips, starting worker processes takes longer than filtering the objects."""


def build_pack_schema(clip: CachedClip, settings: TrainSettings | None = None) -> PackSchema:
    """Return the schema of `clip`, without the label tracks and classes that `settings` exclude."""
    label_tracks = clip.tracks
    classes = clip.classes
    nodes_per_category = 0
    if settings:
        for name in set(settings.tracks) - set(label_tracks):
            raise build_unknown_name_error("label track", name, label_tracks)
        label_tracks = settings.tracks or label_tracks
    if isinstance(settings, SegmentationSettings):
        named_classes = {*settings.ignore, settings.background or BACKGROUND_CLASS} - {BACKGROUND_CLASS}
        for name in named_classes - set(classes):
            raise build_unknown_name_error("class", name, classes)
        classes = tuple(name for name in classes if name not in settings.ignore)
        if settings.objects and "nodes" in get_model_spec("segmentation", settings.model).required_fields:
            nodes_per_category = settings.copies
    return PackSchema(
        layout=clip.skeleton.layout,
        dims=clip.skeleton.joints.shape[-1],
        up=clip.skeleton.up,
        slots=clip.objects.valid.shape[1],
        categories=clip.instances.vocabulary,
        tracks=label_tracks,
        segment_classes=classes,
        copies=nodes_per_category,
        pixels=len(clip.instances.vocabulary) > 1,
        embedding_size=clip.embedding_size,
    )


def _remap_indices(
    indices: NDArray[Any], source_names: Sequence[str], target_names: Sequence[str], missing_index: int
) -> NDArray[np.int16]:
    """Convert indices into `source_names` to indices into `target_names`."""
    if source_names == target_names:
        return indices
    lookup = [target_names.index(name) if name in target_names else missing_index for name in source_names]
    # An index of -1 reads the appended entry.
    return np.array([*lookup, missing_index], np.int16)[indices]


def _get_joint_order(clip: CachedClip, schema: PackSchema) -> slice | list[int]:
    """Return the index that sorts the clip's joints into the order of `schema`."""
    layout = clip.skeleton.layout
    expected_names = schema.layout.names
    dimension_count = clip.skeleton.joints.shape[-1]
    if set(layout.names) != set(expected_names) or dimension_count != schema.dims:
        raise InputError(
            f"{clip.clip} has {len(layout.names)} joints in {dimension_count}D (layout {layout.name}), but "
            f"{len(expected_names)} in {schema.dims}D (layout {schema.layout.name}) are expected. "
            "Use poses of one layout."
        )
    return slice(None) if layout.names == expected_names else [layout.names.index(name) for name in expected_names]


def _build_labels(clip: CachedClip, schema: PackSchema) -> NDArray[np.int16]:
    labels = np.full((len(clip.times), len(schema.tracks)), -1, np.int16)
    for track_index, label_track in enumerate(schema.tracks):
        if label_track in clip.tracks:
            clip_labels = clip.labels[:, clip.tracks.index(label_track)]
            labels[:, track_index] = _remap_indices(clip_labels, clip.classes, schema.segment_classes, -1)
    return labels


def _derive_arrays(clip: CachedClip, schema: PackSchema) -> PackedArrays:
    """Produce the input fields that are not stored, or that differ from their stored arrays."""
    vocabulary = clip.instances.vocabulary
    slot_categories = _remap_indices(clip.objects.categories, vocabulary, schema.categories, 0)
    arrays = {
        "times": (clip.times - clip.times[0]).astype(np.float32),
        "categories": slot_categories,
        "seen": clip.objects.valid & (slot_categories > 0),
    }
    if clip.size:
        arrays["size"] = np.array(clip.size, np.float32)
    if schema.copies and len(schema.categories) > 1:
        instance_categories = _remap_indices(clip.instances.category, vocabulary, schema.categories, 0)
        instances = replace(clip.instances, category=instance_categories, vocabulary=schema.categories)
        arrays["nodes"] = build_object_nodes(instances, len(clip.times), schema.copies)
    return arrays


def _build_appearance_rows(clip: CachedClip, schema: PackSchema) -> PackedArrays:
    """Return one row for each run of frames that share an appearance sample. Frames with none get an invalid row."""
    if clip.embedding_size not in (0, schema.embedding_size):
        raise InputError(
            f"{clip.clip} has embeddings of size {clip.embedding_size}, but size {schema.embedding_size} is expected. "
            "Use embeddings of one backbone."
        )
    sample_indices = clip.extra_arrays.get("appearance_index", np.full(len(clip.times), -1))
    is_row_start = np.concatenate([[True], np.diff(sample_indices) != 0])
    row_samples = sample_indices[is_row_start]
    embeddings = np.zeros((len(row_samples), REGION_COUNT, schema.embedding_size), np.float16)
    valid = np.zeros((len(row_samples), REGION_COUNT), bool)
    if clip.embedding_size:
        has_sample: NDArray[np.bool_] = row_samples >= 0
        stored_rows: NDArray[np.int64] = row_samples[has_sample]
        embeddings[has_sample] = clip.extra_arrays["appearance"][stored_rows]
        valid[has_sample] = clip.extra_arrays["appearance_valid"][stored_rows]
    return {APPEARANCE_ROW_START: is_row_start, "appearance": embeddings, "appearance_valid": valid}


def build_clip_rows(clip: CachedClip, schema: PackSchema) -> PackedArrays:
    """Return arrays with one row per clip, per frame, or per person in each frame, according to each field's axes."""
    if schema.filter_objects:
        clip = filter_clip_objects(clip)
    joint_order = _get_joint_order(clip, schema)
    frame_count = len(clip.times)
    person_count = min(clip.skeleton.valid.shape[1], MAX_MODEL_PEOPLE)
    derived_arrays = _derive_arrays(clip, schema)
    rows: PackedArrays = {
        "length": np.array([frame_count]),
        "people": np.array([person_count]),
        "labels": _build_labels(clip, schema),
        "segments": clip.segments.astype(np.int64),
        "segment_count": np.array([len(clip.segments)]),
    }
    if schema.embedding_size:
        rows |= _build_appearance_rows(clip, schema)
    for spec in schema.list_fields():
        if spec.group is FieldGroup.APPEARANCE:
            continue
        array = derived_arrays.get(spec.name, clip.get_array(spec))
        if array is None:
            shape = spec.resolve_shape(schema.get_axis_sizes(frame_count, person_count))
            array = np.full(shape, spec.fill_value, spec.dtype)
        if Axis.PERSON in spec.axes:
            array = array[:, :person_count, joint_order].reshape(-1, *array.shape[2:])
        elif Axis.FRAME not in spec.axes:
            array = array[None]
        rows[spec.name] = array
    rows["present"] = rows["valid"].any(1)
    return rows


def concatenate_clip_rows(clips: Iterable[CachedClip], schema: PackSchema) -> PackedArrays:
    rows_by_clip = [build_clip_rows(clip, schema) for clip in clips]
    return {key: np.concatenate([rows[key] for rows in rows_by_clip]) for key in rows_by_clip[0]}


def count_input_bytes(arrays: PackedArrays) -> int:
    """Return the size of the arrays that batches are gathered from."""
    return sum(arrays[spec.name].nbytes for spec in list_input_fields() if spec.name in arrays)


def _read_chunk(paths: Sequence[Path], schema: PackSchema) -> PackedArrays:
    return concatenate_clip_rows(map(read_clip, paths), schema)


def _read_chunks_in_processes(paths: Sequence[Path], schema: PackSchema) -> Iterator[PackedArrays]:
    """Read chunks of clips on every core, because the object filter is CPU-bound and holds the GIL."""
    import joblib

    calls = (joblib.delayed(_read_chunk)(chunk, schema) for chunk in itertools.batched(paths, _CLIPS_PER_CHUNK))
    return joblib.Parallel(-1, return_as="generator", batch_size=1)(calls)


def _read_chunks_in_threads(paths: Sequence[Path], schema: PackSchema) -> Iterator[PackedArrays]:
    """Read chunks of clips concurrently, because opening a file on a cluster file system has high latency."""
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        pending_chunks = deque[Future[PackedArrays]]()
        for chunk_paths in itertools.batched(paths, _CLIPS_PER_CHUNK):
            pending_chunks.append(pool.submit(_read_chunk, chunk_paths, schema))
            if len(pending_chunks) > _READER_THREAD_COUNT:
                yield pending_chunks.popleft().result()
        yield from (future.result() for future in pending_chunks)


def write_pack(
    directory: Path, paths: Sequence[Path], schema: PackSchema, advance_progress: Callable[[int], None]
) -> None:
    """Stream the cache files `paths` into one raw file per array. `directory` is created atomically."""
    array_formats: dict[str, tuple[str, list[int]]] = {}
    row_counts = Counter[str]()
    uses_processes = schema.filter_objects and len(paths) >= _MIN_CLIPS_FOR_PROCESSES
    read_chunks = _read_chunks_in_processes if uses_processes else _read_chunks_in_threads
    with create_directory_atomically(directory) as temporary_directory:
        for rows in read_chunks(paths, schema):
            for key, array in rows.items():
                with (temporary_directory / key).open("ab") as file:
                    file.write(np.ascontiguousarray(array))
                row_counts[key] += len(array)
                array_formats[key] = (array.dtype.str, [row_counts[key], *array.shape[1:]])
            advance_progress(len(rows["length"]))
        write_json(temporary_directory / "shapes.json", array_formats)


def _map_array(path: Path, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    if not all(shape):  # An empty file cannot be memory-mapped.
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape)))


def map_pack(directory: Path) -> PackedArrays | None:
    """Return the memory-mapped arrays, or None if the pack is missing or corrupt."""
    with contextlib.suppress(InputError, OSError, ValueError):
        array_formats = read_json(directory / "shapes.json")
        return {key: _map_array(directory / key, dtype, shape) for key, (dtype, shape) in array_formats.items()}
    return None
