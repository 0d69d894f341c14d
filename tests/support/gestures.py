"""A synthetic dataset of hand gestures, and its training samples."""

from pathlib import Path

import numpy as np

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.train import TrainingJob
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from hoi_pipeline.training.data.samples import SampleSet
from tests.factories import write_table

SMALL_MODEL_SETTINGS = {"members": 1, "width": 16, "mirror": False}
TWO_EVENTS = [(20, 60, "lift"), (100, 140, "push")]


def write_gesture_dataset(root, events_by_clip, frame_count=180, extra_rows=(), has_clip_labels=False):
    """The right hand rests except during the events. `extra_rows` are clip, start, end, label and track."""
    generator = np.random.default_rng(0)
    clip_rows = []
    segment_rows = list(extra_rows)
    for index, events in enumerate(events_by_clip):
        hand = generator.normal((260, 330), 0.5, (frame_count, 2))
        for start, end, label in events:
            direction = (0, -200) if label == "lift" else (-150, 0)
            hand[start:end] += np.sin(np.linspace(0.3, np.pi - 0.3, end - start))[:, None] * direction
            segment_rows.append((f"c{index}", start, end, label, "action"))
        pose_rows = [
            (frame, joint, *np.round(position, 1))
            for frame in range(frame_count)
            for joint, position in (("head", (320, 100)), ("left_hand", (380, 330)), ("right_hand", hand[frame]))
        ]
        write_table(root / "poses" / f"c{index}.csv", "frame,joint,x,y", pose_rows)
        clip_rows.append((f"c{index}", events[0][2] if has_clip_labels else "", f"s{index // 2}", 640, 480, 30))
    write_table(root / "clips.csv", "clip,label,subject,width,height,fps", clip_rows)
    if not has_clip_labels:
        write_table(root / "segments.csv", "clip,start,end,label,track", segment_rows)
    return root


def build_samples(events_by_clip, task="segmentation", settings=None, **dataset_options):
    return load_samples(write_gesture_dataset(Path("data"), events_by_clip, **dataset_options), task, settings)


def load_samples(root, task, settings):
    """Build the cache of the dataset at `root`, and return a training job and its samples."""
    hoi.build_cache(root)
    cache_reader = CacheReader(open_workspace(root), None, partial=False)
    job = TrainingJob(cache_reader, task, settings=settings)
    return job, SampleSet(cache_reader, task, job.settings, job.columns, job.metadata.classes)


def count_frames_by_class(job, samples, sample_index):
    names = [*job.metadata.classes, None]
    labels, counts = np.unique(samples.examples.pack.get_clip_field("labels", sample_index)[:, 0], return_counts=True)
    return {names[label]: count for label, count in zip(labels, counts, strict=True)}
