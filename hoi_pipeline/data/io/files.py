"""File discovery, naming, hashing and atomic writing."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import xxhash

from hoi_pipeline.configs.resources import check_file_size, read_text
from hoi_pipeline.errors import InputError

_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%\ud800-\udfff]|^[. ]|[. ]$')
_TEMPORARY_NAME = re.compile(r"\.(.+)\.[0-9a-f]{12}\.tmp")
ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|jp2|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+", re.IGNORECASE)
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True, check_circular=False)
_SAMPLE_BYTES = 1 << 16
_SAMPLE_COUNT = 16


class WriteError(InputError):
    """The disk is full or read-only. Unlike a bad clip, this stops the whole job."""


def _percent_encode_match(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def escape_file_name(name: str) -> str:
    """Escape `name` as a single path component that cannot leave its directory."""
    escaped_name = _UNSAFE_CHARACTER.sub(_percent_encode_match, name)
    # File systems allow 255 bytes, and the temporary name needs some of them.
    if len(escaped_name.encode()) > 220:
        escaped_name = f"{escaped_name.encode()[:180].decode(errors='ignore')}%~{hash_values(name)}"
    return escaped_name


def get_natural_sort_key(name: object) -> list[Any]:
    """Return a sort key that orders frame_9 before frame_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,30})", str(name)))]


def parse_frame_number(name: object) -> int:
    """Parse the frame number of an image name: 7 in `cam2_0007.jpg` and in `a-0007_jpg.rf.<hash>.jpg`."""
    name = ROBOFLOW_SUFFIX.sub("", str(name))
    stem = re.sub(r"\.[A-Za-z]\w*$|\.0$", "", name)
    numbers = re.findall(r"[0-9]{1,15}", stem)
    if not numbers:
        raise ValueError(f"{name!r} holds no frame number")
    return int(numbers[-1])


def find_child(directory: Path, name: str, suffixes: tuple[str, ...] = ("",)) -> Path | None:
    """Find the entry of `directory` that matches the lower-case `name` and one of `suffixes`, ignoring case."""
    matches = sorted(
        Path(entry.path)
        for entry in list_visible_entries(directory)
        if entry.name.lower() in [name + suffix for suffix in suffixes]
    )
    if len(matches) > 1:
        raise InputError(f"Both {matches[0]} and {matches[1].name} exist. Remove the one that is out of date.")
    return matches[0] if matches else None


def list_visible_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """List `directory`, if it exists, without hidden files, archive metadata and Office lock files."""
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "~$"))]
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk_files(directory: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yield every file below `directory`. Follow symbolic links, since large datasets are often linked."""
    for entry in list_visible_entries(directory):
        if not entry.is_dir():
            yield entry
        elif not (entry.is_symlink() and Path(directory).resolve().is_relative_to(os.path.realpath(entry))):
            yield from walk_files(entry.path)


def hash_values(*values: Any) -> str:
    """Hash JSON-serializable `values`."""
    return xxhash.xxh3_128_hexdigest(_CANONICAL_ENCODER.encode(values).encode())


def hash_content(path: Path, *, sampled: bool = False) -> str:
    """Hash a file or directory. If `sampled` is true, as for videos, read only sizes and evenly spaced blocks."""
    if path.is_dir():
        files = sorted(walk_files(path), key=lambda entry: entry.path)
        hashed_files = files[:: max(1, len(files) // _SAMPLE_COUNT)] if sampled else files
        file_sizes = [(entry.name, entry.stat().st_size) for entry in files]
        return hash_values(file_sizes, [hash_content(Path(entry.path)) for entry in hashed_files])
    hasher = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if sampled and size > _SAMPLE_BYTES * _SAMPLE_COUNT:
            hasher.update(str(size).encode())
            for sample_index in range(_SAMPLE_COUNT):
                file.seek(sample_index * (size - _SAMPLE_BYTES) // (_SAMPLE_COUNT - 1))
                hasher.update(file.read(_SAMPLE_BYTES))
        else:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    return hasher.hexdigest()


def make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")


def list_temporary_files(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each temporary path in `directory` with the name of its destination."""
    for name in os.listdir(directory) if directory.is_dir() else ():
        if name.endswith(".tmp") and (match := _TEMPORARY_NAME.fullmatch(name)):
            yield directory / name, match[1]


def build_write_error(path: Path, error: OSError) -> WriteError:
    return WriteError(
        f"{path} cannot be written: {error.strerror}. Free some space, fix the permissions or choose "
        "another directory, then run the same command. Finished work is kept."
    )


@contextlib.contextmanager
def create_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    A killed job therefore leaves either the old file or the new one.
    """
    temporary_path = make_temporary_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        try:
            temporary_path.replace(path)
        except FileNotFoundError:
            # Another job finished the same file first, and deleted this temporary file.
            if not path.exists():
                raise
    except OSError as error:
        raise build_write_error(path, error) from error
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, *parts: bytes, durable: bool = False) -> None:
    """Write `parts` to a temporary file and rename it to `path`. If `durable` is true, call fsync first."""
    with create_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(parts)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty temporary directory, and rename it to `directory` if the block succeeds.

    An existing non-empty `directory` is kept, so the first of several concurrent jobs wins. That job may delete the
    others' temporary directories, so write errors are ignored once `directory` exists.
    """
    temporary_directory = make_temporary_path(directory)
    try:
        temporary_directory.mkdir(parents=True)
        yield temporary_directory
        os.rename(temporary_directory, directory)
    except (OSError, WriteError) as error:
        if directory.exists():
            return
        if isinstance(error, WriteError):
            raise
        raise build_write_error(directory, error) from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def remove_directory_atomically(directory: Path) -> None:
    """Rename `directory`, if it exists, and then delete it, so that no reader sees it partly deleted."""
    temporary_directory = make_temporary_path(directory)
    with contextlib.suppress(FileNotFoundError):
        os.rename(directory, temporary_directory)
    shutil.rmtree(temporary_directory, ignore_errors=True)


def write_json(path: Path, value: Any, *, indent: int | None = 1) -> None:
    write_atomically(path, f"{json.dumps(value, indent=indent)}\n".encode())


def write_json_once(path: Path, value: Any) -> None:
    """Write `value` unless `path` exists. The first concurrent job wins, since a hard link replaces nothing."""
    temporary_path = make_temporary_path(path)
    try:
        write_json(temporary_path, value)
        os.link(temporary_path, path)
    except OSError:
        if not path.exists():  # a file system without hard links
            write_json(path, value)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore it or write it again.") from error


def read_xml(path: Path, tag: str) -> ElementTree.Element:
    """Return the root element, which must be `tag`. ElementTree fetches no external entities."""
    check_file_size(path)
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from error
    if root.tag != tag:
        raise InputError(f"{path} holds <{root.tag}>, not <{tag}>. Check that it is the right file.")
    return root
