"""Writes the dataset directory `own`, with static three-joint poses."""

from pathlib import Path

import numpy as np

from tests.factories import write_table

JOINTS = ("head", "left_hand", "right_hand")
FRACTIONS = np.array([(0.5, 0.25), (0.25, 0.5), (0.75, 0.5)])
PIXELS = FRACTIONS * (640, 480)
BOX_HEADER = "frame,category,x1,y1,x2,y2"


def write_dataset(poses, header="frame,joint,x,y", size=(640, 480)):
    for clip, points in poses.items():
        rows = [(frame, *row) for frame in range(4) for row in zip(JOINTS, *np.transpose(points), strict=False)]
        write_table(Path(f"own/poses/{clip}.csv"), header, rows if len(points) else [])
    write_table(Path("own/clips.csv"), "clip,label,frames,width,height", [(clip, "wave", 4, *size) for clip in poses])
