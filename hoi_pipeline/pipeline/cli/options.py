"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Dataset = Annotated[
    str | None, Option(help="The name of a built-in dataset, or a dataset directory. [default: the workspace's]")
]
Root = Annotated[
    Path | None, Option(help="The directory of a built-in dataset. [default: $HOI_DATA/NAME, datasets/NAME]")
]
Work = Annotated[Path | None, Option(help="The workspace directory, for all output. [default: $HOI_WORK, hoi-work]")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Jobs = Annotated[int | None, Option(min=1, help="The number of worker processes. [default: by CPU cores and GPUs]")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Process only shard I of N, with I from 0 to N - 1.")]
Limit = Annotated[int | None, Option(min=0, metavar="N", help="Process only the first N clips.")]

Detector = Annotated[
    str | None,
    Option(
        help="The object detector: a built-in name, a Hugging Face model ID, a transformers directory, an "
        "mmdetection config or none. A zero-shot model (OWLv2, Grounding DINO) detects the prior's names. "
        "[default: cascade-objects365]"
    ),
]
Detections = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The name of an additional set of detections, such as another detector's. It is the default of --cache.",
    ),
]
PromptPrior = Annotated[
    str | None,
    Option(
        help="For a zero-shot detector only: the packaged prior or YAML file whose object names are the prompts. "
        "[default: the workspace's; else the dataset's]"
    ),
]
Weights = Annotated[Path | None, Option(help="The checkpoint of an mmdetection detector.")]
Every = Annotated[
    str | None,
    Option(
        metavar="N|auto",
        help="The keyframe interval: run the detector on every Nth frame, or with auto where the image changes. "
        "Boxes are propagated to the other frames.",
    ),
]
PoseModel = Annotated[
    str | None,
    Option(
        help="The pose estimator, for datasets without pose files: blazepose, a .tflite file, a Hugging Face model ID, "
        "a directory or none. [default: the workspace's; else ViTPose with a GPU, blazepose without]"
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        help="The image model for appearance embeddings: a Hugging Face model ID (transformers or timm) or a "
        "directory. [default: the workspace's; else facebook/dinov2-small]"
    ),
]
Exact = Annotated[
    bool, Option("--exact", help="Detect on every frame, at full size, in fp32, unless other options override this.")
]
Audit = Annotated[
    bool,
    Option("--audit", help="Measure the speed and recall of faster settings on --limit clips, and store nothing."),
]
Size = Annotated[
    int | None, Option(help="Resize the short side of each image to this many pixels. [default: the detector's]")
]
Precision = Annotated[
    str | None, Option(help="The detector's precision: fp32, half for bf16 or fp16 layers, or int8 on a CPU.")
]
OverwriteDetections = Annotated[
    bool, Option("--overwrite", help="Replace detections that were made with other settings.")
]
OverwriteEmbeddings = Annotated[bool, Option("--overwrite", help="Replace embeddings from another backbone.")]
OverwriteOutput = Annotated[bool, Option("--overwrite", help="Replace an existing output. An input is never replaced.")]
OverwriteRun = Annotated[
    bool, Option("--overwrite", help="Replace the run of this --name if it has other settings or data.")
]
OverwriteStages = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace the detections, embeddings and run of this --name if their settings differ.",
    ),
]

Cache = Annotated[str | None, Option(metavar="NAME", help="The name of an additional cache.")]
Objects = Annotated[
    str | None,
    Option(help="The source of object boxes: detected, provided (the dataset's) or none. [default: as available]"),
]
Prior = Annotated[
    str | None,
    Option(help="The object classes to keep: a packaged prior, a YAML file, or none for all. [default: the dataset's]"),
]
Threshold = Annotated[float | None, Option(help="Keep boxes whose confidence is above this. [default: 0.1]")]
Slots = Annotated[int | None, Option(help="The maximum number of objects per frame. [default: 10]")]

Settings = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings that override the recipe. `train --help` lists them."),
]
Task = Annotated[str, Option(help="recognition (one class per clip) or segmentation (one class per frame).")]
Recipe = Annotated[str, Option(help="The model and its hyperparameters: default, paper, best or a YAML file.")]
Protocol = Annotated[
    str | None,
    Option(help="The evaluation protocol, which defines the folds. `check` lists them. [default: the dataset's first]"),
]
Folds = Annotated[
    str | None, Option(metavar="K|all", help="The fold to train, from 1, or all. [default: 1, or none with --final]")
]
Final = Annotated[
    bool, Option("--final", help="Train the run's final model on every labelled clip, for predict and export.")
]
Name = Annotated[str | None, Option(help="The name of the run. [default: derived from its settings]")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Sweep = Annotated[
    str | None, Option(help="A packaged sweep or a YAML file: train each combination of settings, fold and seed.")
]
Partial = Annotated[bool, Option("--partial", help="Train without the clips whose cache files are missing or stale.")]
Compile = Annotated[
    bool, Option("--compile", help="Train under torch.compile, with CUDA graphs on a GPU. Never run on a GPU.")
]

Run = Annotated[Path, Argument(help="The directory or name of a run.")]
Fold = Annotated[int | None, Option(min=1, help="The fold, numbered from 1.")]
