"""The commands on a generated dataset of NTU60's size and formats.

python -m benchmarks.scale [CLIPS]
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import measure_command, print_figures
from benchmarks.synthetic import write_ntu_skeleton
from hoi_pipeline.configs.resources import read_vocabulary
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.storage import Detections, write_detections
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.workspace.workspace import open_workspace

_FRAME_COUNT = 85
_BOXES_PER_FRAME = 20
_FIRST_STEP_PROGRAM = """import os
from hoi_pipeline.pipeline.cli import main
from hoi_pipeline.training.trainer import Trainer
step = Trainer._train_step
Trainer._train_step = lambda *args: (step(*args), os._exit(0))
main()"""


def generate_ntu_workspace(directory: Path, clip_count: int) -> None:
    """Skeleton files and detections are hard links to one for each action. As in NTU60, the last 11 have two people."""
    root = directory / "datasets" / "ntu60"
    root.mkdir(parents=True)
    rng = np.random.default_rng(0)
    (root / "samples_with_missing_skeletons.txt").write_text("S999C001P001R001A001\n")
    for action in range(1, 61):
        write_ntu_skeleton(directory / f"{action}.skeleton", _FRAME_COUNT, person_count=2 if action > 49 else 1)
    names = itertools.islice(itertools.product(range(1, 18), (1, 2), (1, 2, 3), range(1, 41), range(1, 61)), clip_count)
    for setup, repeat, camera, person, action in names:
        os.link(
            directory / f"{action}.skeleton",
            root / f"S{setup:03}C{camera:03}P{person:03}R{repeat:03}A{action:03}.skeleton",
        )
    workspace = open_workspace("ntu60", root=root, work=directory / "hoi-work")
    vocabulary = read_vocabulary("objects365-v1")
    workspace.save_state(
        "detections",
        {"settings": {}, "weights_hash": "generated", "vocabulary": list(vocabulary), "chosen_by": "user"},
    )
    stage = DetectStage(workspace)
    corner = rng.uniform(0, 900, (_FRAME_COUNT * _BOXES_PER_FRAME, 2))
    frame, track = np.divmod(np.arange(len(corner)), _BOXES_PER_FRAME)
    boxes = Boxes.of(
        vocabulary,
        box=np.hstack([corner, corner + 99]),
        frame=frame,
        track=track,
        category=track,
        score=rng.uniform(0.05, 0.6, len(frame)),
    )
    detections = Detections(boxes, Timeline(np.arange(_FRAME_COUNT) / 30, (1920, 1080)), np.ones(_FRAME_COUNT, bool))
    fingerprint = stage.compute_fingerprint(workspace.catalog.clips[0])[0]
    stage.directory.mkdir()
    for index, clip in enumerate(workspace.catalog.clips):
        if index < 60:
            write_detections(
                directory / f"{index}.h5", detections, settings={}, fingerprint=fingerprint, weights_hash="generated"
            )
        os.link(directory / f"{index % 60}.h5", stage.get_output_path(clip.id))


if __name__ == "__main__":
    clip_count = int(sys.argv[1]) if sys.argv[1:] else 56_880
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        generate_ntu_workspace(directory, clip_count)
        for title, arguments in (
            ("build-cache", ["build-cache"]),
            ("rerun", ["build-cache"]),
            ("status", ["status"]),
        ):
            print_figures(f"{clip_count} clips, {title}", **measure_command(directory, *arguments))
        for title in ("first step", "first step again"):
            print_figures(
                f"{clip_count} clips, {title}",
                **measure_command(directory, "train", program=("-c", _FIRST_STEP_PROGRAM)),
            )
