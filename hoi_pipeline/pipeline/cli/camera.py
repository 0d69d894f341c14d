"""`predict --camera`, which prints labels while it runs."""

import json
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Option

from hoi_pipeline.errors import InputError

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.inference.predict import Model

Camera = Annotated[
    str | None,
    Option(metavar="N|FILE", help="Print labels as they become final, for this camera or a video file, until Ctrl+C."),
]
Delay = Annotated[
    float | None, Option(help="With --camera, the maximum seconds between a frame and its label. [default: 1]")
]

_MODEL_PARAMETERS = ("run", "detector", "weights", "pose_model", "backbone", "fold", "work", "device")
_CAMERA_PARAMETERS = (*_MODEL_PARAMETERS, "camera", "delay", "json")


def check_camera_options(context: typer.Context) -> None:
    """Raise `InputError` for an option of `predict` that has no effect with, or without, --camera."""
    if context.params["camera"] is None:
        if context.params["delay"] is not None:
            raise InputError("--delay applies only to --camera. Omit it.")
        return
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if parameter.name not in _CAMERA_PARAMETERS and source and source.name == "COMMANDLINE":
            raise InputError(f"--camera cannot be combined with {parameter.opts[0]}. Omit one of them.")


def print_camera_labels(model: "Model", source: str, delay: float | None, output: TextIO, *, as_json: bool) -> None:
    """Print each change of label, or with `as_json` each frame's label as a line of JSON."""
    from hoi_pipeline.pipeline.inference.camera import label_camera
    from hoi_pipeline.pipeline.inference.stream import DEFAULT_DELAY_SECONDS

    has_several_tracks = model.run.metadata.task == "segmentation" and len(model.columns.tracks) > 1
    current_labels: dict[str, str] = {}
    for frame_label in label_camera(model, source, DEFAULT_DELAY_SECONDS if delay is None else delay):
        label_track = frame_label["track"]
        label = frame_label["label"] or "(no action)"
        if as_json:
            print(json.dumps(frame_label), file=output, flush=True)
        elif current_labels.get(label_track) != label:
            prefix = f"{label_track}: " if has_several_tracks else ""
            print(f"{frame_label['time']:8.2f} s  {prefix}{label}", file=output, flush=True)
        current_labels[label_track] = label
