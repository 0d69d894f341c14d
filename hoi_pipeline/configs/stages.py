"""The settings of `detect`, `embed` and `build-cache`."""

from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from hoi_pipeline.configs.base import Settings

DEFAULT_DETECTOR = "cascade-objects365"
DEMO_DETECTOR = "demo-colours"
ZERO_SHOT_DETECTOR = "google/owlv2-base-patch16-ensemble"
"""The detector that messages suggest for object names outside a fixed vocabulary."""
DEFAULT_BACKBONE = "facebook/dinov2-small"
NO_MODEL = "none"
"""The value of `--detector` or `--pose-model` that disables the model."""
VITPOSE = "usyd-community/vitpose-base-simple"
"""The default pose model with a GPU."""
BLAZEPOSE = "blazepose"
"""The default pose model without a GPU."""
MIN_STORED_SCORE = 0.05
"""The minimum score of the boxes in a detections file."""
MODEL_SETTINGS = ("detector", "weights", "pose_model")
"""The fields of `DetectorSettings` that name a model, possibly by a path."""
SPEED_SETTINGS = ("every", "size", "precision")
"""The fields of `DetectorSettings` that trade recall for speed."""

Precision = Literal["fp32", "half", "int8"]


class DetectorSettings(Settings):
    detector: str = DEFAULT_DETECTOR
    """A built-in detector's name, a hub id, a transformers directory or an mmdet config."""
    weights: str | None = None
    """The checkpoint file of an mmdet detector."""
    every: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = 1
    """The keyframe interval, or `auto` to select keyframes by image change. Boxes are propagated between keyframes."""
    size: int | None = Field(default=None, ge=32, le=4096)
    """The shorter side, in pixels, that frames are resized to. None is the detector's default."""
    precision: Precision = "fp32"
    """`half` runs layers in bf16 or fp16 if the hardware supports it. `int8` also quantizes the backbone on a CPU."""
    pose_model: str | None = None
    """`blazepose`, a BlazePose file, a hub id or a transformers directory. None estimates no poses."""
    prompts: Annotated[tuple[str, ...], PlainSerializer(list)] = Field(default=(), exclude_if=lambda names: not names)
    """The class names of a zero-shot detector. Not stored if empty, since a run's name depends on the stored keys."""


class CacheSettings(Settings):
    objects: Literal["detected", "provided", "none"] | None = None
    """The source of the boxes. None selects detections if they exist, and otherwise provided boxes."""
    prior: str | None = None
    """A packaged prior, a file or `none`. None is the dataset's default."""
    threshold: float = Field(default=0.1, ge=0, lt=1)
    """Boxes with a score at or below this value are excluded."""
    slots: int = Field(default=10, ge=1, le=100)
    """The number of object slots per frame."""
