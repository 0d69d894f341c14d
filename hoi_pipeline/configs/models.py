"""One settings class for each built-in model. It holds the keys that do not apply to every model of the task."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.field_types import CommaSeparated, OrAuto, omit_if_default


class CompactSettings(Settings):
    """The keys of both compact models."""

    members: OrAuto[Annotated[int, Field(ge=1, le=100)]] = None
    """The ensemble size."""
    mirror: bool = False
    """Flips training clips horizontally at random, unless cross-validation shows that a flip changes a label."""


class CompactRecognizerSettings(CompactSettings):
    graphs: OrAuto[Annotated[int, Field(ge=0, le=100)]] = omit_if_default(None)
    """The number of narrow SGNs that are added to the ensemble."""


class CompactSegmenterSettings(CompactSettings):
    stride: OrAuto[Annotated[int, Field(ge=1, le=30)]] = None
    """The temporal stride: the network reads every Nth frame."""
    glances: CommaSeparated[Annotated[int, Field(ge=1, le=100)]] = omit_if_default(())
    """Temporal offsets, in strides. The position of each object at these offsets before and after is an input."""


class MultiStreamSettings(Settings):
    backbone: Literal["sgn", "st-gcn", "st-gcn++", "agcn", "ctr-gcn"] = "sgn"
    """The skeleton network of each stream."""
    streams: CommaSeparated[Literal["joint", "bone"]] = Field(default=("joint",), min_length=1)
    """The input streams. One network is trained for each, and their probabilities are averaged."""


class JointSettings(MultiStreamSettings):
    action_cue: bool = True
    """Whether the preliminary action scores are an input of the active object localization."""
    lambda1: NonNegativeFloat = 2
    """The weight of the object-assisted recognition loss."""
    lambda2: NonNegativeFloat = 1
    """The weight of the temporal consistency loss; 0 disables it."""


class PgcnSettings(Settings):
    encoder: Literal["agcn", "st-gcn", "ctr-gcn"] = "agcn"
    """The graph convolution of the encoder."""
    attention: CommaSeparated[Literal["spatial", "temporal", "channel"]] = ("spatial",)
    """The attention units. `spatial` replaces the adaptive edges of `agcn`, and requires that encoder."""
    decoder: Literal["tpp", "fast-fcn"] = "tpp"
    """The decoder; `tpp` is temporal pyramid pooling."""
    form: Literal["paper", "code"] = "paper"
    """Selects the layers of the paper or of its released code, where the two differ."""
    joints: CommaSeparated[str] = ()
    """The names of the joints in the graph. Empty selects all."""
    copies: Annotated[int, Field(ge=1, le=20)] = 1
    """The number of graph nodes for each object category."""
    object_edges: bool = False
    """Connects both hands to every object node."""
    mixup: NonNegativeFloat = 0
    """The mixup alpha; 0 disables mixup."""
    drift: bool = False
    """Rotates, scales and translates the graph by random amounts that vary over each training window."""
