"""The record of the backbone that made a set of embeddings, which caches and runs store."""

from typing import TypedDict

from hoi_pipeline.errors import InputError


class BackboneError(InputError):
    """The backbone cannot run at all. Unlike a bad clip, this stops the whole job."""


class AppearanceProvenance(TypedDict):
    """`backbone` is a hub id or, if `local` is true, the name of a directory without its parents."""

    backbone: str
    local: bool
    weights_hash: str
    embedding_size: int
