"""Reads priors, which list the objects of each action, and matches their names to a detector's classes."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hoi_pipeline.configs.resources import RESOURCE_DIRECTORY, find_yaml, normalize_name, read_yaml
from hoi_pipeline.data.structures.boxes import is_person
from hoi_pipeline.errors import InputError

BACKGROUND = "background"
_PLACEHOLDERS = frozenset({"n/a", "none", BACKGROUND, "__background__"})


@functools.cache
def _build_match_key(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold())) or name


@functools.cache
def _list_inflections(name: str) -> frozenset[str]:
    """Return the singular and plural of each alternative in a name such as `Towel/Napkin`."""
    keys = _list_alternatives(name)
    # "glasses" is a different class from "glass".
    return frozenset(keys | {key + "s" for key in keys} | {key + "es" for key in keys if key != "glass"})


@functools.cache
def _list_alternatives(name: str) -> frozenset[str]:
    return frozenset(_build_match_key(part) for part in (name, *name.split("/")))


def _matches_name(prior_name: str, name: str) -> bool:
    return _build_match_key(prior_name) in _list_inflections(name) or not _list_alternatives(name).isdisjoint(
        _list_inflections(prior_name)
    )


@functools.cache
def _read_synonyms() -> dict[str, list[str]]:
    return read_yaml(RESOURCE_DIRECTORY / "vocabularies" / "synonyms.yaml")


def read_prior(name_or_path: str) -> tuple[str, ...] | None:
    """Return the union over all actions, since a per-action filter would leak the label. None keeps all classes."""
    if name_or_path == "none":
        return None
    path = find_yaml("prior", "priors", name_or_path)
    prior_names = set()
    for action, objects in read_yaml(path).items():
        names = objects.split(",") if isinstance(objects, str) else objects
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{path}: {action!r} has no list of names. Write it as `{action}: [cup, bottle]`.")
        prior_names |= {normalize_name(name) for name in names} - {"", "~", "null"}
    return tuple(sorted(prior_names))


@dataclass(frozen=True, slots=True)
class CategorySelection:
    """The categories of a cache, background first, and the prior's names that matched no class."""

    categories: tuple[str, ...]
    unmatched_names: tuple[str, ...] = ()


def select_categories(prior: Sequence[str] | None, vocabulary: Sequence[str]) -> CategorySelection:
    """Select the classes of `vocabulary` that match `prior`, or all except people if `prior` is None."""
    names = [name for name in dict.fromkeys(vocabulary) if name.casefold() not in _PLACEHOLDERS]
    if prior is None:
        return CategorySelection((BACKGROUND, *(name for name in names if not is_person(name))))
    selected_names: set[str] = set()
    unmatched_names = []
    for prior_name in prior:
        aliases = [prior_name]
        for term, synonyms in _read_synonyms().items():
            if _matches_name(prior_name, term):
                aliases += synonyms
        matches = {name for name in names if any(_matches_name(alias, name) for alias in aliases)}
        selected_names |= matches
        if not matches:
            unmatched_names.append(prior_name)
    return CategorySelection((BACKGROUND, *(name for name in names if name in selected_names)), tuple(unmatched_names))


@functools.cache
def match_category(name: str, categories: tuple[str, ...]) -> tuple[str, ...]:
    """Return `name` if it is in `categories`, and otherwise the categories that a prior would match to it."""
    return (name,) if name in categories else select_categories([name], categories).categories[1:]
