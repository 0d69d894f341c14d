"""Finds the label files of a dataset directory, and derives clip names from paths."""

import urllib.parse
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.datasets.directory.discovery import strip_video_suffix
from hoi_pipeline.data.formats.labels import LABEL_SUFFIXES, elan, ms_tcn
from hoi_pipeline.data.io.files import find_child, list_visible_entries, walk_files
from hoi_pipeline.data.io.tables import find_table, is_exported_workbook
from hoi_pipeline.data.notes import report_unused_file

LABEL_DIRECTORIES = ("labels", "annotations", "segments", ms_tcn.GROUND_TRUTH_DIRECTORY.lower())


def list_directory_labels(directory: Path) -> list[Path]:
    """List the label files below `directory`."""
    paths = []
    for path in sorted(Path(entry.path) for entry in walk_files(directory)):
        suffix = path.suffix.lower()
        if suffix == ".boris":
            report_unused_file(path, "BORIS projects are not supported; export the aggregated or tabular events")
        elif is_exported_workbook(path):
            report_unused_file(path, "the text table of the same name is used")
        elif path.name.lower() == ms_tcn.MAPPING_FILE:
            continue
        elif suffix in LABEL_SUFFIXES or (not suffix and ms_tcn.is_recognition_file(path)):
            paths.append(path)
    return paths


def list_label_files(root: Path) -> list[Path]:
    """List the label files of the dataset directory `root`."""
    directories = [directory for name in LABEL_DIRECTORIES if (directory := find_child(root, name))]
    videos = find_child(root, "videos")
    paths = [path for directory in directories for path in list_directory_labels(directory)]
    paths += [
        Path(entry.path)
        for entry in [*list_visible_entries(root), *(walk_files(videos) if videos else ())]
        if entry.name.lower().endswith(elan.SUFFIX)
    ]
    table = find_table(root, "segments")
    return [table, *sorted(paths)] if table else sorted(paths)


def parse_media_name(url_or_path: str) -> str:
    """Return a video's URL or path, with forward slashes and without its suffix."""
    return strip_video_suffix(normalize_name(urllib.parse.unquote(url_or_path)).replace("\\", "/"))
