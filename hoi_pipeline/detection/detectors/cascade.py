"""The default detector: Cascade R-CNN trained on Objects365."""

from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.configs.resources import read_vocabulary
from hoi_pipeline.configs.stages import MIN_STORED_SCORE, DetectorSettings
from hoi_pipeline.data.io.files import hash_content
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detectors import unidet
from hoi_pipeline.detection.detectors.checkpoints import get_state_dict, load_weights, read_checkpoint
from hoi_pipeline.detection.detectors.mmdet_base import MmdetDetector, build_model
from hoi_pipeline.detection.runtime.execution import upload_images
from hoi_pipeline.detection.runtime.resize import resize_bilinear

SHORT_SIDE = 800
LONG_SIDE = 1333


class CascadeObjects365(MmdetDetector):
    size: int
    keeps_aspect_ratio = True

    def __init__(self, settings: DetectorSettings, device: str) -> None:
        path = Path(settings.weights) if settings.weights else unidet.download_checkpoint()
        checkpoint = read_checkpoint(path)
        model = build_model(unidet.build_model_config(MIN_STORED_SCORE))
        load_weights(model, unidet.convert_state_dict(get_state_dict(checkpoint), path), path, unidet.REMEDY)
        self.vocabulary = read_vocabulary("objects365-v1")
        self.weights_hash = hash_content(path)
        self.size = settings.size or SHORT_SIDE
        super().__init__(model, settings, device)

    def _get_resized_shape(self, frame_shape: tuple[int, ...]) -> tuple[int, int]:
        scale = self.size * min(1 / min(frame_shape), LONG_SIDE / SHORT_SIDE / max(frame_shape))
        return int(frame_shape[0] * scale + 0.5), int(frame_shape[1] * scale + 0.5)

    def find(self, prepared: Sequence[Image]) -> list[Boxes]:
        from mmdet.structures import DetDataSample

        height, width = prepared[0].shape[:2]
        new_height, new_width = self._get_resized_shape((height, width))
        # Pillow's bilinear, as in training. OpenCV's changes 90% of the boxes.
        resized = resize_bilinear(upload_images(prepared, self.device), new_height, new_width)
        shapes = {
            "img_shape": (new_height, new_width),
            "ori_shape": (height, width),
            "scale_factor": (new_width / width, new_height / height),
        }
        return self._run_model(list(resized.flip(1)), [DetDataSample(metainfo=shapes) for _ in prepared])
