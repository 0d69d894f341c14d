"""Site settings: the resources that jobs request from Slurm."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.resources import read_yaml
from hoi_pipeline.pipeline.execution.job_plan import Hardware
from hoi_pipeline.pipeline.workspace.workspace import PathLike

type SingleLineText = Annotated[str, Field(pattern=r"^[^\r\n]*$")]


class Site(Settings):
    partition: SingleLineText | None = None
    cpu_partition: SingleLineText | None = None
    """For building the cache, which needs no GPU. The default is `partition`."""
    account: SingleLineText | None = None
    qos: SingleLineText | None = None
    constraint: SingleLineText | None = None
    gpus: int = Field(default=0, ge=0)
    """For each detection job. A training job gets at most one."""
    cpus: int | None = Field(default=None, ge=1)
    memory: Annotated[str, Field(pattern=r"^\d+[KMGT]?B?$")] | None = None
    """For each job, such as 16G."""
    time: Annotated[str, Field(pattern=r"^(\d+-)?\d+(:\d+){0,2}$")] = "240"
    """The time limit, in minutes or a Slurm format. A job that reaches it saves its work and is requeued."""
    at_once: int = Field(default=256, ge=1)
    """The maximum number of concurrently running tasks of an array."""
    setup: tuple[str, ...] = ()
    """Shell lines that run first, such as `module load cuda`."""
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")], SingleLineText] = Field(default_factory=dict)
    """Any other sbatch options."""

    def get_sbatch_options(self, hardware: Hardware) -> dict[str, str | int]:
        """Return the options, under sbatch's names, for a job that needs `hardware`."""
        gpu_counts = {Hardware.CPU: 0, Hardware.SINGLE_GPU: min(self.gpus, 1), Hardware.ALL_GPUS: self.gpus}
        gpu_count = gpu_counts[hardware]
        uses_cpu_partition = hardware is Hardware.CPU and bool(self.cpu_partition)
        options: dict[str, str | int | None] = {
            "partition": self.cpu_partition if uses_cpu_partition else self.partition,
            "account": self.account,
            "qos": self.qos,
            "constraint": None if uses_cpu_partition else self.constraint,
            "gres": f"gpu:{gpu_count}" if gpu_count else None,
            "cpus-per-task": self.cpus,
            "mem": self.memory,
            "time": self.time,
        }
        return {name: value for name, value in (options | self.sbatch).items() if value is not None}


def load_site(path: PathLike | None, **overrides: Any) -> Site:
    """Read `path`, or else `$HOI_SITE`, and apply the `overrides` that are not None."""
    path = path or os.environ.get("HOI_SITE")
    site = Site.parse(read_yaml(Path(path)), path) if path else Site()
    return site.with_values(**overrides)
