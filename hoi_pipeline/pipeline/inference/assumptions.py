"""What `predict` assumes about a recording that has no video, and the checks of those assumptions."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.errors import InputError
from hoi_pipeline.features import input_geometry
from hoi_pipeline.features.input_geometry import ClipGeometry, TrainingGeometry
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.workspace.names import get_cache_directory_name
from hoi_pipeline.training.runs.storage import Run

_SIZE_REMEDY = "Pass the size of the images that the coordinates refer to, with --image-size WxH."
_FPS_TOLERANCE = 0.05
_MIN_OVERFLOW_FRACTION = 0.1
"""An assumed image size is rejected if this fraction of the clips exceeds it."""


def _format_size(size: Sequence[int] | None) -> str:
    return "x".join(map(str, size or ()))


def compute_frame_rate(times: Sequence[float]) -> float | None:
    """Return the mean frame rate of the timestamps `times`, in seconds, or None for a single frame."""
    duration = float(times[-1] - times[0])
    return round((len(times) - 1) / duration, 2) if duration > 0 else None


def check_video_options(clip: Clip, timeline: Timeline, fps: float | None, size: tuple[int, int] | None) -> None:
    """Raise `InputError` if the options `fps` or `size` contradict the clip's video."""
    if size and tuple(size) != tuple(timeline.size):
        raise InputError(
            f"--image-size is {_format_size(size)}, but {clip.video} is {_format_size(timeline.size)}. "
            "Omit --image-size, and give coordinates in the video's pixels or as fractions."
        )
    video_fps = compute_frame_rate(timeline.times.tolist())
    if fps and video_fps and abs(fps / video_fps - 1) > _FPS_TOLERANCE:
        raise InputError(
            f"--fps is {fps:g}, but {clip.video} has {video_fps:g} frames per second. "
            "Omit --fps. Poses at another rate need a `time` column."
        )


@dataclass(frozen=True)
class CoordinateChecker:
    """Validates and converts coordinates for one model.

    Attributes:
        training_size: the image size of the training clips, if they all have the same.
        uses_image_size: whether the model's output depends on the image size.
    """

    run: Run
    training_size: tuple[int, int] | None
    uses_image_size: bool

    @functools.cached_property
    def recorded_geometry(self) -> TrainingGeometry | None:
        """Runs of 0.2.0 do not store it, so it is measured on their cache. None if that is absent too."""
        if stored_geometry := self.run.metadata.geometry:
            return TrainingGeometry.parse(stored_geometry, self.run.directory / "run.json")
        workspace_directory = self.run.directory.resolve().parent.parent
        cache_directory = workspace_directory / get_cache_directory_name(self.run.metadata.cache_name)
        cache_paths = sorted(cache_directory.glob("*.h5"))
        return input_geometry.summarize_geometry(cache_paths) if cache_paths else None

    @property
    def geometry(self) -> TrainingGeometry:
        return self.recorded_geometry or TrainingGeometry()

    def check_assumed_size(self, clips: Iterable[CachedClip]) -> None:
        """Check `training_size` against `clips` together, because some clips fit a wrong size by chance."""
        clip_count = 0
        overflows = []
        geometries: list[ClipGeometry] = []
        for clip in clips:
            clip_count += 1
            if overflow := input_geometry.find_overflow(clip, self.geometry, is_size_assumed=True):
                overflows.append(overflow)
            if input_geometry.get_units(clip) != "fractions" and (geometry := input_geometry.measure_clip(clip)):
                geometries.append(geometry)
        if overflows and len(overflows) / clip_count >= _MIN_OVERFLOW_FRACTION:
            raise self._build_size_error(overflows[0])
        if mismatch := input_geometry.find_scale_mismatch(geometries, self.geometry):
            raise self._build_size_error(mismatch)

    def _build_size_error(self, evidence: str) -> InputError:
        return InputError(
            f"The image size is assumed to be {_format_size(self.training_size)}, as in the training data, "
            f"but {evidence}. {_SIZE_REMEDY}"
        )

    def convert_clip(self, clip: CachedClip, *, is_size_stated: bool) -> CachedClip:
        """Return `clip` in the model's units. `is_size_stated` is true if a video, table or option gave its size."""
        units = input_geometry.get_units(clip)
        is_size_known = is_size_stated or self.training_size is not None
        if self.recorded_geometry is None and units == "fractions":
            if self.training_size is None:
                return clip
            raise InputError(
                f"The joints of {clip.clip} are not in pixels, and {self.run.directory} does not record the units of "
                "its training data. Move the run back to its workspace, or train it again."
            )
        if not is_size_known and units != self.geometry.units:
            raise InputError(
                f"The model was trained on joints in {self.geometry.units}, those of {clip.clip} are in {units}, "
                f"and their image size is unknown. {_SIZE_REMEDY}"
            )
        if not is_size_known and self.uses_image_size and self.geometry.sizes_stated:
            raise InputError(f"The training clips have several image sizes, and {clip.clip} has none. {_SIZE_REMEDY}")
        needs_pixels = self.uses_image_size and self.recorded_geometry is not None and self.geometry.has_pixels
        if needs_pixels and clip.skeleton.pixels is None:
            raise InputError(
                f"The model was trained on joints with image coordinates, and {clip.clip} has none. "
                "Give x and y in pixels or as fractions, or for 3D joints the columns u and v."
            )
        if self.uses_image_size and is_size_known:
            self._check_overflow(clip, is_size_stated=is_size_stated)
        return input_geometry.convert_units(clip, self.geometry)

    def _check_overflow(self, clip: CachedClip, *, is_size_stated: bool) -> None:
        overflow = input_geometry.find_overflow(clip, self.geometry, is_size_assumed=not is_size_stated)
        if overflow and is_size_stated:
            raise InputError(
                f"The image size is {_format_size(clip.size)}, but {overflow}. Correct --image-size or clips.csv, "
                "or use coordinates from the same video."
            )
        if overflow:
            raise self._build_size_error(overflow)
