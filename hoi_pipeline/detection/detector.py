"""The object detector interface."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError


class DetectorError(InputError):
    """The detector cannot run at all. Unlike a bad clip, this stops the whole job."""


class MissingPromptsError(DetectorError):
    """The detector is a zero-shot detector, and its settings have no `prompts`."""


@contextlib.contextmanager
def translate_model_errors(name: str, input_size: int | None, *, may_retry: bool) -> Iterator[None]:
    """Raise `DetectorError` instead. If `may_retry`, an out-of-memory error is left to `Detector.find_in_batches`."""
    try:
        yield
    except DetectorError:
        raise
    except Exception as error:  # models, image processors and runtimes raise many types
        if may_retry and isinstance(error, RuntimeError) and "out of memory" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise DetectorError(
            f"{name} failed at input size {input_size} ({type(error).__name__}: {cause}). "
            "Pass another --size, --precision fp32 or another --detector."
        ) from error


class Detector(ABC):
    """Finds objects in frames.

    Attributes:
        vocabulary: the class names, in the order of the category indices.
        weights_hash: identifies the weights.
        batch_size: the maximum number of equally sized frames per `find` call.
        size: the short side that frames are resized to, if they are.
        keeps_aspect_ratio: whether that resizing scales both axes equally.
        supports_int8: whether the audit may try `precision="int8"`.
    """

    vocabulary: tuple[str, ...]
    weights_hash: str
    batch_size: int = 1
    size: int | None = None
    keeps_aspect_ratio: bool = False
    supports_int8: bool = False

    def prepare(self, image: Image) -> Any:
        """Preprocess one frame, for example by resizing. This may run concurrently with `find`."""
        return image

    def start_keyframe_group(self) -> Callable[[Image], Any]:
        """Return a replacement for `prepare`, for consecutive keyframes of one video that reach `find` in order.

        The detector may then reuse its work on the regions that have not changed between them.
        """
        return self.prepare

    @abstractmethod
    def find(self, prepared: Sequence[Any]) -> list[Boxes]:
        """Return the boxes of each frame, in pixels of the image passed to `prepare`."""

    def find_in_batches(self, prepared: Sequence[Any]) -> list[Boxes]:
        """Call `find` on any number of frames. Halve `batch_size` permanently on each out-of-memory error."""
        detections: list[Boxes] = []
        while len(detections) < len(prepared):
            batch = prepared[len(detections) : len(detections) + self.batch_size]
            try:
                detections += self.find(batch)
            except RuntimeError as error:
                if "out of memory" not in str(error):
                    raise
                if len(batch) == 1:
                    raise DetectorError("The device has too little memory for one frame. Lower --size.") from error
                self.batch_size = len(batch) // 2
        return detections
