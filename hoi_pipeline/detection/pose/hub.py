"""A transformers pose model of the ViTPose family, by hub id or directory."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout, infer_layout, normalize_joint_name
from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors.hub import load_pretrained
from hoi_pipeline.detection.pose.estimator import StatelessPoseEstimator
from hoi_pipeline.detection.runtime.execution import inference_context
from hoi_pipeline.devices import select_device, to_device

_BATCH_SIZE = 8


def _convert_to_xywh(boxes: Boxes) -> list[list[float]]:
    return np.hstack([boxes.box[:, :2], boxes.box[:, 2:] - boxes.box[:, :2]]).tolist()


class HubEstimator(StatelessPoseEstimator):
    def __init__(self, name: str, device: str) -> None:
        self.device = select_device(device)
        try:
            model, self.processor, self.weights_hash = load_pretrained(transformers.VitPoseForPoseEstimation, name)
        except DetectorError as error:
            raise DetectorError(f"{error} Or pass a BlazePose file: --pose-model pose_landmark_full.tflite.") from error
        self.model = model.to(self.device)
        joint_names = [normalize_joint_name(str(label)) for _, label in sorted(model.config.id2label.items())]
        inferred_layout = infer_layout(joint_names)
        is_exact_match = list(inferred_layout.names) == joint_names
        self.layout = inferred_layout if is_exact_match else Layout.parse({"names": joint_names})

    def estimate_joints(self, frames: Sequence[tuple[Frame, Boxes]]) -> list[NDArray[Any]]:
        poses = []
        for batch in itertools.batched(frames, _BATCH_SIZE):
            xywh_boxes = [_convert_to_xywh(boxes) for _, boxes in batch]
            images = [torch.from_numpy(frame.to_image()).permute(2, 0, 1) for frame, _ in batch]
            inputs = self.processor(images, boxes=xywh_boxes, return_tensors="pt", input_data_format="channels_first")
            pixel_values = to_device(inputs["pixel_values"], self.device)
            # ViTPose+ has one expert per dataset, and index 0 is COCO.
            expert_indices = torch.zeros(len(pixel_values), dtype=torch.long, device=self.device)
            with inference_context(self.device):
                outputs = self.model(pixel_values, dataset_index=expert_indices)
            for person in itertools.chain(*self.processor.post_process_pose_estimation(outputs, boxes=xywh_boxes)):
                poses.append(np.column_stack([person["keypoints"], person["scores"].clamp(min=0)]))
        return poses
