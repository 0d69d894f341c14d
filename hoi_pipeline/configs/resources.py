"""Reads text and YAML files, the user's and the packaged ones."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from hoi_pipeline.errors import InputError, build_unknown_name_error

RESOURCE_DIRECTORY = Path(__file__).parent
MAX_FILE_BYTES = 2 << 30
MAX_YAML_BYTES = 1 << 20


def check_file_size(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Raise InputError, without reading `path`, if it is missing or larger than `limit` bytes."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if size > limit:
        raise InputError(
            f"{path} has {size >> 20:,} MiB, above the limit of {limit >> 20:,} MiB. "
            "Check that it is the right file, or split it."
        )


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    check_file_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error


def normalize_name(name: str) -> str:
    """Apply NFKC and strip whitespace: macOS decomposes accents, and web pages contain no-break spaces."""
    return unicodedata.normalize("NFKC", name).strip()


def normalize_text(text: str) -> str:
    """Apply NFKC and remove Markdown code fences, preserving line numbers."""
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"(?m)^```\w* *$", "", text) if "```" in text else text


class _TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text, so that `null`, `no` and `007` stay names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping with every scalar as a string; the settings classes convert the types."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        content = yaml.load(normalize_text(text), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is empty or has no `key: value` lines. Fill it in or remove it.")
    return content


def list_resource_names(directory: str) -> list[str]:
    return sorted(path.stem for path in (RESOURCE_DIRECTORY / directory).glob("*.yaml"))


def find_yaml(resource_type: str, directory: str, name_or_path: str | Path) -> Path:
    """Return the packaged file called `name_or_path`, or else the file at that path."""
    names = list_resource_names(directory)
    if name_or_path in names:
        return RESOURCE_DIRECTORY / directory / f"{name_or_path}.yaml"
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    raise build_unknown_name_error(f"{resource_type} or file", str(name_or_path), names)


def read_vocabulary(name: str) -> tuple[str, ...]:
    """Read a packaged list of class names, one per line."""
    lines = read_text(RESOURCE_DIRECTORY / "vocabularies" / f"{name}.txt").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))
