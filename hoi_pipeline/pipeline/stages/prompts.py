"""Derives a zero-shot detector's prompts from a prior."""

from pathlib import Path

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.features.priors import read_prior
from hoi_pipeline.pipeline.workspace.workspace import PathLike

PERSON_PROMPT = "person"
"""Always a prompt, so that adding or removing a pose model does not change the boxes."""


def resolve_prior_name(prior: PathLike) -> str:
    """Return a packaged prior's name unchanged, and an existing file as an absolute path."""
    return str(Path(prior).resolve() if Path(prior).is_file() else prior)


def is_deleted_prior(prior_name: str | None) -> bool:
    return prior_name is not None and Path(prior_name).is_absolute() and not Path(prior_name).exists()


def read_prompts(prior_name: str, detector_name: str) -> tuple[str, ...]:
    """Return the sorted object names of all actions, and `PERSON_PROMPT`."""
    object_names = read_prior(prior_name)
    if not object_names:
        cause = "there is no prior" if object_names is None else f"{prior_name} names no object"
        raise DetectorError(
            f"{detector_name} is a zero-shot detector, whose prompts are the prior's object names, but {cause}. "
            "Write lines such as `brush hair: [hairbrush]` in the dataset's prior.yaml, or pass --prior FILE."
        )
    return tuple(sorted({*object_names, PERSON_PROMPT}))
