"""Generates the fixtures of test_release_compatibility.py, through the public API only.

`python generate_release_fixture.py workspace` writes release-0.2.0/, with release 0.2.0 (commit 3b6099a) installed.
That directory is never regenerated. `python generate_release_fixture.py baseline` writes training-baseline.json with
the current code; run it only for a deliberate change in training results.
"""

import argparse
import contextlib
import csv
import hashlib
import json
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

import hoi_pipeline as hoi

FIXTURE_DIRECTORY = Path(__file__).resolve().with_name("release-0.2.0")
BASELINE_PATH = Path(__file__).resolve().with_name("training-baseline.json")
IMAGE_WIDTH = 96
IMAGE_HEIGHT = 64
FRAME_RATE = 10
CATEGORIES = ("person", "cup", "book")
LABELS = ("drink", "read")
REST_POSE = {
    "pelvis": (48, 50),
    "neck": (48, 22),
    "head": (48, 12),
    "left_shoulder": (56, 23),
    "left_elbow": (60, 33),
    "left_wrist": (62, 43),
    "right_shoulder": (40, 23),
    "right_elbow": (36, 33),
    "right_wrist": (32, 43),
}
PARENT_INDICES = [-1, 0, 1, 1, 3, 4, 1, 6, 7]
RIGHT_WRIST_INDEX = 8
DETECT_OPTIONS = {"detector": "color-threshold", "exact": True, "device": "cpu", "jobs": 1}


def make_train_options(dataset, task, recipe, **settings):
    common_settings = {"width": 8, "epochs": 6, "batch_size": 2, "precision": "fp32"}
    return {"dataset": dataset, "task": task, "recipe": recipe, "device": "cpu", "settings": common_settings | settings}


PGCN_SETTINGS = {"window": 16, "hop": 16, "batch_size": 4, "learning_rate": 0.01, "epochs": 25}
RUN_OPTIONS = {
    "compact": make_train_options("provided", "recognition", "default", members=2, graphs=0),
    "compact-graphs": make_train_options("provided", "recognition", "default", members=1, graphs=1),
    "compact-no-objects": make_train_options("provided", "recognition", "default", members=1, graphs=0, objects=False),
    "compact-detected": make_train_options("detected", "recognition", "default", members=1, graphs=0),
    "compact-named-cache": make_train_options("detected", "recognition", "default", members=1, graphs=0)
    | {"cache": "small", "seed": 1},
    "joint-sgn": make_train_options("provided", "recognition", "paper", frames=8, epochs=25, learning_rate=0.005),
    "segmenter": make_train_options("provided", "segmentation", "default", members=1, glances=[]),
    "segmenter-glances": make_train_options("provided", "segmentation", "default", members=1),
    "pgcn-paper": make_train_options("provided", "segmentation", "paper", **PGCN_SETTINGS),
    "pgcn-code": make_train_options("provided", "segmentation", "paper-code", **PGCN_SETTINGS),
}
UNFINISHED_RUN_OPTIONS = make_train_options("provided", "recognition", "default", members=1, graphs=0, epochs=3)
# The weights of these backbones take 0.5 MB each, so the baseline pins their tensor names and shapes instead.
BACKBONE_OPTIONS = {
    f"joint-{backbone}": make_train_options("provided", "recognition", "paper", frames=8, backbone=backbone)
    for backbone in ("st-gcn", "agcn", "ctr-gcn")
}
BASELINE_OPTIONS = BACKBONE_OPTIONS | {
    run_key: RUN_OPTIONS[run_key]
    for run_key in ("compact-graphs", "joint-sgn", "segmenter-glances", "pgcn-paper", "pgcn-code")
}


class ColorThresholdDetector(hoi.Detector):
    """Detects category i as the bounding box of the pixels that are bright in RGB channel i only."""

    vocabulary = CATEGORIES
    weights_hash = "color-threshold-1"

    def find(self, images):
        return [self.detect_boxes(image) for image in images]

    def detect_boxes(self, image):
        boxes = []
        categories = []
        for channel in range(3):
            rows, columns = np.nonzero((image[..., channel] > 128) & ((image > 128).sum(-1) == 1))
            if len(rows):
                boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                categories.append(channel)
        scores = [0.9 - 0.2 * category for category in categories]
        return hoi.Boxes.of(self.vocabulary, box=boxes, score=scores, category=categories)


def register_detector():
    hoi.register("detector", "color-threshold", lambda settings, device: ColorThresholdDetector())


def apply_upgrade_step(options):
    """Adds gaps=ignore, with which segmentation of a user's dataset is defined as in 0.2.0."""
    if options["task"] != "segmentation":
        return options
    return options | {"settings": options["settings"] | {"gaps": "ignore"}}


