"""Lists the files of a dataset directory that no reader uses, each with the reason."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from hoi_pipeline.data.formats.labels import LABEL_SUFFIXES
from hoi_pipeline.data.formats.objects import BOX_SUFFIXES
from hoi_pipeline.data.formats.poses import POSE_SUFFIXES
from hoi_pipeline.data.io.files import walk_files
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES, is_exported_workbook
from hoi_pipeline.data.io.video_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from hoi_pipeline.data.notes import UsageReport

_LABEL_DIRECTORIES = ("labels", "annotations", "segments")
_SUFFIXES_BY_DIRECTORY = {
    "videos": IMAGE_SUFFIXES,
    "poses": POSE_SUFFIXES,
    "objects": BOX_SUFFIXES,
    **dict.fromkeys(_LABEL_DIRECTORIES, LABEL_SUFFIXES),
}
"""The files that are read from a used subdirectory of each top-level directory."""
_POSE_TABLE_REMEDY = "export poses as a table of frame, joint, x and y"
_SEGMENT_TABLE_REMEDY = "export segments as a table of start, end and label"
_UNSUPPORTED_FORMATS = {
    (".boris",): ("BORIS projects", "export the aggregated events as CSV or .xlsx to labels/"),
    (".slp",): ("SLEAP projects", "export an analysis CSV to poses/"),
    (".nwb",): ("NWB files", _POSE_TABLE_REMEDY),
    (".c3d", ".bvh", ".trc", ".fbx"): ("motion capture files", _POSE_TABLE_REMEDY),
    (".npy", ".npz"): ("NumPy arrays, including precomputed features,", _POSE_TABLE_REMEDY),
    (".mat",): ("MATLAB files", "export the data as CSV"),
    (".parquet", ".feather", ".numbers", ".sav", ".rds"): ("tables in this format", "export them as CSV or .xlsx"),
    (".textgrid",): ("Praat TextGrids", "import them into ELAN, and save .eaf files in labels/"),
    (".anvil",): ("ANVIL annotations", _SEGMENT_TABLE_REMEDY),
    (".odx",): ("Observer XT files", _SEGMENT_TABLE_REMEDY),
    (".opf",): ("Datavyu projects", _SEGMENT_TABLE_REMEDY),
    (".srt", ".vtt", ".ass"): ("subtitles", _SEGMENT_TABLE_REMEDY),
    (".m3u", ".m3u8", ".mpd", ".ffconcat"): ("playlists", "export each recording as one video file"),
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): ("archives", "extract them"),
}
_REASONS_BY_SUFFIX = {
    **{
        suffix: f"{format_name} are not supported ({remedy})"
        for suffixes, (format_name, remedy) in _UNSUPPORTED_FORMATS.items()
        for suffix in suffixes
    },
    ".pfsx": "ELAN preference files contain no annotations",
}


def find_unused_files(root: Path, usage: UsageReport, excluded_paths: Collection[Path] = ()) -> dict[Path, str]:
    """Return the reason for each file below `root` that `usage` does not list as used.

    `excluded_paths` are files and directories that are not part of the dataset, such as the workspace.
    """
    # A dataset can have millions of frame images, for which `Path` objects are too slow.
    used_paths = {os.path.abspath(path) for path in usage.used_paths}
    reasons = {os.path.abspath(path): reason for path, reason in usage.unused_files.items()}
    excluded_strings = {os.path.abspath(path) for path in excluded_paths}
    root_string = os.path.abspath(root)
    unused_files = {}
    for entry in walk_files(root_string):
        ancestors = list(_iterate_ancestors(entry.path, root_string))
        if not excluded_strings.isdisjoint(ancestors):
            continue
        top_directory = os.path.basename(ancestors[-1]).lower() if len(ancestors) > 1 else ""
        reported_path = next((path for path in ancestors if path in used_paths or path in reasons), None)
        if reported_path in used_paths:
            suffixes = _SUFFIXES_BY_DIRECTORY.get(top_directory, ("",))
            if reported_path == entry.path or entry.name.lower().endswith(suffixes):
                continue
        path = root / os.path.relpath(entry.path, root_string)
        unused_files[path] = reasons.get(reported_path or "") or _explain_unused_file(path, top_directory)
    return dict(sorted(unused_files.items()))


def _iterate_ancestors(path: str, root: str) -> Iterator[str]:
    """Yield `path`, then each of its parents below `root`."""
    while len(path) > len(root):
        yield path
        path = path.rpartition(os.sep)[0]


def _explain_unused_file(path: Path, top_directory: str) -> str:
    suffix = path.suffix.lower()
    if not path.exists():
        return "the symbolic link's target does not exist"
    if is_exported_workbook(path):
        return "a text table of the same name takes precedence"
    if suffix in _REASONS_BY_SUFFIX:
        return _REASONS_BY_SUFFIX[suffix]
    if top_directory == "videos":
        if suffix in IMAGE_SUFFIXES:
            return "images are read only as the frames in a directory videos/<clip>/ that has no video file"
        return f"only videos that FFmpeg decodes, and frames as {', '.join(IMAGE_SUFFIXES)}, are read from videos/"
    if suffix in (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES):
        return "videos and frames are read only from videos/"
    if suffixes := _SUFFIXES_BY_DIRECTORY.get(top_directory):
        if suffix in suffixes:
            return f"no clip's data is read from this location in {top_directory}/"
        return f"the format is not supported in {top_directory}/ (export one of {', '.join(suffixes)})"
    if top_directory:
        return "only videos/, poses/, objects/, labels/, groundTruth/ and the bundles in splits/ are read"
    if suffix in TABLE_SUFFIXES:
        return "the only tables read at the top level are clips, segments and interactions (label files go in labels/)"
    return "the file name is not part of the dataset layout (data files go in videos/, poses/, objects/ or labels/)"
