"""CVAT's XML, for video (tracks) or for images, of a job, a task or a project."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import check_file_size
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.objects.clip_names import parse_video_name, select_task, strip_export_affixes
from hoi_pipeline.data.formats.objects.cvat_shapes import BOUNDS_PARSERS
from hoi_pipeline.data.formats.objects.frame_indices import assign_frame_indices
from hoi_pipeline.data.formats.objects.rows import BoxSequence, build_boxes_from_sequences
from hoi_pipeline.data.io.files import parse_frame_number
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.limits import check_extent, check_frame_gaps
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

_FORMAT_NAME = "CVAT XML"


class _Track(NamedTuple):
    """The keyframes of a track, in order."""

    label: str
    frames: NDArray[np.int64]
    boxes: NDArray[np.float64]
    is_outside: NDArray[np.bool_]


class _Image(NamedTuple):
    id: str
    name: str
    shapes: list[tuple[str, NDArray[np.float64]]]


@dataclass(slots=True)
class _Task:
    """`frame_offset` is what a project export adds to the task's frame numbers."""

    id: str | None = None
    names: tuple[str, ...] = ()
    is_video: bool = False
    frame_offset: int = 0
    stop_frame: int = 0
    tracks: list[_Track] = field(default_factory=list)
    images: list[_Image] = field(default_factory=list)
    unused_messages: set[str] = field(default_factory=set)


