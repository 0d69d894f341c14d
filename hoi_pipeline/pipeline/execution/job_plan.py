"""Records that describe a stage's missing work as batch jobs, independently of the scheduler."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hoi_pipeline.pipeline.workspace.workspace import Workspace

type Options = Mapping[str, Any]
"""Keyword arguments of a command's API function."""

MAX_SHARD_COUNT = 1000
"""Slurm's default limit on array indices."""


class Hardware(enum.Enum):
    """How many of the site's GPUs a job uses. A `CPU` job goes to the CPU partition."""

    CPU = enum.auto()
    SINGLE_GPU = enum.auto()
    ALL_GPUS = enum.auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRequest:
    """A command to divide into jobs."""

    command: str
    workspace: Workspace
    options: Options
    shard_count: int
    has_gpu: bool
    """Whether the compute nodes will use a GPU."""
    loads_models: bool
    """Whether planning downloads and loads the models, since compute nodes often have no internet access."""


@dataclass(frozen=True, slots=True)
class PlannedJob:
    """One job, or with `shard_indices` a job array, that runs `command` with `options`."""

    name: str
    command: str
    options: Options
    hardware: Hardware
    shard_count: int = 1
    shard_indices: list[int] = field(default_factory=list)
    allows_failed_clips: bool = False
    """Whether later jobs start even if some clips fail."""
    changes_settings: bool = False
    """Whether the job stores new settings, which make all output of later stages stale."""
