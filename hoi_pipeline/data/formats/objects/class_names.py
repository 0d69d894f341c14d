"""The files that name the classes of YOLO text."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hoi_pipeline.configs.resources import read_text, read_yaml
from hoi_pipeline.data.io.parse_errors import translate_parse_errors

CLASS_FILE_NAMES = (
    "data.yaml",
    "data.yml",
    "dataset.yaml",
    "classes.txt",
    "obj.names",
    "classes.names",
    "coco.names",
    "_darknet.labels",
    "labels.txt",
)
"""In order of precedence within one directory."""


class ClassFile(NamedTuple):
    """`names` is keyed by class index. `keypoint_length` is the number of values that follow a pose's box."""

    names: dict[int, str]
    keypoint_length: int = 0


def is_class_file(path: Path) -> bool:
    return path.name.lower() in CLASS_FILE_NAMES


def find_class_file(directories: Iterable[Path]) -> Path | None:
    """Return the class file of the first of `directories` that has one."""
    candidates = (directory / name for directory in directories for name in CLASS_FILE_NAMES)
    return next(filter(Path.is_file, candidates), None)


def read_class_file(path: Path) -> ClassFile:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return ClassFile(dict(enumerate(filter(str.strip, read_text(path).splitlines()))))
    content = read_yaml(path)
    with translate_parse_errors(path, "a YOLO dataset file"):
        names = content["names"]
        entries = enumerate(names) if isinstance(names, list) else names.items()
        keypoint_count, dimension_count = map(int, content.get("kpt_shape", (0, 0)))
        return ClassFile({int(index): str(name) for index, name in entries}, keypoint_count * dimension_count)
