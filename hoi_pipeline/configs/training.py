"""The training settings of each task."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.field_types import CommaSeparated, Fraction, OrAuto, omit_if_default
from hoi_pipeline.configs.models import CompactRecognizerSettings, CompactSegmenterSettings, JointSettings, PgcnSettings
from hoi_pipeline.errors import InputError

LARGE_DATASET_CLIPS = 5000
"""The training clip count from which recipes use their settings for large datasets."""
DEFAULT_MODEL = "compact"


class TrainSettings(Settings):
    """The settings of every task. `auto` (None) is derived from the training data."""

    model: str = DEFAULT_MODEL
    """The name of a built-in model or of a plug-in."""
    skeleton: bool = omit_if_default(True)
    """`false` predicts from objects and appearance only. Objects are still located relative to the hands."""
    objects: bool = True
    """`false` trains the same model without objects."""
    appearance: OrAuto[bool] = omit_if_default(None)
    """Whether the embeddings of `embed` are an input. `auto` is true if the cache has them, except for paper models."""
    epochs: OrAuto[PositiveInt] = None
    """The number of passes over the training samples."""
    batch_size: OrAuto[PositiveInt] = None
    """The number of samples in each optimizer step."""
    micro_batch_size: OrAuto[Annotated[int, Field(ge=2)]] = omit_if_default(None)
    """Accumulates gradients over micro-batches of about this size, to save memory. `auto` is the batch size."""
    effort: PositiveFloat = 1
    """Multiplies the number of epochs that `epochs=auto` selects."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimizer. `sgd` has Nesterov momentum 0.9."""
    learning_rate: PositiveFloat = 0.003
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.05
    """The optimizer's weight decay."""
    schedule: Literal["one-cycle", "steps", "cosine"] = "one-cycle"
    """The learning rate schedule."""
    milestones: CommaSeparated[PositiveInt] = ()
    """The epochs at which `schedule=steps` divides the learning rate by 10."""
    smoothing: Fraction = 0.1
    """Label smoothing: the fraction of the target that is spread over the other classes."""
    precision: Literal["mixed", "fp32"] = "mixed"
    """`mixed` trains in bf16 if the hardware supports it. Prediction is always fp32."""
    validation: Literal["none", "subject", "view"] = "none"
    """Holds whole subjects or views out of the training split, and scores them during training."""
    keep: Literal["last", "best"] = "last"
    """The epoch whose weights are kept. `best` is selected on the validation split."""
    width: OrAuto[Annotated[int, Field(ge=8, le=2048, multiple_of=4)]] = None
    """The channel count of the first layers; later layers are proportional."""
    dropout: Fraction = 0.2
    """The dropout probability."""
    rotation: NonNegativeFloat = 0.3
    """The maximum random rotation in training, in radians."""
    gaps: OrAuto[Literal["background", "ignore"]] = omit_if_default(None)
    """How frames between labelled segments are treated. `auto` is `ignore` for built-in datasets, else `background`."""
    tracks: CommaSeparated[str] = omit_if_default(())
    """The label tracks to learn. Empty selects all except free-text tracks."""

    @model_validator(mode="after")
    def _check_validation_split(self) -> Self:
        if self.keep == "best" and self.validation == "none":
            raise ValueError("keep=best needs validation=subject or validation=view")
        return self

    def with_auto_values(self, **values: Any) -> Self:
        """Return a copy in which `values` replace the settings that are `auto`."""
        return self.with_values(**{key: value for key, value in values.items() if getattr(self, key) is None})


class RecognitionSettings(JointSettings, CompactRecognizerSettings, TrainSettings):
    """Every recognition run stores, and is named after, the keys of these base classes, whichever model it has.

    The registry adds the settings class of any other model for that model's runs only.
    """

    unit: OrAuto[Literal["clip", "segment"]] = None
    """The sample that gets one label. `auto` is the clip, or each segment if clips have no labels."""
    frames: OrAuto[Annotated[int, Field(ge=2, le=1000)]] = None
    """The number of frames sampled from each clip."""
    draws: PositiveInt = 5
    """The number of fixed frame samplings that are averaged at test time."""


class SegmentationSettings(PgcnSettings, CompactSegmenterSettings, TrainSettings):
    """Every segmentation run stores the keys of these base classes; see `RecognitionSettings`."""

    window: OrAuto[Annotated[int, Field(ge=8, le=100_000)]] = None
    """The number of frames in each training window."""
    hop: OrAuto[PositiveInt] = None
    """The number of frames from one training window to the next."""
    test_window: Annotated[int, Field(ge=8, le=100_000)] = 8192
    """Longer recordings are predicted in overlapping windows of this many frames."""
    # Declared again because segmentation runs store it even when it is empty.
    tracks: CommaSeparated[str] = ()
    """The label tracks to learn. Empty selects all except free-text tracks."""
    ignore: CommaSeparated[str] = ()
    """The classes whose frames count as unlabelled."""
    background: str | None = None
    """A class that is learned, but whose segments F1@k and the edit score exclude. Gaps are merged into it."""
    variant: Literal["ms-tcn", "assign", "pgcn"] = "ms-tcn"
    """The variant of F1@k."""
    all_variants: bool = False
    """Also reports F1@k in the other variants, and accuracy and macro recall as means over clips."""
    confidence: bool = True
    """Whether the 2D nodes of PGCN's graph have a third channel with the detection confidence."""


TASK_SETTINGS: dict[str, type[TrainSettings]] = {
    "recognition": RecognitionSettings,
    "segmentation": SegmentationSettings,
}


def parse_overrides(arguments: list[str]) -> dict[str, str]:
    """Parse the `key=value` arguments of the command line."""
    overrides = {}
    for argument in arguments:
        key, separator, value = argument.partition("=")
        if not separator:
            raise InputError(f"{argument!r} is not a setting. Write key=value, such as epochs=20.")
        overrides[key.strip().replace("-", "_")] = value
    return overrides
