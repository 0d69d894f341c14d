"""The baseline for GPUs: a `DataLoader` with 8 decoding workers that feeds batches of 16 under autocast."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.common import DETR
from benchmarks.synthetic import write_cascade_weights

WORKER_COUNT = 8
BATCH_SIZE = 16
_MIN_SCORE = 0.05

type BatchDetector = Callable[[Tensor], list[Tensor]]
"""Maps uint8 RGB images (B, 3, H, W) on the device to (R, 6) boxes, scores and categories for each image."""


class VideoFrames(IterableDataset):
    """Each worker decodes its share of the videos, and resizes the frames in the decoder."""

    def __init__(self, paths: Sequence[Path], short_side: int) -> None:
        self.paths = paths
        self.short_side = short_side

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers]:
            reformatter = av.video.reformatter.VideoReformatter()
            with av.open(str(path)) as container:
                for frame in container.decode(video=0):
                    scale = self.short_side * min(1 / frame.height, 1333 / 800 / frame.width)
                    resized = reformatter.reformat(
                        frame, round(frame.width * scale), round(frame.height * scale), "rgb24"
                    )
                    yield path.stem, torch.from_numpy(resized.to_ndarray()).permute(2, 0, 1)


def load_detr(device: str) -> BatchDetector:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    model = transformers.AutoModelForObjectDetection.from_pretrained(DETR, dtype=torch.float32).to(device).eval()
    mean, deviation = 255 * torch.tensor([processor.image_mean, processor.image_std], device=device)[..., None, None]

    def detect_batch(images: Tensor) -> list[Tensor]:
        outputs = model(pixel_values=(images - mean) / deviation)
        results = processor.post_process_object_detection(outputs, _MIN_SCORE, [images.shape[2:]] * len(images))
        return [torch.column_stack([result["boxes"], result["scores"], result["labels"]]) for result in results]

    return detect_batch


def load_cascade(device: str) -> BatchDetector:
    from hoi_pipeline.detection.detectors import unidet
    from hoi_pipeline.detection.detectors.checkpoints import read_checkpoint
    from hoi_pipeline.detection.detectors.mmdet_base import build_model

    model = build_model(unidet.build_model_config(_MIN_SCORE))
    model.load_state_dict(unidet.convert_state_dict(read_checkpoint(Path(write_cascade_weights()))["model"]))
    model.to(device).eval()
    from mmdet.structures import DetDataSample  # importable only after `build_model` has installed mmcv's operators

    def detect_batch(images: Tensor) -> list[Tensor]:
        shape = tuple(images.shape[2:])
        metadata = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
        samples = [DetDataSample(metainfo=metadata) for _ in images]
        outputs = model.test_step({"inputs": list(images.flip(1)), "data_samples": samples})
        instances = [output.pred_instances for output in outputs]
        return [torch.column_stack([rows.bboxes, rows.scores, rows.labels]) for rows in instances]

    return detect_batch


def run_expert_loop(
    detect_batch: BatchDetector, paths: Sequence[Path], output_directory: Path, device: str, short_side: int
) -> None:
    """Detect on every frame, and store each video's boxes in one file."""
    is_cuda = device.startswith("cuda")
    frames = VideoFrames(paths, short_side)
    worker_count = min(WORKER_COUNT, len(paths))
    loader = DataLoader(
        frames, BATCH_SIZE, num_workers=worker_count, pin_memory=is_cuda, multiprocessing_context="fork"
    )
    boxes_by_video = defaultdict(list)
    with torch.inference_mode(), torch.autocast("cuda", enabled=is_cuda):
        for names, images in loader:
            for name, boxes in zip(names, detect_batch(images.to(device, non_blocking=True)), strict=True):
                boxes_by_video[name].append(boxes)
    for name, frame_boxes in boxes_by_video.items():
        box_counts = [len(boxes) for boxes in frame_boxes]
        np.savez(output_directory / name, boxes=torch.cat(frame_boxes).float().cpu().numpy(), counts=box_counts)
