import torch

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector


def test_batch_size_is_halved_on_out_of_memory():
    class MemoryLimitedDetector(Detector):
        batch_size = 8

        def find(self, prepared):
            if len(prepared) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return [Boxes.of(box=[0, 0, 1, 1], score=item) for item in prepared]

    detector = MemoryLimitedDetector()
    assert ([boxes.score[0] for boxes in detector.find_in_batches(range(8))], detector.batch_size) == (
        list(range(8)),
        2,
    )
