"""The dataset interface: clips, protocols and per-clip readers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from hoi_pipeline.configs.resources import list_resource_names
from hoi_pipeline.data.io.files import get_natural_sort_key
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError, format_truncated_list

DEFAULT_LABEL_TRACK = "action"


class Segment(NamedTuple):
    """The half-open interval [`start`, `end`) on a label track, in frames or, if `timed`, in seconds."""

    start: float
    end: float
    label: str
    track: str = DEFAULT_LABEL_TRACK
    timed: bool = False

    def describe(self) -> str:
        span = f"{self.start:.10g} to {self.end:.10g}"
        return f"{self.label!r} ({span} s)" if self.timed else f"{self.label!r} (frames {span})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip:
    """One recording, before any of its files is read.

    Attributes:
        group: clips that share one were cut from the same footage, and are held out together.
        frames: the length that the dataset states, in video frames.
        size: width and height of the upright image.
        pose_fps: the rate of the poses, where it is not the video's.
        poses, objects: the files or directories that the dataset's readers need for this clip.
    """

    id: str
    label: str | None = None
    subject: str | None = None
    view: str | None = None
    group: str | None = None
    frames: int | None = None
    size: tuple[int, int] | None = None
    fps: float | None = None
    pose_fps: float | None = None
    video: Path | None = None
    poses: tuple[Path, ...] = ()
    objects: tuple[Path, ...] = ()
    segments: tuple[Segment, ...] = ()


@dataclass(frozen=True, slots=True)
class Fold:
    """Clip ids. `validation` is filled only where the dataset names such a part."""

    train: list[str]
    test: list[str]
    validation: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if overlapping_ids := set(self.train) & {*self.test, *self.validation}:
            raise InputError(
                f"On both sides of a split: {format_truncated_list(sorted(overlapping_ids))}. List each clip once."
            )


def split_clips(clips: Iterable[Clip], is_test: Callable[[Clip], bool]) -> Fold:
    train_ids = []
    test_ids = []
    for clip in clips:
        if is_test(clip):
            test_ids.append(clip.id)
        else:
            train_ids.append(clip.id)
    return Fold(train_ids, test_ids)


def build_leave_one_out_folds(clips: Sequence[Clip], field: str) -> list[Fold]:
    """Build one fold per value of `field`, or none for fewer than two values. Exclude clips without a value."""
    clip_values = [(clip.id, value) for clip in clips if (value := getattr(clip, field)) is not None]
    test_values = sorted({value for _, value in clip_values}, key=get_natural_sort_key)
    if len(test_values) < 2:
        return []
    return [
        Fold(
            train=[clip_id for clip_id, value in clip_values if value != test_value],
            test=[clip_id for clip_id, value in clip_values if value == test_value],
        )
        for test_value in test_values
    ]


@dataclass(slots=True, kw_only=True)
class Catalog:
    """What a dataset holds.

    Attributes:
        protocols: the folds of each protocol; the first protocol is the default.
        classes, segment_classes, tracks: names in index order. By default, the sorted names in use.
        problems: errors that stop every command but `check`, which lists them.
        notes: informational messages for `check`.
        needs_poses: there are videos and no pose files, so `detect` estimates poses.
        failures: the reason for each clip id that is missing from `clips` because its row or files are ambiguous.
            Each reason is also in `problems`.
        random_groups: the groups of clips that the `random` protocol assigns to a split, if it exists.
    """

    clips: list[Clip]
    protocols: dict[str, list[Fold]]
    classes: tuple[str, ...] = ()
    segment_classes: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    needs_poses: bool = False
    failures: dict[str, str] = field(default_factory=dict)
    random_groups: list[list[Clip]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.clips = sorted(self.clips, key=lambda clip: clip.id)
        segments = [segment for clip in self.clips for segment in clip.segments]
        labels = {clip.label for clip in self.clips if clip.label is not None}
        self.classes = self.classes or tuple(sorted(labels))
        self.segment_classes = self.segment_classes or tuple(sorted({segment.label for segment in segments}))
        self.tracks = self.tracks or tuple(sorted({segment.track for segment in segments}))


class Dataset(ABC):
    """A reader of one dataset. It is sent to worker processes, so it should hold little."""

    built_in: ClassVar[bool] = True
    download_instructions: ClassVar[str] = ""
    """Where to get the data and how to lay it out."""
    categories: ClassVar[tuple[str, ...] | None] = None
    """The categories of provided boxes, where they are fixed."""
    measure_videos: ClassVar[bool] = False
    """Whether the cache must open each video for its size and times, when there are no detections."""

    def __init__(self, name: str, root: Path) -> None:
        self.name = name
        self.root = root

    @abstractmethod
    def scan(self) -> Catalog:
        """List the clips, with minimal file access."""

    @abstractmethod
    def read_skeleton(self, clip: Clip) -> Skeleton: ...

    def lists_joints(self, clip: Clip) -> bool:
        """Whether the clip's layout is just the joints that its file mentions, so that others may have more."""
        return False

    def read_objects(self, clip: Clip) -> Boxes:
        """Read the dataset's provided boxes, in pixels."""
        raise InputError(f"{self.name} comes with no boxes. Run `detect`, or pass --objects none.")

    def get_prior(self) -> str:
        """Return a packaged prior's name, a file path, or `none`."""
        return self.name if self.name in list_resource_names("priors") else "none"

    def list_shared_files(self) -> list[Path]:
        """List the files that affect how every clip is read."""
        return []

    def list_fingerprint_terms(self) -> list[str | int]:
        """Return what else affects every cache file, such as the reader's revision. Detections do not depend on it."""
        return []

    def build_missing_data_error(self, missing_item: str) -> InputError:
        return InputError(
            f"{self.root} has no {missing_item}. {self.download_instructions} Put it in datasets/{self.name} or "
            f"$HOI_DATA/{self.name}, or pass --root."
        )