def predict_clips(run_directory, dataset):
    """Returns the documented prediction fields of each clip of `dataset`."""
    clips = hoi.load(run_directory, device="cpu").predict(dataset)["clips"]
    return [{key: clip[key] for key in ("label", "top", "objects", "segments") if key in clip} for clip in clips]


def read_training_results(run_directory):
    """Returns the losses of each epoch, and any test probabilities."""
    log = json.loads((run_directory / "fold-1/result.json").read_text())["log"]
    results = {"losses": [{key: value for key, value in row.items() if key.endswith("loss")} for row in log]}
    with np.load(run_directory / "fold-1/predictions.npz") as predictions:
        if "probabilities" in predictions:
            results["probabilities"] = predictions["probabilities"].tolist()
    return results


def hash_tensor_shapes(run_directory):
    """Returns a hash of the tensor names and shapes in the header of the run's safetensors file."""
    content = (run_directory / "fold-1/weights.safetensors").read_bytes()
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    shapes = sorted((name, entry["shape"]) for name, entry in header.items() if name != "__metadata__")
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()


def train_one_epoch(run_key):
    options = BASELINE_OPTIONS[run_key]
    settings = options["settings"] | {"epochs": 1}
    run_directory = hoi.train(**options | {"settings": settings}).run
    results = read_training_results(run_directory)
    if run_key in BACKBONE_OPTIONS:
        results["tensor_shapes_hash"] = hash_tensor_shapes(run_directory)
    return results


def write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


def write_json(path, content):
    path.write_text(json.dumps(content, separators=(",", ":")) + "\n")


def simulate_clip(clip_index, frame_count):
    """Returns joints (T, V, 2) and boxes (T, 3, 4) in pixels. The right wrist moves the object of the clip's label."""
    generator = np.random.default_rng(clip_index)
    label_index = clip_index % 2
    joints = np.array(list(REST_POSE.values())) + generator.normal(0, 0.5, (frame_count, len(REST_POSE), 2))
    phase = np.sin(np.linspace(0, np.pi, frame_count))
    displacement = [(8, -26), (-16, -4)][label_index]
    joints[:, RIGHT_WRIST_INDEX] += phase[:, None] * displacement
    centers = np.tile([80.0, 52 - clip_index], (frame_count, 2, 1))
    centers[:, label_index] = joints[:, RIGHT_WRIST_INDEX]
    object_boxes = np.concatenate([centers - 5, centers + 5], axis=-1)
    person_boxes = np.tile([34, 6, 64, 58], (frame_count, 1, 1))
    boxes = np.concatenate([person_boxes, object_boxes], axis=1)
    return joints.round(1), boxes.round().astype(int)


def write_video(path, boxes):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=FRAME_RATE, options={"qp": "0"})
        stream.codec_context.width = IMAGE_WIDTH
        stream.codec_context.height = IMAGE_HEIGHT
        stream.codec_context.pix_fmt = "yuv444p"
        for frame_boxes in boxes:
            image = np.zeros((IMAGE_HEIGHT, IMAGE_WIDTH, 3), np.uint8)
            for channel, (left, top, right, bottom) in enumerate(frame_boxes):
                image[top:bottom, left:right] = 255 * np.eye(3)[channel]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def write_poses(root, clip_id, joints):
    rows = [
        (frame, name, *position)
        for frame, pose in enumerate(joints.tolist())
        for name, position in zip(REST_POSE, pose, strict=True)
    ]
    write_table(root / f"poses/{clip_id}.csv", "frame,joint,x,y", rows)
    write_json(root / "layout.yaml", {"names": list(REST_POSE), "parents": PARENT_INDICES})


def write_objects(root, clip_id, boxes):
    rows = [
        (frame, CATEGORIES[index], *frame_boxes[index], index, 1 - 0.2 * index)
        for frame, frame_boxes in enumerate(boxes.tolist())
        for index in (1, 2)
    ]
    write_table(root / f"objects/{clip_id}.csv", "frame,category,x1,y1,x2,y2,track,score", rows)


def write_dataset(name, clip_count, frame_count, parts):
    """Writes a dataset with the given `parts`. Its last two clips are the test split."""
    root = Path(name)
    clip_rows = []
    segment_rows = []
    for clip_index in range(clip_count):
        clip_id = f"{clip_index:03d}"
        label = LABELS[clip_index % 2]
        split = "train" if clip_index < clip_count - 2 else "test"
        clip_rows.append((clip_id, label, f"s{clip_index}", split, IMAGE_WIDTH, IMAGE_HEIGHT, FRAME_RATE))
        segment_rows += [(clip_id, 0, 6, "idle"), (clip_id, 8, 24, label), (clip_id, 24, frame_count, "idle")]
        joints, boxes = simulate_clip(clip_index, frame_count)
        if "videos" in parts:
            write_video(root / f"videos/{clip_id}.mp4", boxes)
        if "poses" in parts:
            write_poses(root, clip_id, joints)
        if "objects" in parts:
            write_objects(root, clip_id, boxes)
    write_table(root / "clips.csv", "clip,label,subject,split,width,height,fps", clip_rows)
    if "segments" in parts:
        write_table(root / "segments.csv", "clip,start,end,label", segment_rows)