def _iterate_sections(path: Path) -> Iterator[Element]:
    """Yield the children of the root element, keeping only one in memory. No external entities are fetched."""
    check_file_size(path)
    try:
        with path.open("rb") as file:
            events = ElementTree.iterparse(file, ("start", "end"))
            _, root = next(events)
            if root.tag != "annotations":
                raise InputError(f"{path} holds <{root.tag}>, not <annotations>. Export it as {_FORMAT_NAME}.")
            depth = 0
            for event, element in events:
                depth += 1 if event == "start" else -1
                if depth == 0:
                    yield element
                    root.clear()
    except (ElementTree.ParseError, LookupError, ValueError, OSError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from error


def _parse_task(element: Element, source_name: str | None, frame_offset: int = 0) -> _Task:
    names = (parse_video_name(name) for name in (source_name, element.findtext("name")) if name)
    return _Task(
        id=element.findtext("id"),
        names=tuple(dict.fromkeys(names)),
        is_video=element.findtext("mode") == "interpolation",
        frame_offset=frame_offset,
        stop_frame=int(element.findtext("stop_frame") or 0),
    )


def _parse_tasks(meta: Element) -> list[_Task]:
    """A project numbers the frames of its tasks consecutively within each subset."""
    tasks = []
    offset_by_subset: Counter[str | None] = Counter()
    for element in meta.findall("project/tasks/task"):
        subset = element.findtext("subset")
        tasks.append(_parse_task(element, element.findtext("source"), offset_by_subset[subset]))
        step_match = re.search(r"step\s*=\s*([0-9]+)", element.findtext("frame_filter") or "")
        frame_step = int(step_match[1]) if step_match else 1
        start_frame = int(element.findtext("start_frame") or 0)
        offset_by_subset[subset] += start_frame + frame_step * int(element.findtext("size") or 0)
    single_task = [*meta.findall("task"), *meta.findall("job"), meta][0]
    return tasks or [_parse_task(single_task, meta.findtext("source") or single_task.findtext("source"))]


def list_task_names(path: Path) -> list[tuple[str, ...]]:
    """Return the video name and task name of each task. Only the header of `path` is parsed."""
    with translate_parse_errors(path, _FORMAT_NAME):
        section = next((section for section in _iterate_sections(path) if section.tag != "version"), None)
        return [task.names for task in _parse_tasks(section)] if section is not None and section.tag == "meta" else []


def _parse_shapes(section: Element, task: _Task) -> list[tuple[Element, NDArray[np.float64]]]:
    """Return the shapes of a track or an image with their bounds, and record the unusable ones in `task`."""
    shapes = []
    for shape in section:
        label = shape.get("label", section.get("label"))
        if shape.tag in BOUNDS_PARSERS:
            shapes.append((shape, BOUNDS_PARSERS[shape.tag](shape)))
        else:
            task.unused_messages.add(f"<{shape.tag}> elements of {label!r} are not used, because they are not objects.")
    return shapes


def _add_section(section: Element, task: _Task) -> None:
    shapes = _parse_shapes(section, task)
    if section.tag == "image":
        labeled_boxes = [(shape.attrib["label"], box) for shape, box in shapes]
        task.images.append(_Image(section.get("id", ""), section.get("name", ""), labeled_boxes))
    elif shapes:
        frames = np.array([int(shape.attrib["frame"]) - task.frame_offset for shape, _ in shapes], np.int64)
        boxes = np.array([box for _, box in shapes])
        is_outside = np.array([shape.get("outside") == "1" for shape, _ in shapes])
        order = np.argsort(frames, kind="stable")
        task.tracks.append(_Track(section.attrib["label"], frames[order], boxes[order], is_outside[order]))


def _read_tasks(path: Path) -> list[_Task]:
    tasks: dict[str | None, _Task] = {None: _Task()}
    for section in _iterate_sections(path):
        if section.tag == "meta":
            tasks = {task.id: task for task in _parse_tasks(section)}
        elif section.tag in ("track", "image"):
            task = next(iter(tasks.values())) if len(tasks) == 1 else tasks.get(section.get("task_id"))
            if task is None:
                raise InputError(
                    f"{path} has a <{section.tag}> whose `task_id` is none of its tasks. Export each task separately."
                )
            _add_section(section, task)
    return list(tasks.values())


@functools.lru_cache(maxsize=1)
def _read_project_tasks(path: Path, modification_time: int, byte_count: int) -> list[_Task]:
    """Parse a project once for all of its clips. `modification_time` and `byte_count` invalidate the cache."""
    return _read_tasks(path)


def _interpolate_track(source: FileSource, track: _Track, object_track_id: int, stop_frame: int) -> BoxSequence:
    """Return the boxes of the frames in which `track` is visible, interpolated linearly between keyframes."""
    keyframes = track.frames
    last_frame = max(int(keyframes[-1]), 0 if track.is_outside[-1] else stop_frame)
    check_extent(source.path, frames=last_frame - min(int(keyframes[0]), 0))
    check_frame_gaps(source.path, np.append(keyframes, last_frame), source.frame_count)
    frames = np.arange(keyframes[0], last_frame + 1)
    frames = frames[~track.is_outside[np.searchsorted(keyframes, frames, side="right") - 1]]
    boxes = np.stack([np.interp(frames, keyframes, coordinate) for coordinate in track.boxes.T], 1)
    return BoxSequence(frames, boxes, track.label, object_track_id)


def _list_image_frames(task: _Task, frame_count: int | None) -> list[int]:
    """An image's `id` is only its index in the task, so it is used only if the names have no numbers."""
    try:
        numbers = [parse_frame_number(name) for name in strip_export_affixes([image.name for image in task.images])]
    except ValueError:
        return [int(image.id) - task.frame_offset for image in task.images]
    if task.is_video:
        return [number - task.frame_offset for number in numbers]
    return list(assign_frame_indices(dict(enumerate(numbers)), frame_count).values())


def _iterate_sequences(source: FileSource, task: _Task) -> Iterator[BoxSequence]:
    for object_track_id, track in enumerate(task.tracks):
        yield _interpolate_track(source, track, object_track_id, task.stop_frame)
    for image, frame_index in zip(task.images, _list_image_frames(task, source.frame_count), strict=True):
        for label, box in image.shapes:
            yield BoxSequence(np.array([frame_index]), box[None], label)


def read_cvat(source: FileSource) -> Boxes:
    path = source.path
    with translate_parse_errors(path, _FORMAT_NAME):
        if len(list_task_names(path)) > 1:
            status = path.stat()
            tasks = _read_project_tasks(path.absolute(), status.st_mtime_ns, status.st_size)
        else:
            tasks = _read_tasks(path)
        task = tasks[select_task(path, [task.names for task in tasks], source.clip_id)]
        for message in sorted(task.unused_messages):
            report_unused(path, message)
        return build_boxes_from_sequences(path, _iterate_sequences(source, task))
