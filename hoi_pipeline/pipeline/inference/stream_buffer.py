"""Assembles in-memory frames into a `CachedClip`, with the functions that `build-cache` uses for files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.video import Image, Timeline
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.coordinates import (
    CoordinateStatistics,
    DatasetUnit,
    compute_statistics,
    infer_unit,
    resolve_unit,
)
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.build import NO_POSES_LAYOUT, CacheSpec, build_clip, build_empty_skeleton
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.features.pose_filter import build_filtered_skeleton
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.inference.arrays import ARRAY_CLIP, ArrayRecording, FrameInput
from hoi_pipeline.pipeline.inference.assumptions import CoordinateChecker
from hoi_pipeline.pipeline.inference.categories import CategoryMapper
from hoi_pipeline.pipeline.inference.preprocessing import PreparedClip
from hoi_pipeline.pipeline.inference.results import Assumptions
from hoi_pipeline.pipeline.inference.run_detector import RunDetector
from hoi_pipeline.pipeline.inference.run_embedder import RunEmbedder
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.tasks.base import Task

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.inference.stream_detection import IncrementalDetector
    from hoi_pipeline.pipeline.inference.stream_embedding import IncrementalEmbedder


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelComponents:
    """The parts of a `Model` that prepare its input. `embedder` is None if the model uses no appearance."""

    task: Task
    metadata: RunMetadata
    detector: RunDetector
    embedder: RunEmbedder | None
    coordinate_checker: CoordinateChecker


def _concatenate_optional(arrays: Sequence[NDArray[Any] | None]) -> NDArray[Any] | None:
    present_arrays = [array for array in arrays if array is not None]
    return np.concatenate(present_arrays) if present_arrays else None


class FrameBuffer:
    """The retained frames of one recording. An image is released once its detections and embeddings exist.

    `first_frame` determines which inputs are provided, and which the run's detector and pose model supply. It is not
    appended. `size` is the image size that the user stated.
    """

    def __init__(
        self,
        components: ModelComponents,
        category_mapper: CategoryMapper,
        first_frame: FrameInput,
        size: tuple[int, int] | None,
    ) -> None:
        self._components = components
        self._category_mapper = category_mapper
        self._schema = components.task.shape.columns
        self._input_names = first_frame.list_input_names()
        self._has_images = first_frame.image is not None
        self._uses_poses = self._schema.layout != NO_POSES_LAYOUT
        self._has_joints = first_frame.joints is not None
        self._has_boxes = first_frame.boxes is not None and components.task.settings.objects
        self._detects_objects = components.task.settings.objects and not self._has_boxes
        self._check_required_inputs()
        if first_frame.boxes is not None and not self._has_boxes:
            log.warning("The model was trained without objects, so `boxes` is not used.")
        if size is None and first_frame.image is not None:
            size = (first_frame.image.shape[1], first_frame.image.shape[0])
        self.is_size_stated = size is not None
        self.size = (size[0], size[1]) if size else components.coordinate_checker.training_size
        self._frames: list[FrameInput] = []
        self._new_images: list[Image] = []
        self._category_indices: dict[str, int] = {}
        self._units: dict[str, DatasetUnit] = {}
        self._detector = self._create_detector()
        self._embedder = self._create_embedder()

    def _check_required_inputs(self) -> None:
        components = self._components
        if components.embedder and not self._has_images:
            raise InputError("This model uses appearance. Pass the images, or train a model with appearance=false.")
        if self._has_joints and not self._uses_poses:
            raise InputError("This model was trained without poses. Omit `joints`.")
        if self._uses_poses and not self._has_joints and not components.detector.has_pose_model:
            raise InputError(
                f"This model was trained on provided poses (layout {self._schema.layout.name}), and cannot estimate "
                "them from images. Pass `joints`."
            )
        if self._detects_objects and components.metadata.object_source != "detected":
            raise InputError("This model was trained on provided boxes. Pass `boxes`; [] is a frame without objects.")
        if self._detects_objects and not self._has_images:
            raise InputError("This model needs objects. Pass the images, or `boxes`; [] is a frame without objects.")

    def _create_detector(self) -> "IncrementalDetector | None":
        # Without joints, the detections locate the actor for the embeddings.
        needs_actor = not self._has_joints and (self._uses_poses or self._components.metadata.detector is not None)
        if not needs_actor and not self._detects_objects:
            return None
        from hoi_pipeline.pipeline.inference.stream_detection import IncrementalDetector  # imports OpenCV

        assert self.size
        return IncrementalDetector(self._components.detector, self.size, estimates_poses=not self._has_joints)

    def _create_embedder(self) -> "IncrementalEmbedder | None":
        if not self._components.embedder:
            return None
        from hoi_pipeline.pipeline.inference.stream_embedding import IncrementalEmbedder  # imports OpenCV

        return IncrementalEmbedder(self._components.embedder.load_backbone())

    def get_times(self) -> NDArray[np.float64]:
        return np.array([frame.time for frame in self._frames])

    def append_frame(self, frame: FrameInput) -> None:
        """Append `frame`, or raise `InputError` and leave the retained frames unchanged."""
        if frame.list_input_names() != self._input_names:
            raise InputError(
                f"The first frame had {', '.join(self._input_names)}, but this one has "
                f"{', '.join(frame.list_input_names())}. Pass the same inputs in every frame, with [] for no person "
                "or no object."
            )
        if frame.image is not None and frame.image.shape[1::-1] != self.size:
            raise InputError(f"An image has the size {frame.image.shape[1::-1]}, but the recording has {self.size}.")
        boxes = self._map_categories(frame.boxes) if self._has_boxes and frame.boxes is not None else None
        if frame.image is not None and (self._detector or self._embedder):
            self._new_images.append(frame.image)
        self._frames.append(replace(frame, image=None, boxes=boxes))

    def _map_categories(self, boxes: Boxes) -> Boxes:
        """Return `boxes` with the model's vocabulary. A category that the model does not use becomes background."""
        categories = self._schema.categories
        is_kept = boxes.score > np.float32(self._category_mapper.threshold)
        kept_names = {boxes.vocabulary[index] for index in boxes.category[is_kept]}
        if not kept_names <= self._category_indices.keys():
            names = tuple(dict.fromkeys([*self._category_indices, *boxes.vocabulary]))
            name_indices = np.array([names.index(name) for name in boxes.vocabulary], np.int16)
            mapped_boxes = self._category_mapper.map_boxes(
                replace(boxes, category=name_indices[boxes.category], vocabulary=names),
                replace(ARRAY_CLIP, objects=(Path("`boxes`"),)),
            )
            for name, mapped_name in zip(names, mapped_boxes.vocabulary, strict=True):
                if name in kept_names or mapped_name in categories:
                    self._category_indices[name] = categories.index(mapped_name) if mapped_name in categories else 0
        indices = [self._category_indices.get(boxes.vocabulary[index], 0) for index in boxes.category]
        return replace(boxes, category=np.array(indices, np.int16), vocabulary=categories)

    def discard_frames(self, frame_count: int) -> None:
        """Discard the oldest `frame_count` frames, which `assemble_clip` has processed. At least one must remain."""
        del self._frames[:frame_count]
        if self._detector:
            self._detector.discard_frames(frame_count)
        if self._embedder:
            self._embedder.discard_frames(frame_count)

    def _get_unit(self, input_name: str, statistics: CoordinateStatistics | None) -> DatasetUnit | None:
        """The first coordinates of an input determine its unit for the whole recording."""
        if statistics and input_name not in self._units:
            self._units[input_name] = infer_unit([statistics])
        return self._units.get(input_name)

    def _build_provided_skeleton(self) -> Skeleton:
        joints = [frame.joints for frame in self._frames if frame.joints is not None]
        poses = PoseDetections(
            source="`joints`",
            frame_count=len(joints),
            frame=np.repeat(np.arange(len(joints)), [len(bodies) for bodies in joints]),
            joints=np.concatenate(joints),
            scores=_concatenate_optional([frame.joint_scores for frame in self._frames]),
            pixels=_concatenate_optional([frame.joint_pixels for frame in self._frames]),
            layout=self._schema.layout,
        )
        return poses.to_skeleton(
            size=self.size,
            joint_unit=self._get_unit("joints", poses.compute_joint_statistics()),
            projection_unit=self._get_unit("joint_pixels", poses.compute_projection_statistics()),
        )

    def _build_provided_boxes(self) -> Boxes:
        frame_boxes = [frame.boxes for frame in self._frames if frame.boxes is not None]
        frame_indices = np.repeat(np.arange(len(frame_boxes), dtype=np.int32), [len(boxes) for boxes in frame_boxes])
        boxes = replace(Boxes.concatenate(frame_boxes), frame=frame_indices)
        statistics = compute_statistics("`boxes`", boxes.box.reshape(-1, 2))
        if resolve_unit(statistics, self._get_unit("boxes", statistics), "boxes") == "pixels":
            return boxes
        if self.size is None:
            raise InputError("`boxes` are in fractions of the image, whose size is unknown. Pass size=(width, height).")
        return replace(boxes, box=boxes.box * np.array(self.size * 2, np.float32))

    def _build_estimated_skeleton(self, detections: Detections | None) -> Skeleton:
        empty_skeleton = build_empty_skeleton(self._schema.layout, self._schema.dims)
        if not (self._uses_poses and detections and detections.poses):
            return empty_skeleton
        if detections.poses.layout.names != self._schema.layout.names or self._schema.dims != 2:
            raise InputError(
                f"The pose model has the 2D layout {detections.poses.layout.name}, but the model was trained on "
                f"{self._schema.layout.name} in {self._schema.dims}D. Use the run's pose model, or pass `joints`."
            )
        return build_filtered_skeleton(detections, ARRAY_CLIP.id)

    def assemble_clip(self, *, is_whole_recording: bool = False) -> CachedClip:
        """Process the new images, and return the retained frames as a clip whose times start at 0."""
        times = self.get_times()
        relative_times = times - times[0]
        skeleton = self._build_provided_skeleton() if self._has_joints else None
        hands = skeleton.get_hand_positions() if skeleton and self._detector else None
        skeleton = replace(skeleton, times=relative_times) if skeleton else None
        boxes = self._build_provided_boxes() if self._has_boxes else Boxes.of()
        clip = replace(ARRAY_CLIP, size=self.size, poses=(Path("`joints`"),) if self._has_joints else ())
        timeline = Timeline(relative_times, self.size) if self._has_images and self.size else None
        images = self._new_images
        self._new_images = []

        detections = None
        if self._detector:
            if images:
                self._detector.add_images(images, times.tolist(), hands)
            detections = self._detector.get_detections()
            if self._detects_objects:
                boxes = detections.boxes
            if self._detects_objects and "detector" in self._components.detector.overrides:
                self._category_mapper.record_unknown_categories(boxes)
        embeddings: ClipEmbeddings | None = None
        if self._embedder and timeline:
            self._embedder.add_images(
                images, clip, skeleton, detections, timeline, is_whole_recording=is_whole_recording
            )
            embeddings = self._embedder.get_embeddings(timeline)
        spec = CacheSpec(
            categories=self._schema.categories, threshold=self._components.metadata.threshold, slots=self._schema.slots
        )
        return build_clip(
            clip, skeleton or self._build_estimated_skeleton(detections), boxes, timeline, spec, embeddings
        )

    def check_assumed_size(self, clip: CachedClip) -> None:
        checker = self._components.coordinate_checker
        if not self.is_size_stated and checker.uses_image_size and checker.training_size:
            checker.check_assumed_size([clip])


def prepare_arrays(
    components: ModelComponents,
    category_mapper: CategoryMapper,
    recording: ArrayRecording,
    fps: float | None,
    size: tuple[int, int] | None,
) -> PreparedClip:
    """Return the clip of a whole in-memory recording. `fps` and `size` default to those of the training data."""
    shape = components.task.shape
    frames = recording.parse_frames(shape.columns, shape.fps if fps is None else fps)
    buffer = FrameBuffer(components, category_mapper, frames[0], size)
    for frame in frames:
        buffer.append_frame(frame)
    clip = buffer.assemble_clip(is_whole_recording=True)
    buffer.check_assumed_size(clip)
    assumptions = Assumptions(
        fps=shape.fps if fps is None else None, image_size=None if buffer.is_size_stated else buffer.size
    )
    return PreparedClip(clip, buffer.is_size_stated, assumptions)
