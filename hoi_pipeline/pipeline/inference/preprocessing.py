"""Builds the cached form of a new recording, in the layout and categories of a trained model."""

import dataclasses
from collections.abc import Iterator, Sequence

from hoi_pipeline.configs.layout import NUMBERED_LAYOUT, normalize_joint_name
from hoi_pipeline.configs.resources import list_resource_names
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.features.build import NO_POSES_LAYOUT, CacheSpec, build_clip, build_empty_skeleton
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.features.input_geometry import sample_evenly
from hoi_pipeline.features.inputs import read_inputs
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.inference.assumptions import check_video_options
from hoi_pipeline.pipeline.inference.categories import CategoryMapper
from hoi_pipeline.pipeline.inference.results import Assumptions
from hoi_pipeline.pipeline.inference.run_detector import RunDetector
from hoi_pipeline.pipeline.inference.run_embedder import RunEmbedder
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.tasks.base import Task


@dataclasses.dataclass(frozen=True, slots=True)
class PreparedClip:
    """A clip that is ready for the model.

    Attributes:
        is_size_stated: whether a video, table or option gave the image size.
        person_embeddings: the appearance of each person, for per-person prediction. `cached_clip` then has none.
    """

    cached_clip: CachedClip
    is_size_stated: bool
    assumptions: Assumptions
    person_embeddings: Sequence[ClipEmbeddings] = ()


def _convert_layout(skeleton: Skeleton, clip: Clip, schema: PackSchema) -> Skeleton:
    """Reorder the joints to the model's layout, or raise `InputError` if the layouts are incompatible."""
    layout = skeleton.layout
    expected_layout = schema.layout
    joint_names = {normalize_joint_name(name) for name in layout.names}
    expected_names = {normalize_joint_name(name) for name in expected_layout.names}
    # A table may list only the detected joints, but a known layout with fewer joints is a different skeleton.
    may_omit_joints = layout.name not in (NUMBERED_LAYOUT, *list_resource_names("layouts"))
    is_compatible = joint_names == expected_names or (may_omit_joints and joint_names < expected_names)
    dimension_count = skeleton.joints.shape[-1]
    if not is_compatible or dimension_count != schema.dims:
        raise InputError(
            f"{clip.poses[0] if clip.poses else clip.video} has {len(layout.names)} joints in {dimension_count}D "
            f"(layout {layout.name}), but the model was trained on {len(expected_layout.names)} in {schema.dims}D "
            f"(layout {expected_layout.name}: {format_truncated_list(expected_layout.names)}). "
            "Use poses of that layout."
        )
    return skeleton.to_layout(expected_layout)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class ClipPreprocessor:
    """Prepares the clips of one `predict` call.

    Attributes:
        embedder: None if the model uses no appearance.
        default_size: the image size of a clip that states none.
        video_fps, video_size: the options that each video must agree with. They are None if some clip has no
            video, since they then describe that clip.
    """

    dataset: Dataset
    task: Task
    metadata: RunMetadata
    detector: RunDetector
    embedder: RunEmbedder | None
    category_mapper: CategoryMapper
    default_size: tuple[int, int] | None
    video_fps: float | None
    video_size: tuple[int, int] | None
    per_person: bool = False

    @property
    def uses_poses(self) -> bool:
        """False if the training data had no poses."""
        return self.task.shape.columns.layout != NO_POSES_LAYOUT

    def _convert_skeleton(self, skeleton: Skeleton | None, clip: Clip) -> Skeleton:
        """Return `skeleton` in the model's layout. One with no valid joint may have any layout."""
        schema = self.task.shape.columns
        empty_skeleton = build_empty_skeleton(schema.layout, schema.dims)
        if skeleton is None or not self.uses_poses:
            return empty_skeleton
        if skeleton.valid.any():
            return _convert_layout(skeleton, clip, schema)
        return skeleton.with_format_of(empty_skeleton)

    def _choose_object_source(self, clip: Clip) -> str:
        if not self.task.settings.objects:
            return "none"
        if clip.objects:
            return "provided"
        if self.metadata.object_source != "detected":
            raise InputError(f"This model needs the objects of {clip.id}. Pass their boxes with --objects.")
        if not clip.video:
            raise InputError(f"This model needs the objects of {clip.id}. Pass --video, or their boxes with --objects.")
        return "detected"

    def prepare_clip(self, clip: Clip) -> PreparedClip:
        """Read or detect the inputs of `clip`, and combine them as `build-cache` does."""
        schema = self.task.shape.columns
        if self.embedder and not clip.video:
            raise InputError(
                f"This model uses appearance, so it needs the video of {clip.id}. Pass it with --video, or train a "
                "model with appearance=false."
            )
        if not self.uses_poses:
            clip = dataclasses.replace(clip, poses=())
        elif not clip.poses and not self.detector.has_pose_model:
            raise InputError(
                f"This model was trained on provided poses (layout {schema.layout.name}), and {clip.id} has none. "
                "Pass them with --poses."
            )
        object_source = self._choose_object_source(clip)
        detections = None
        # Without poses, the detections locate the actor for the embeddings.
        needs_actor = not clip.poses and (self.uses_poses or self.metadata.detector is not None)
        if needs_actor or object_source == "detected":
            detections = self.detector.detect_clip(self.dataset, clip)
        is_size_stated = bool(clip.video or clip.size)
        assumed_size = None if is_size_stated else self.default_size
        clip = dataclasses.replace(clip, size=clip.size or assumed_size)

        inputs = read_inputs(
            self.dataset, clip, object_source, detections, poses=bool(clip.poses), default_fps=self.task.shape.fps
        )
        if inputs.timeline:
            check_video_options(clip, inputs.timeline, self.video_fps, self.video_size)
        clip = dataclasses.replace(clip, fps=clip.fps or inputs.assumed_fps)
        boxes = inputs.boxes
        if object_source == "provided":
            boxes = self.category_mapper.map_boxes(boxes, clip)
        elif object_source == "detected" and "detector" in self.detector.overrides:
            self.category_mapper.record_unknown_categories(boxes)
        skeleton = self._convert_skeleton(inputs.skeleton, clip)
        embeddings = None
        person_embeddings = []
        if self.embedder and not self.per_person:
            embeddings = self.embedder.embed_clip(clip, inputs.skeleton, detections)
        elif self.embedder and skeleton.valid.any():
            assert inputs.skeleton
            assert inputs.timeline
            person_embeddings = self.embedder.embed_people(clip, inputs.skeleton, detections, inputs.timeline)
        spec = CacheSpec(categories=schema.categories, threshold=self.metadata.threshold, slots=schema.slots)
        cached_clip = build_clip(clip, skeleton, boxes, inputs.timeline, spec, embeddings)
        assumptions = Assumptions(fps=inputs.assumed_fps, image_size=assumed_size)
        return PreparedClip(cached_clip, is_size_stated, assumptions, person_embeddings)

    def sample_clips_without_size(self, clips: list[Clip]) -> Iterator[CachedClip]:
        """Yield an evenly spaced sample of the clips whose image size is assumed."""
        for clip in sample_evenly([clip for clip in clips if not clip.video and not clip.size]):
            try:
                yield self.prepare_clip(clip).cached_clip
            except InputError:
                continue  # The prediction loop reports it.
