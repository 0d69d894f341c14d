"""The context in which every network runs, and the transfer of its inputs and outputs."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes

_CPU_LOCK = threading.RLock()


@contextlib.contextmanager
def inference_context(device: torch.device) -> Iterator[None]:
    """Disable autograd. On a CPU, also serialize threads, since an ONNX export patches `nn.Module` process-wide."""
    with _CPU_LOCK if device.type == "cpu" else contextlib.nullcontext(), torch.inference_mode():
        yield


def upload_images(images: Sequence[Image], device: torch.device) -> Tensor:
    """Copy equally sized `images` to `device` in one transfer, as a channels-last uint8 tensor (N, 3, H, W)."""
    batch = torch.empty((len(images), *images[0].shape), dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(images, out=batch.numpy())
    return batch.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)


def download_boxes(detections: Sequence[tuple[Tensor, Tensor, Tensor]], vocabulary: tuple[str, ...]) -> list[Boxes]:
    """Copy the boxes (R, 4), scores (R,) and categories (R,) of every image to the host in one transfer."""
    columns = [torch.cat(column).float() for column in zip(*detections, strict=True)]
    rows = torch.column_stack(columns).cpu()
    tables = [table.numpy() for table in rows.split([len(scores) for _, scores, _ in detections])]
    return [Boxes.of(vocabulary, box=table[:, :4].copy(), score=table[:, 4], category=table[:, 5]) for table in tables]
