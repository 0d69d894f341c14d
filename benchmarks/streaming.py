"""The accuracy and the speed of `Model.stream`, on one core. Finished stages and runs are reused.

python -m benchmarks.streaming NAME...
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hoi_pipeline as hoi
from benchmarks import accuracy, video, video_datasets
from benchmarks.common import measure_cpu_time, print_figures, run_selected
from hoi_pipeline.data.io.video import read_frames, read_stated_fps
from hoi_pipeline.detection.opencv import cv2
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.training.metrics.segments import compute_f1_at_k

DELAY_SECONDS = 1.0


def load_single_threaded(run: Path, fold: int) -> hoi.Model:
    model = hoi.load(run, fold=fold, device="cpu")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    return model


def list_push_arguments(clip: CachedClip) -> list[dict[str, Any]]:
    """Return the joints, and the boxes in pixels, of each frame."""
    assert clip.size
    instances = clip.instances
    boxes: list[list[dict[str, Any]]] = [[] for _ in clip.times]
    for row, corners in enumerate(instances.box * (clip.size * 2)):
        category = instances.vocabulary[instances.category[row]]
        record = {"category": category, "box": corners, "score": instances.score[row], "track": instances.track[row]}
        boxes[instances.frame[row]].append(record)
    return [{"joints": joints, "boxes": records} for joints, records in zip(clip.skeleton.joints, boxes, strict=True)]


def stream_labels(stream: hoi.Stream, frames: Sequence[dict[str, Any]]) -> list[str | None]:
    entries = [entry for arguments in frames for entry in stream.push(**arguments)]
    return [entry["label"] for entry in entries + stream.flush()]


def measure_segmenter(run: Path, fold: int, cache_paths: Sequence[Path]) -> dict[str, float]:
    """Return F1@50 offline and streamed, and the seconds of input per CPU second of `push` and `flush`."""
    model = load_single_threaded(run, fold)
    fps = model.task.shape.fps
    class_indices: dict[str | None, int] = {name: index for index, name in enumerate(model.classes)}
    offline_pairs = []
    stream_pairs = []
    frame_count = 0
    cpu_seconds = 0.0
    for path in cache_paths:
        clip = read_clip(path)
        frames = list_push_arguments(clip)
        arrays = {name: [frame[name] for frame in frames] for name in ("joints", "boxes")}
        offline_labels = np.full(len(frames), -1)
        for segment in model.predict(**arrays, fps=fps, size=clip.size)["clips"][0]["segments"]:
            offline_labels[segment["start"] : segment["end"]] = class_indices[segment["label"]]
        stream = model.stream(fps, delay=DELAY_SECONDS, size=clip.size)
        labels, seconds = measure_cpu_time(partial(stream_labels, stream, frames))
        offline_pairs.append((clip.labels[:, 0], offline_labels))
        stream_pairs.append((clip.labels[:, 0], np.array([class_indices.get(label, -1) for label in labels])))
        frame_count += len(frames)
        cpu_seconds += seconds
    return {
        "offline_f1_at_50": compute_f1_at_k(offline_pairs, "ms-tcn", -1)["f1@50"],
        "stream_f1_at_50": compute_f1_at_k(stream_pairs, "ms-tcn", -1)["f1@50"],
        "times_real_time": frame_count / fps / cpu_seconds,
    }


def measure_raw_video(run: Path, video_path: Path) -> None:
    """Print the frames per CPU second of decoding, detection, pose estimation, embedding and the model."""
    stream = load_single_threaded(run, 1).stream(read_stated_fps(video_path) or 30, delay=DELAY_SECONDS)
    first_image = next(read_frames(video_path)).to_image()
    stream_labels(stream, [{"image": first_image}])  # Loads the networks.

    def stream_video() -> int:
        frame_indices = {entry["frame"] for frame in read_frames(video_path) for entry in stream.push(frame.to_image())}
        return len(frame_indices | {entry["frame"] for entry in stream.flush()})

    frame_count, cpu_seconds = measure_cpu_time(stream_video)
    print_figures(
        "raw video",
        size=first_image.shape[1::-1],
        frames=frame_count,
        delay=DELAY_SECONDS,
        frames_per_second=frame_count / cpu_seconds,
    )


def measure_cad120() -> None:
    dataset_options = accuracy.prepare_cache("cad120")
    result = hoi.train(**dataset_options, task="segmentation", settings={"gaps": "ignore"}, fold="all")
    fold_figures = []
    for fold in result.folds:
        cache_paths = hoi.CacheDataset(**dataset_options, part="test", fold=fold).paths
        fold_figures.append(measure_segmenter(result.run, fold, cache_paths))
        print_figures(f"poses and boxes, fold {fold}", **fold_figures[-1])
    means = {name: np.mean([figures[name] for figures in fold_figures]) for name in fold_figures[0]}
    print_figures("poses and boxes, mean", delay=DELAY_SECONDS, **means)


def measure_video() -> None:
    """Apply the J-HMDB recognizer, which uses a detector, a pose model and a backbone, to a GMDCSA24 video."""
    video_path = min(video_datasets.prepare_gmdcsa24()["dataset"].glob("videos/*.mp4"))
    measure_raw_video(hoi.train(**video.prepare_cache("jhmdb_videos"), fold=1).run, video_path)


if __name__ == "__main__":
    run_selected({"cad120": measure_cad120, "video": partial(video.run_if_available, measure_video)})