def write_pose_model(directory):
    """Writes a small ViTPose with random weights, whose heatmaps are positive so that every joint is valid."""
    import torch
    import transformers

    torch.manual_seed(0)
    backbone = transformers.VitPoseBackboneConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, out_indices=[1]
    )
    config = transformers.VitPoseConfig(backbone_config=backbone, id2label=dict(enumerate(REST_POSE)))
    model = transformers.VitPoseForPoseEstimation(config)
    torch.nn.init.constant_(model.head.conv.bias, 0.5)
    model.save_pretrained(directory)
    transformers.VitPoseImageProcessor().save_pretrained(directory)


def write_unfinished_run():
    """Trains to the end for the expected results, then again with an interrupt in the middle of epoch 2."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    run_directory = hoi.train(**UNFINISHED_RUN_OPTIONS).run
    expected = read_training_results(run_directory)
    shutil.rmtree(run_directory)
    step_count = 0

    def interrupt_third_step(*arguments):
        nonlocal step_count
        step_count += 1
        if step_count == 3:
            signal.raise_signal(signal.SIGINT)

    # Only the command line saves a checkpoint on a signal.
    overrides = [f"{key}={value}" for key, value in UNFINISHED_RUN_OPTIONS["settings"].items()]
    sys.argv = ["hoi-pipeline", "train", "--dataset", "provided", "--device", "cpu", *overrides]
    with register_optimizer_step_post_hook(interrupt_third_step), contextlib.suppress(SystemExit):
        runpy.run_module("hoi_pipeline", run_name="__main__")
    history = torch.load(run_directory / "fold-1.checkpoint", weights_only=True)["history"]
    return {"name": run_directory.name, "first_epoch": history["log"][0], "results": expected}


def write_workspace():
    register_detector()
    write_dataset("provided", 6, 32, {"poses", "objects", "segments"})
    write_dataset("detected", 4, 9, {"videos", "poses"})
    write_dataset("estimated", 3, 4, {"videos"})
    Path("detected/prior.yaml").write_text("drink: [cup]\nread: [book]\n")
    write_pose_model("pose-model")
    hoi.detect("detected", every=2, **DETECT_OPTIONS)
    hoi.detect("estimated", pose_model="pose-model", **DETECT_OPTIONS)
    shutil.rmtree("pose-model")
    for dataset in ("provided", "detected", "estimated"):
        hoi.build_cache(dataset, jobs=1)
    hoi.build_cache("detected", cache="small", prior="none", threshold=0.6, slots=2, jobs=1)

    runs = {}
    for run_key, options in RUN_OPTIONS.items():
        result = hoi.train(**options)
        predictions = predict_clips(result.run, options["dataset"])
        runs[run_key] = {"name": result.run.name, "metrics": result.metrics, "predictions": predictions}
    write_json(Path("expected.json"), {"runs": runs, "unfinished": write_unfinished_run()})
    store_workspace(FIXTURE_DIRECTORY)


def store_workspace(fixture_directory):
    """Copies the current directory, without derived files and absolute paths, to `fixture_directory`."""
    for directory in [*Path().glob("hoi-work/*/index"), *Path().glob("hoi-work/*/runs/*/tensorboard")]:
        shutil.rmtree(directory)
    # Absolute paths are replaced by ones that do not exist, as in a workspace copied from another machine.
    for path in Path().glob("hoi-work/*/settings/*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/original"))
    Path("hoi-work").rename("workspace")
    shutil.copytree(".", fixture_directory)


def copy_fixture(directory, fixture_directory=FIXTURE_DIRECTORY):
    """Copies the datasets into `directory`, and the workspace to its default location there."""
    shutil.copytree(fixture_directory, directory, dirs_exist_ok=True)
    (directory / "workspace").rename(directory / "hoi-work")


def write_baseline():
    copy_fixture(Path.cwd())
    write_json(BASELINE_PATH, {run_key: train_one_epoch(run_key) for run_key in BASELINE_OPTIONS})


if __name__ == "__main__":
    import torch

    writers = {"workspace": write_workspace, "baseline": write_baseline}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=writers)
    target = parser.parse_args().target
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        writers[target]()
