"""An expert's CPU loop, the same DETR wholly in ONNX Runtime, beside ours, from the video file to stored boxes.

python -m benchmarks.onnx_baseline [VIDEO [FRAME_COUNT [SIZE]]]

Neither side's model loading or export is timed. Both run every frame, except in the row for `auto`.
"""

import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import h5py
import numpy as np
import onnxruntime
import torch
import transformers
from scipy.special import softmax

from benchmarks.common import BENCHMARK_DIRECTORY, DETR, SHARED_DATA, measure_cpu_time, print_figures
from hoi_pipeline.configs.stages import MIN_STORED_SCORE, DetectorSettings
from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.audit import MIN_REFERENCE_SCORE, match_boxes
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from hoi_pipeline.detection.storage import Detections, write_detections
from hoi_pipeline.pipeline.stages.detect_worker import get_detector


def load_session(input_shape: tuple[int, ...]) -> Any:
    """Export DETR for one fixed `input_shape`, which lets ONNX Runtime fold its masks and position embeddings."""
    path = BENCHMARK_DIRECTORY / f"detr-{input_shape[2]}x{input_shape[3]}.onnx"
    if not path.exists():
        model = transformers.AutoModelForObjectDetection.from_pretrained(DETR).eval()
        program = torch.onnx.export(model, (torch.zeros(input_shape),), input_names=["pixels"], verbose=False)
        write_atomically(path, program.model_proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)


def run_expert_loop(session: Any, preprocess: Callable[..., Any], video: Path, frame_count: int, path: Path) -> Boxes:
    output_names = [output.name for output in session.get_outputs()[:2]]
    detections = []
    with av.open(video) as container:
        for index, frame in enumerate(itertools.islice(container.decode(video=0), frame_count)):
            pixels = preprocess(frame.to_ndarray(format="rgb24"))["pixel_values"].numpy()
            logits, boxes = (output[0] for output in session.run(output_names, {"pixels": pixels}))
            scores = softmax(logits, 1)[:, :-1]
            corners = transformers.image_transforms.center_to_corners_format(boxes) * ([frame.width, frame.height] * 2)
            rows = Boxes.of(box=corners, frame=index, score=scores.max(1), category=scores.argmax(1))
            detections.append(rows[rows.score > MIN_STORED_SCORE])
    all_boxes = Boxes.concatenate(detections)
    with h5py.File(path, "w") as file:
        file.update(all_boxes.get_columns())
    return all_boxes


def run_our_loop(detector: Detector, keyframe_interval: int | str, video: Path, frame_count: int, path: Path) -> Boxes:
    (detections,) = detect_videos(detector, [VideoRequest(video, frame_range=range(frame_count))], keyframe_interval)
    assert isinstance(detections, Detections)
    write_detections(path, detections, settings={})
    return detections.boxes


def time_loop(
    run_loop: Callable[[Path, int, Path], Boxes], video: Path, frame_count: int
) -> tuple[Boxes, float, float]:
    """Return the boxes, and the CPU and wall-clock seconds per frame after one warm-up frame."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "boxes.h5")
        run_loop(video, 1, path)
        start_time = time.perf_counter()
        boxes, cpu_seconds = measure_cpu_time(lambda: run_loop(video, frame_count, path))
        return boxes, cpu_seconds / frame_count, (time.perf_counter() - start_time) / frame_count


def compare_loops(video: Path, frame_count: int, size: int) -> None:
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    lengths = {"shortest_edge": size, "longest_edge": round(size * 1333 / 800)}
    preprocess = functools.partial(processor, size=lengths, return_tensors="pt")
    with av.open(video) as container:
        input_shape = preprocess(next(container.decode(video=0)).to_ndarray(format="rgb24"))["pixel_values"].shape
    expert_loop = functools.partial(run_expert_loop, load_session(input_shape), preprocess)
    expert_boxes, expert_cpu_seconds, expert_wall_seconds = time_loop(expert_loop, video, frame_count)
    expected = expert_boxes[expert_boxes.score > MIN_REFERENCE_SCORE]
    print_figures("ONNX Runtime", cpu_seconds=expert_cpu_seconds, wall_seconds=expert_wall_seconds, boxes=len(expected))
    for precision, keyframe_interval in itertools.product(("half", "int8"), (1, "auto")):
        detector = get_detector(DetectorSettings(detector=DETR, size=size, precision=precision), "cpu")
        our_loop = functools.partial(run_our_loop, detector, keyframe_interval)
        boxes, cpu_seconds, wall_seconds = time_loop(our_loop, video, frame_count)
        print_figures(
            f"{precision}, every {keyframe_interval}",
            cpu_speed=expert_cpu_seconds / cpu_seconds,
            wall_speed=expert_wall_seconds / wall_seconds,
            recall=100 * np.mean(match_boxes(expected, boxes)),
        )


def main(video: str = str(SHARED_DATA / "videos/bottle-detection.mp4"), frames: str = "60", size: str = "800") -> None:
    compare_loops(Path(video), int(frames), int(size))


if __name__ == "__main__":
    main(*sys.argv[1:])
