"""Joint layouts: names, bones and the up axis."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.resources import find_yaml, list_resource_names, read_yaml
from hoi_pipeline.errors import InputError, build_unknown_name_error

MAX_JOINTS = 600
NUMBERED_LAYOUT = "numbered"
_SIDES = {"l": "left", "r": "right"}


@functools.lru_cache(maxsize=4096)
def normalize_joint_name(name: str) -> str:
    """Normalize a joint name: `LWrist`, `left wrist` and `wrist_L` all become `left_wrist`."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^[LR])(?=[A-Z][a-z])", " ", name)
    words = [_SIDES.get(word, word) for word in re.findall(r"[^\W_]+", spaced_name.casefold())]
    return "_".join(sorted(words, key=lambda word: word not in _SIDES.values())) or name


class Layout(Settings):
    name: str = "custom"
    names: tuple[str, ...] = Field(min_length=1, max_length=MAX_JOINTS)
    """The joints, in the order of the pose files."""
    parents: tuple[int, ...] = ()
    """Each joint's parent; -1 is a root. By default, there are no bones."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The mirrored (left, right) joints. By default, they follow from the names."""
    hands: tuple[int, ...] = ()
    """The joints that handle objects. By default, they follow from the names."""
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    """The axis that points up. By default, it is -y for 2D poses and y for 3D."""

    @field_validator("up", mode="before")
    @classmethod
    def _normalize_axis(cls, value: Any) -> Any:
        return (value.lower().removeprefix("+") or None) if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Convert joint names to indices, and derive the omitted fields from `names`."""
        names = values.get("names")
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            return values
        index_by_name = {normalize_joint_name(name): joint_index for joint_index, name in enumerate(names)}

        def convert_names_to_indices(value: Any, depth: int) -> Any:
            if depth and isinstance(value, list | tuple):
                return [convert_names_to_indices(item, depth - 1) for item in value]
            is_name = isinstance(value, str) and not value.lstrip("-").isdigit()
            return index_by_name.get(normalize_joint_name(value), value) if is_name else value

        mirror_indices = {
            joint_index: index_by_name.get(key.replace("left", "right", 1))
            for key, joint_index in index_by_name.items()
            if "left" in key
        }
        hands = [
            next((index_by_name[key] for key in (f"{side}hand", f"{side}wrist") if key in index_by_name), None)
            for side in ("left_", "right_", "")
        ]
        defaults = {
            "parents": [-1] * len(names),
            "pairs": [pair for pair in mirror_indices.items() if pair[1] is not None],
            "hands": [hand for hand in hands if hand is not None][:2],
        }
        return values | {key: convert_names_to_indices(values.get(key) or value, 2) for key, value in defaults.items()}

    @model_validator(mode="after")
    def _validate_topology(self) -> Self:
        joint_count = len(self.names)
        if len({normalize_joint_name(name) for name in self.names}) < joint_count:
            raise ValueError("`names` holds a joint twice. Give each joint its own name")
        if len(self.parents) != joint_count:
            raise ValueError(f"{joint_count} names but {len(self.parents)} parents. Give one parent for each joint")
        referenced_joints = [
            *self.hands,
            *(joint for pair in self.pairs for joint in pair),
            *(parent for parent in self.parents if parent != -1),
        ]
        if any(not 0 <= joint < joint_count for joint in referenced_joints):
            raise ValueError(f"parents, pairs and hands count joints from 0 to {joint_count - 1}. Correct them")
        for start_joint in range(joint_count):
            joint = start_joint
            for _ in range(joint_count):
                joint = self.parents[joint]
                if joint < 0:
                    break
            else:
                raise ValueError(f"the parents of {self.names[start_joint]!r} form a loop. Mark the root with -1")
        return self

    @classmethod
    def from_joint_count(cls, joint_count: int) -> Self:
        """Create a layout of unnamed joints."""
        return cls.parse({"name": NUMBERED_LAYOUT, "names": [str(index) for index in range(joint_count)]})

    @property
    def head(self) -> int | None:
        keys = [normalize_joint_name(name) for name in self.names]
        return next((keys.index(key) for key in ("head", "face", "nose") if key in keys), None)


@functools.cache
def load_packaged_layout(name: str) -> Layout:
    return Layout.parse(read_yaml(find_yaml("layout", "layouts", name)) | {"name": name})


def read_layout(path: Path) -> Layout:
    """Read a layout file. One with a `name` and no `names` extends that packaged layout."""
    values = {key.strip().lower(): value for key, value in read_yaml(path).items()}
    if "names" not in values and isinstance(values.get("name"), str):
        if (name := values["name"].lower()) not in list_resource_names("layouts"):
            name_error = build_unknown_name_error("layout", name, list_resource_names("layouts"))
            raise InputError(f"{path}: {name_error} Or list its `names`.")
        values = load_packaged_layout(name).model_dump() | values | {"name": name}
    return Layout.parse(values, path)


def infer_layout(names: Sequence[str]) -> Layout:
    """Return the packaged layout with exactly these joints, in any order, or else a layout without bones."""
    keys = {normalize_joint_name(name) for name in names}
    for layout in map(load_packaged_layout, list_resource_names("layouts")):
        if keys == {normalize_joint_name(name) for name in layout.names}:
            return layout
    return Layout.parse({"names": sorted(keys)})
