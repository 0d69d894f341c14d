"""UniDet's Partitioned_COI_R50_8x as an mmdet Cascade R-CNN: its architecture, keys and download."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import mmcv_ops
from hoi_pipeline.detection.downloads import get_cache_directory

FILE_NAME = "Partitioned_COI_R50_8x.pth"
DRIVE_ID = "1D6kh1P2VnYOE3IkW03Vp_TEJeXPWXorE"
REMEDY = (
    f"Get {FILE_NAME} from https://drive.google.com/file/d/{DRIVE_ID} (listed in the model zoo of "
    "https://github.com/xingyizhou/UniDet) and pass it with --weights, or use a detector that works now: "
    "--detector facebook/detr-resnet-50."
)

_KEY_REPLACEMENTS: list[tuple[str, Any]] = [
    (r"backbone\.bottom_up\.stem\.conv1\.norm", "backbone.bn1"),
    (r"backbone\.bottom_up\.stem", "backbone"),
    (r"backbone\.bottom_up\.res(\d)", lambda match: f"backbone.layer{int(match[1]) - 1}"),
    (r"conv(\d)\.norm", r"bn\1"),
    (r"shortcut\.norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
    (r"backbone\.fpn_lateral(\d)", lambda match: f"neck.lateral_convs.{int(match[1]) - 3}.conv"),
    (r"backbone\.(?:fpn_output|top_block\.p)(\d)", lambda match: f"neck.fpn_convs.{int(match[1]) - 3}.conv"),
    (r"proposal_generator\.rpn_head\.conv", "rpn_head.rpn_conv"),
    (r"proposal_generator\.rpn_head\.objectness_logits", "rpn_head.rpn_cls"),
    (r"proposal_generator\.rpn_head\.anchor_deltas", "rpn_head.rpn_reg"),
    (
        r"roi_heads\.box_head\.(\d)\.fc(\d)",
        lambda match: f"roi_head.bbox_head.{match[1]}.shared_fcs.{int(match[2]) - 1}",
    ),
    (r"roi_heads\.box_predictor\.(\d)\.bbox_pred", r"roi_head.bbox_head.\1.fc_reg"),
    (r"roi_heads\.box_predictor\.(\d)\.cls_score\.\d+", r"roi_head.bbox_head.\1.fc_cls"),
]
_CLASS_COUNT = 365
_CLASSIFIER_KEY = re.compile(r"(roi_heads\.box_predictor\.\d\.cls_score\.\d+)\.")
_UNUSED_KEY = re.compile(r"pixel_mean|pixel_std|cell_anchors")


def _is_other_classifier(key: str, weights: Mapping[str, Any]) -> bool:
    """True for the classifier of another dataset. Released files differ in their order, so the row count decides."""
    match = _CLASSIFIER_KEY.match(key)
    if not match:
        return False
    weight = weights.get(f"{match[1]}.weight")
    return not isinstance(weight, Tensor) or weight.shape[:1] != (_CLASS_COUNT + 1,)


def convert_state_dict(weights: Mapping[str, Any], source: object = "The checkpoint") -> dict[str, Any]:
    """Rename UniDet's tensors for mmdet, and keep only the Objects365 classifier of each stage."""
    converted = {}
    for key, value in weights.items():
        if _UNUSED_KEY.search(key) or _is_other_classifier(key, weights):
            continue
        new_key = key
        for pattern, replacement in _KEY_REPLACEMENTS:
            new_key = re.sub(pattern, replacement, new_key)
        if new_key in converted:
            raise DetectorError(f"{source} has several tensors that match {new_key}, including {key}. {REMEDY}")
        converted[new_key] = value
    return converted


def download_checkpoint() -> Path:
    """Return the path of the released checkpoint, downloading it on first use."""
    path = get_cache_directory() / FILE_NAME
    if not path.exists():
        import gdown

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            gdown.download(id=DRIVE_ID, output=str(path), resume=True, retries=3, timeout=60, use_cookies=False)
        except Exception as error:  # network, quota and disk errors share one remedy
            raise DetectorError(f"{path} could not be downloaded ({type(error).__name__}). {REMEDY}") from error
    return path


class _IdentityActivation(nn.Module):
    """Replaces the loss module, from which mmdet takes a head's activation."""

    custom_cls_channels = True

    def get_cls_channels(self, class_count: int) -> int:
        return class_count + 1

    def get_activation(self, scores: Tensor) -> Tensor:
        return scores


def build_model_config(min_score: float) -> dict[str, Any]:
    mmcv_ops.install_operators()
    from mmdet.models import Shared2FCBBoxHead

    class SigmoidHead(Shared2FCBBoxHead):
        """UniDet averages the stages' sigmoids, where mmdet averages their logits."""

        def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
            logits, deltas = super().forward(features)
            return logits.float().sigmoid(), deltas

    heads = [
        {
            "type": SigmoidHead,
            "in_channels": 256,
            "fc_out_channels": 1024,
            "num_classes": _CLASS_COUNT,
            "reg_class_agnostic": True,
            "bbox_coder": {
                "type": "DeltaXYWHBBoxCoder",
                "target_stds": [
                    1 / regression_weight,
                    1 / regression_weight,
                    2 / regression_weight,
                    2 / regression_weight,
                ],
            },
            "loss_cls": {"type": _IdentityActivation},
        }
        for regression_weight in (10, 20, 30)
    ]
    return {
        "type": "CascadeRCNN",
        "data_preprocessor": {
            "type": "DetDataPreprocessor",
            "mean": [103.53, 116.28, 123.675],
            "std": [1, 1, 1],
            "pad_size_divisor": 32,
        },
        "backbone": {"type": "ResNet", "depth": 50, "style": "caffe", "out_indices": (1, 2, 3)},
        "neck": {
            "type": "FPN",
            "in_channels": [512, 1024, 2048],
            "out_channels": 256,
            "num_outs": 5,
            "add_extra_convs": "on_output",
            "relu_before_extra_convs": True,
        },
        "rpn_head": {
            "type": "RPNHead",
            "in_channels": 256,
            "feat_channels": 256,
            "anchor_generator": {
                "type": "AnchorGenerator",
                "strides": [8, 16, 32, 64, 128],
                "octave_base_scale": 4,
                "scales_per_octave": 3,
                "ratios": [0.5, 1, 2],
                "scale_major": False,
            },
        },
        "roi_head": {
            "type": "CascadeRoIHead",
            "num_stages": 3,
            "stage_loss_weights": [1, 1, 1],
            "bbox_roi_extractor": {
                "type": "SingleRoIExtractor",
                "roi_layer": {"type": "RoIAlign", "output_size": 7, "sampling_ratio": 0},
                "out_channels": 256,
                "featmap_strides": [8, 16, 32],
                "finest_scale": 112,
            },
            "bbox_head": heads,
        },
        "test_cfg": {
            "rpn": {
                "nms_pre": 1000,
                "max_per_img": 1000,
                "min_bbox_size": 0,
                "nms": {"type": "nms", "iou_threshold": 0.7},
            },
            "rcnn": {
                "score_thr": min_score,
                "max_per_img": 300,
                "nms": {"type": "nms", "iou_threshold": 0.5},
            },
        },
    }
