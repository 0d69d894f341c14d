"""Reads the files of a clip as the arrays that `Model.predict` and `Stream.push` take."""

import csv
from collections import defaultdict

import numpy as np

from hoi_pipeline.data.io.video import read_frames


def read_joint_array(path, model):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    names = model.columns.layout.names
    joints = np.full((int(rows[-1]["frame"]) + 1, len(names), 2), np.nan)
    for row in rows:
        joints[int(row["frame"]), names.index(row["joint"])] = (row["x"], row["y"])
    return joints


def read_box_lists(path, frame_count):
    boxes = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        corners = [float(row[key]) for key in ("x1", "y1", "x2", "y2")]
        record = {"category": row["category"], "box": corners, "score": float(row["score"]), "track": int(row["track"])}
        boxes[int(row["frame"])].append(record)
    return [boxes[index] for index in range(frame_count)]


def read_images(path):
    return [frame.to_image() for frame in read_frames(path)]
