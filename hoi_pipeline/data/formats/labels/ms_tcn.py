"""MS-TCN's frame-wise labels: `groundTruth/<clip>.txt`, `mapping.txt`, split bundles and recognition files."""

import itertools
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from hoi_pipeline.configs.resources import normalize_name, read_text
from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.data.notes import report_used
from hoi_pipeline.errors import InputError

GROUND_TRUTH_DIRECTORY = "groundTruth"
RESULTS_DIRECTORY = "results"
MAPPING_FILE = "mapping.txt"
BUNDLE_SUFFIX = ".bundle"
BACKGROUND = "background"
"""The class that MS-TCN's eval.py excludes from F1@k and the edit score."""
_RECOGNITION_HEADER = "### Frame level recognition: ###"
_MAPPING_LINE = re.compile(r"(\d+)[\s,;]+(.+)")


def is_frame_label_file(source: FileSource) -> bool:
    """Outside `groundTruth/`, require one column in which at least half of the lines repeat the previous one."""
    if source.path.parent.name.lower() == GROUND_TRUTH_DIRECTORY.lower() or is_recognition_file(source.path):
        return True
    lines = source.text.strip().splitlines()
    run_count = sum(1 for _ in itertools.groupby(lines))
    return 0 < 2 * run_count <= len(lines) and not re.search(r"[,;\t|]", source.text)


def is_recognition_file(path: Path) -> bool:
    """Whether `path` has the header of MS-TCN's predictions, whose file names have no suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_RECOGNITION_HEADER)) == _RECOGNITION_HEADER.encode()


def _read_labels(path: Path) -> list[str]:
    text = read_text(path)
    if text.startswith(_RECOGNITION_HEADER):
        return text.removeprefix(_RECOGNITION_HEADER).split()
    return text.rstrip().splitlines()


def _find_mapping(path: Path) -> Path | None:
    candidates = (directory / MAPPING_FILE for directory in path.absolute().parents[:2])
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _read_mapping(path: Path) -> dict[str, str]:
    """Return the class name of each index and of each name."""
    names = {}
    for line_number, line in enumerate(map(normalize_name, read_text(path).splitlines()), 1):
        if match := _MAPPING_LINE.fullmatch(line):
            names[match[1]] = match[2]
        elif line:
            raise InputError(f"{path}, line {line_number}: {line[:40]!r} is not `<index> <class name>`. Correct it.")
    return names | {name: name for name in names.values()}


def read_frame_labels(source: FileSource) -> SegmentTable:
    """Read one class name, or one index into `mapping.txt`, for each frame."""
    path = source.path
    mapping_path = _find_mapping(path)
    class_names = _read_mapping(mapping_path) if mapping_path else {}
    report_used(path.parent / MAPPING_FILE, path.parent.parent / MAPPING_FILE)
    segments = []
    start = 0
    for label, run in itertools.groupby(map(normalize_name, _read_labels(path))):
        if not label:
            raise InputError(
                f"{path}, line {start + 1} is empty. Write one label for each frame, such as {BACKGROUND}."
            )
        if class_names and label not in class_names:
            raise InputError(f"{path}: {label[:40]!r} (frame {start}) is not in {mapping_path}. Correct it, or add it.")
        end = start + sum(1 for _ in run)
        segments.append(Segment(start, end, class_names.get(label, label)))
        start = end
    clip_name = urllib.parse.unquote(source.clip_id or path.stem)
    return SegmentTable(
        path,
        {clip_name: segments} if segments else {},
        TimeUnit.FRAMES,
        is_unit_named=True,
        is_frame_wise=True,
        is_prediction=is_recognition_file(path) or is_unedited_prediction(path),
    )


def list_bundle_files(path: Path) -> list[Path]:
    """List the ground-truth files that the bundle `splits/<name>.bundle` names."""
    directory = path.absolute().parent.parent / GROUND_TRUTH_DIRECTORY
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    return [directory / PurePosixPath(line).name for line in lines if not line.startswith("#")]


def get_ground_truth_path(directory: Path, clip_id: str) -> Path:
    return directory / GROUND_TRUTH_DIRECTORY / f"{escape_file_name(clip_id)}.txt"


def get_recognition_path(ground_truth_path: Path) -> Path:
    """eval.py cuts the file name at its first dot."""
    return ground_truth_path.parent.parent / RESULTS_DIRECTORY / ground_truth_path.name.partition(".")[0]


def is_unedited_prediction(path: Path) -> bool:
    """Whether `path`, in `groundTruth/`, equals the recognition file that `predict` writes with it."""
    recognition_path = get_recognition_path(path)
    return is_recognition_file(recognition_path) and _read_labels(path) == _read_labels(recognition_path)


def format_class_name(name: str) -> str:
    """MS-TCN splits its files at whitespace."""
    return "_".join(name.split())


def format_lines(lines: Iterable[str]) -> bytes:
    """MS-TCN discards the text after the last newline."""
    return "".join(f"{line}\n" for line in lines).encode()


def format_recognition(labels: Sequence[str]) -> bytes:
    return format_lines([_RECOGNITION_HEADER, " ".join(labels)])
