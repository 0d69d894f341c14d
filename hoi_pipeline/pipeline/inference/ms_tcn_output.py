"""Writes predictions as a directory in MS-TCN's layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels import ms_tcn
from hoi_pipeline.data.io.files import escape_file_name, write_atomically
from hoi_pipeline.errors import InputError

_BUNDLE_PATH = Path("splits", f"test.split1{ms_tcn.BUNDLE_SUFFIX}")


@dataclass(frozen=True, slots=True)
class MsTcnOutput:
    """The files of one run's predictions. The format has one label track, so each of several gets a subdirectory.

    Attributes:
        background: the class of the frames outside every segment.
    """

    directory: Path
    label_tracks: Sequence[str]
    classes: Sequence[str]
    background: str

    def __post_init__(self) -> None:
        original_names: dict[str, str] = {}
        for name in self.classes:
            other_name = original_names.setdefault(ms_tcn.format_class_name(name), name)
            if other_name != name:
                raise InputError(
                    f"The classes {other_name!r} and {name!r} have the same name in MS-TCN's format, which has no "
                    "spaces. Write a .csv file instead."
                )

    def _get_track_directory(self, label_track: str) -> Path:
        return self.directory / escape_file_name(label_track) if len(self.label_tracks) > 1 else self.directory

    def list_paths(self, clip_ids: Sequence[str]) -> list[Path]:
        """List the files to write. Raise `InputError` if the directory holds labels that are not predictions."""
        paths = []
        for directory in map(self._get_track_directory, self.label_tracks):
            _reject_ground_truth(directory)
            label_paths = [ms_tcn.get_ground_truth_path(directory, clip_id) for clip_id in clip_ids]
            paths += [directory / ms_tcn.MAPPING_FILE, directory / _BUNDLE_PATH]
            paths += [*label_paths, *map(ms_tcn.get_recognition_path, label_paths)]
        return paths

    def write_files(self, segments: Mapping[str, Sequence[Segment]], frame_counts: Mapping[str, int]) -> None:
        """Write the `segments`, in frames, of each clip id."""
        class_names = map(ms_tcn.format_class_name, dict.fromkeys([*self.classes, self.background]))
        mapping = ms_tcn.format_lines(f"{index} {name}" for index, name in enumerate(class_names))
        for label_track in self.label_tracks:
            directory = self._get_track_directory(label_track)
            file_names = []
            for clip_id, rows in segments.items():
                labels = self._build_frame_labels(
                    [row for row in rows if row.track == label_track], frame_counts[clip_id]
                )
                path = ms_tcn.get_ground_truth_path(directory, clip_id)
                write_atomically(ms_tcn.get_recognition_path(path), ms_tcn.format_recognition(labels))
                write_atomically(path, ms_tcn.format_lines(labels))
                file_names.append(path.name)
            write_atomically(directory / ms_tcn.MAPPING_FILE, mapping)
            write_atomically(directory / _BUNDLE_PATH, ms_tcn.format_lines(file_names))

    def _build_frame_labels(self, segments: Sequence[Segment], frame_count: int) -> list[str]:
        labels = [ms_tcn.format_class_name(self.background)] * frame_count
        for segment in segments:
            frames = slice(int(segment.start), int(segment.end))
            labels[frames] = [ms_tcn.format_class_name(segment.label)] * len(labels[frames])
        return labels


def _reject_ground_truth(directory: Path) -> None:
    """A benchmark's directory has features instead of videos or poses, so it is not protected as a dataset."""
    for path in sorted((directory / ms_tcn.GROUND_TRUTH_DIRECTORY).glob("[!.]*.txt")):
        if not ms_tcn.is_unedited_prediction(path):
            raise InputError(
                f"The output directory {directory} holds ground truth ({path}), which is never overwritten or mixed "
                "with predictions. Choose another output path."
            )
