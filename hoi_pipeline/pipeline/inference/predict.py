"""The `predict` command, which applies a trained run to new recordings."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Clip
from hoi_pipeline.data.io.files import WriteError
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.devices import select_device
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.build import NO_POSES_LAYOUT
from hoi_pipeline.features.embeddings.provenance import BackboneError
from hoi_pipeline.pipeline.execution.progress import log, track_progress
from hoi_pipeline.pipeline.inference import writers
from hoi_pipeline.pipeline.inference.arrays import ArrayRecording, FrameBoxes, check_path_arguments
from hoi_pipeline.pipeline.inference.assumptions import CoordinateChecker, compute_frame_rate
from hoi_pipeline.pipeline.inference.categories import CategoryMapper
from hoi_pipeline.pipeline.inference.clip_predictor import ClipPredictor
from hoi_pipeline.pipeline.inference.drafts import get_draft_path, select_unlabelled
from hoi_pipeline.pipeline.inference.ms_tcn_output import MsTcnOutput
from hoi_pipeline.pipeline.inference.output_files import OutputFiles
from hoi_pipeline.pipeline.inference.preprocessing import ClipPreprocessor, PreparedClip
from hoi_pipeline.pipeline.inference.recordings import open_recordings
from hoi_pipeline.pipeline.inference.results import Assumptions, ClipResult, ModelOutput, PredictionResult
from hoi_pipeline.pipeline.inference.run_detector import RunDetector
from hoi_pipeline.pipeline.inference.run_embedder import RunEmbedder
from hoi_pipeline.pipeline.inference.stored_outputs import StoredOutputs
from hoi_pipeline.pipeline.inference.stream import DEFAULT_DELAY_SECONDS, Stream
from hoi_pipeline.pipeline.inference.stream_buffer import ModelComponents, prepare_arrays
from hoi_pipeline.pipeline.inference.summary import SummaryTable, build_summary
from hoi_pipeline.pipeline.stages.conventions import resolve_conventions
from hoi_pipeline.pipeline.workspace.runs import find_run
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.data.gaps import BACKGROUND_CLASS, find_background_class
from hoi_pipeline.training.folds import load_task
from hoi_pipeline.training.runs.storage import Run, describe_default_fold
from hoi_pipeline.training.tasks.recognition import Recognition
from hoi_pipeline.training.tasks.segmentation import Segmentation

_MIN_JOINTS_FOR_BODY_SCALE = 8
"""With fewer joints, the compact models take their scale from the image height."""


class Model:
    """One fold of a run, with the detector, backbone and preprocessing that it was trained on.

    `model_paths` are `detector`, `weights`, `pose_model` and `backbone`, for the files that a run does not contain.
    """

    def __init__(
        self,
        run: Run,
        fold: int | None = None,
        device: str = "auto",
        work: PathLike | None = None,
        **model_paths: PathLike | None,
    ) -> None:
        self.run = run
        self.fold = run.select_fold(fold)
        self.device = device
        self.task = load_task(run, self.fold, select_device(device))
        self.classes = self.task.shape.classes
        self.columns = self.task.shape.columns
        self._is_fold_assumed = fold is None
        self._work_directory = work
        self._fold_result = run.read_fold_result(self.fold)
        overrides = {key: str(path) for key, path in model_paths.items() if path is not None}
        self._model_paths = [Path(path) for path in overrides.values()]
        stored_outputs = StoredOutputs(run, work, dict(overrides))
        backbone = overrides.pop("backbone", None)
        self._detector = RunDetector(run, device, overrides, stored_outputs)
        self._embedder = RunEmbedder(run, device, backbone, stored_outputs) if self.task.settings.appearance else None
        self._coordinate_checker = CoordinateChecker(run, self._fold_result.image_size, self._uses_image_size())
        self._components = ModelComponents(
            task=self.task,
            metadata=run.metadata,
            detector=self._detector,
            embedder=self._embedder,
            coordinate_checker=self._coordinate_checker,
        )

    def _uses_image_size(self) -> bool:
        settings = self.task.settings
        is_scale_invariant = (
            self.task.spec.is_scale_invariant and len(self.columns.layout.names) >= _MIN_JOINTS_FOR_BODY_SCALE
        )
        return settings.objects or (self.columns.dims == 2 and not is_scale_invariant)

    def stream(
        self,
        fps: float,
        *,
        delay: float = DEFAULT_DELAY_SECONDS,
        size: tuple[int, int] | None = None,
        ignore_categories: Collection[str] = (),
    ) -> Stream:
        """Return a `Stream` that labels one frame at a time, at most `delay` seconds of input after it was pushed."""
        category_mapper = CategoryMapper(self.columns.categories, self.run.metadata, ignore_categories)
        return Stream(self._components, self._fold_result, category_mapper, fps=fps, delay=delay, size=size)

    def predict(
        self,
        recording: PathLike | None = None,
        *,
        video: PathLike | None = None,
        poses: PathLike | None = None,
        objects: PathLike | None = None,
        frames: Iterable[ArrayLike] | None = None,
        joints: Iterable[ArrayLike] | None = None,
        boxes: Iterable[FrameBoxes] | None = None,
        joint_scores: Iterable[ArrayLike] | None = None,
        joint_pixels: Iterable[ArrayLike] | None = None,
        fps: float | None = None,
        size: tuple[int, int] | None = None,
        top: int = 5,
        timeline: bool | None = None,
        output: PathLike | None = None,
        output_format: str | None = None,
        render: PathLike | None = None,
        overwrite: bool = False,
        ignore_categories: Collection[str] = (),
        per_person: bool = False,
        summary: bool = False,
        unlabelled: bool = False,
    ) -> dict[str, Any]:
        """Return `clips`, each with its `label` or `segments`, and the `failures` of the other clips.

        `recording` is a video or a directory; `video`, `poses` and `objects` are files, or directories of them.
        Instead, `frames`, `joints` and `boxes` may hold one recording in memory, with an entry for each frame.
        `output` is a .json, .csv or .eaf file, and `render` an .mp4 file or a directory; each clip gets its own
        .eaf or .mp4 file.
        With `output_format="ms-tcn"`, `output` is a directory of frame-wise labels.
        `overwrite` permits replacing an existing output, but never an input. `ignore_categories` names categories
        of provided boxes that the model does not know, and that may be dropped.
        With `per_person`, each clip has `people` instead, each with its `label` or `segments`. `summary` adds tables of
        bouts and object use. `unlabelled` predicts only the clips of a dataset directory that have no labels, and
        writes their ELAN `drafts` into it, unless `output` is an .eaf file.
        """
        writers.check_output_options(output, output_format, render)
        if per_person:
            self._check_per_person(unlabelled=unlabelled)
        arrays = ArrayRecording(
            frames=frames, joints=joints, boxes=boxes, joint_scores=joint_scores, joint_pixels=joint_pixels
        )
        check_path_arguments(arrays, recording=recording, video=video, poses=poses, objects=objects, render=render)
        if arrays and (per_person or unlabelled):
            raise InputError("per_person and unlabelled apply to files. With arrays, pass one person's joints.")
        dataset_name = self.run.metadata.dataset
        if arrays:
            recordings = arrays.to_recordings(dataset_name, self.columns.layout)
        else:
            recordings = open_recordings(dataset_name, self.columns.layout, recording, video, poses, objects)
        if unlabelled:
            uses_segments = isinstance(self.task, Segmentation) or self.run.metadata.settings.get("unit") == "segment"
            recordings = select_unlabelled(recordings, uses_segments=uses_segments)
        failures = dict(recordings.failures)
        clip_count = len(recordings.clips) + len(failures)
        if failures and clip_count == 1:
            raise InputError(*failures.values())
        writes_drafts = unlabelled and Path(output or "").suffix.lower() != ".eaf"
        draft_ids = [clip.id for clip in recordings.clips] if writes_drafts else []
        output_files = OutputFiles(
            clip_ids=[*(clip.id for clip in recordings.clips), *failures],
            output=Path(output) if output else None,
            ms_tcn_output=self._build_ms_tcn_output(Path(output)) if output and output_format else None,
            render=Path(render) if render else None,
            draft_paths={clip_id: get_draft_path(recordings.dataset.root, clip_id) for clip_id in draft_ids},
            has_summary=summary,
            per_person=per_person,
            input_paths=[self.run.directory, *recordings.input_paths, *self._model_paths],
            overwrite=overwrite,
            workspace=self._work_directory,
        )
        output_files.check_all_paths()
        for warning in recordings.warnings:
            log.warning("%s", warning)
        for clip_id, reason in failures.items():
            log.warning("%s failed: %s", clip_id, reason)
        if objects and not self.task.settings.objects:
            log.warning("The model was trained without objects, so %s is not used.", objects)

        clips = [
            dataclasses.replace(clip, fps=fps or clip.fps, size=size or clip.size, segments=())
            for clip in recordings.clips
        ]
        resolve_conventions(recordings.dataset, clips)
        all_have_video = all(clip.video for clip in clips)
        category_mapper = CategoryMapper(self.columns.categories, self.run.metadata, ignore_categories)
        preprocessor = ClipPreprocessor(
            dataset=recordings.dataset,
            task=self.task,
            metadata=self.run.metadata,
            detector=self._detector.configure_for_clips(clips),
            embedder=self._embedder,
            category_mapper=category_mapper,
            default_size=self._coordinate_checker.training_size,
            video_fps=fps if all_have_video else None,
            video_size=size if all_have_video else None,
            per_person=per_person,
        )
        if not preprocessor.uses_poses and any(clip.poses for clip in clips):
            log.warning("The model was trained without poses, so the pose files are not used.")
        if not arrays and self._coordinate_checker.uses_image_size and self._coordinate_checker.training_size:
            self._coordinate_checker.check_assumed_size(preprocessor.sample_clips_without_size(clips))

        clip_results = []
        drafts = {}
        assumptions = Assumptions(fold=self.fold if self._is_fold_assumed else None)
        with track_progress("predict", len(clips)) as advance_progress:
            for clip in clips:
                try:
                    if arrays:
                        prepared_clip = prepare_arrays(self._components, category_mapper, arrays, fps, size)
                    else:
                        prepared_clip = preprocessor.prepare_clip(clip)
                    clip_result = self._predict_clip(
                        clip,
                        prepared_clip,
                        top_count=top,
                        timeline=timeline,
                        per_person=per_person,
                        finds_episodes=summary,
                    )
                    if render:
                        from hoi_pipeline.pipeline.reporting.render import render_clip

                        render_path = output_files.get_render_path(clip.id)
                        render_clip(render_path, prepared_clip.cached_clip, clip.video, clip_result.to_json())
                    if draft_path := output_files.write_draft(clip_result):
                        drafts[clip.id] = str(draft_path)
                    clip_results.append(clip_result)
                    assumptions = assumptions.merge_with(clip_result.assumptions)
                except InputError as error:
                    if clip_count == 1 or isinstance(error, WriteError | DetectorError | BackboneError):
                        raise
                    log.warning("%s failed: %s", clip.id, error)
                    failures[clip.id] = str(error)
                advance_progress()
        result = PredictionResult(
            run_directory=self.run.directory,
            fold=self.fold,
            assumptions=assumptions,
            unknown_categories=sorted(category_mapper.unknown_categories),
            warnings=recordings.warnings,
            clips=clip_results,
            failures=failures,
            drafts=drafts if writes_drafts else None,
        )
        _log_assumptions(result)
        tables = self._build_summary(clip_results, per_person=per_person) if summary else {}
        if summary:
            result = dataclasses.replace(result, summary={name: table.to_json() for name, table in tables.items()})
        output_files.write_result(result, tables)
        return result.to_json()

    @property
    def _label_tracks(self) -> Sequence[str]:
        return self.columns.tracks if isinstance(self.task, Segmentation) else [DEFAULT_LABEL_TRACK]

    @property
    def _background_class(self) -> str | None:
        """The class that gets no segments, if the model has one among its `classes`."""
        index = -1
        if isinstance(self.task, Segmentation):
            index = self.task.gap_class_index
        elif isinstance(self.task, Recognition):
            index = self.task.background_index
        return self.classes[index] if 0 <= index < len(self.classes) else None

    def _build_ms_tcn_output(self, directory: Path) -> MsTcnOutput:
        background = self._background_class or find_background_class(self.classes) or BACKGROUND_CLASS
        return MsTcnOutput(directory, self._label_tracks, self.classes, background)

    def _build_summary(self, clips: Sequence[ClipResult], *, per_person: bool) -> dict[str, SummaryTable]:
        if not self.task.settings.objects:
            log.warning("The model was trained without objects, so the summary has no object-use episodes.")
        action_classes = [name for name in self.classes if name != self._background_class]
        return build_summary(clips, self._label_tracks, action_classes, per_person=per_person)

    def _check_per_person(self, *, unlabelled: bool) -> None:
        if self.columns.layout == NO_POSES_LAYOUT:
            raise InputError(
                "--per-person separates people by their poses, and the model was trained without poses. "
                "Omit --per-person, or train with pose files or a --pose-model."
            )
        if unlabelled:
            raise InputError(
                "--unlabelled drafts training labels, which describe a whole recording. Omit --per-person."
            )

    def _predict_clip(
        self,
        clip: Clip,
        prepared_clip: PreparedClip,
        *,
        top_count: int,
        timeline: bool | None,
        per_person: bool = False,
        finds_episodes: bool = False,
    ) -> ClipResult:
        cached_clip = prepared_clip.cached_clip
        predictor = ClipPredictor(
            task=self.task,
            fold_result=self._fold_result,
            top_count=top_count,
            timeline=timeline,
            finds_episodes=finds_episodes,
        )
        has_person = cached_clip.skeleton.valid.any()
        model_input = cached_clip
        if has_person:
            model_input = self._coordinate_checker.convert_clip(
                cached_clip, is_size_stated=prepared_clip.is_size_stated
            )
        output = ModelOutput()
        people = None
        if per_person:
            people = predictor.predict_people(cached_clip, model_input, prepared_clip.person_embeddings)
            if not people:
                log.warning("%s has nobody in any frame.", cached_clip.clip)
        elif has_person or self._embedder:
            output = predictor.predict_output(cached_clip, model_input)
        elif self.run.metadata.task == "recognition":
            raise InputError(f"{cached_clip.clip} has nobody in any frame, so it gets no label. Check its poses.")
        else:
            log.warning("%s has nobody in any frame, so it gets no segments.", cached_clip.clip)
            output = ModelOutput(segments=[])
        return ClipResult(
            clip_id=cached_clip.clip,
            frame_count=len(cached_clip.times),
            duration_seconds=float(np.ptp(cached_clip.times)),
            start_time=0.0 if cached_clip.has_video else float(cached_clip.times[0]),
            end_frame=int(cached_clip.frames.max()) + 1,
            output=output,
            people=people,
            fps=compute_frame_rate(cached_clip.times.tolist()),
            image_size=cached_clip.size,
            assumptions=prepared_clip.assumptions,
            video_path=clip.video,
        )


def _log_assumptions(result: PredictionResult) -> None:
    assumptions = result.assumptions
    if assumptions.fold:
        log.info("%s", describe_default_fold(assumptions.fold))
    if assumptions.fps:
        log.info("Assuming %g fps, as in the training data (--fps).", assumptions.fps)
    if assumptions.image_size:
        log.info("Assuming an image size of %dx%d, as in the training data (--image-size).", *assumptions.image_size)
    if result.unknown_categories:
        names = ", ".join(result.unknown_categories)
        log.warning("Categories that the model does not know, and does not use: %s.", names)


def load(
    run: PathLike,
    *,
    fold: int | None = None,
    device: str = "auto",
    work: PathLike | None = None,
    detector: PathLike | None = None,
    weights: PathLike | None = None,
    pose_model: PathLike | None = None,
    backbone: PathLike | None = None,
) -> Model:
    """Load the model of `fold` of a run. The default is the final model, or else the first finished fold."""
    return Model(
        Run.open(find_run(run, work)),
        fold,
        device,
        work,
        detector=detector,
        weights=weights,
        pose_model=pose_model,
        backbone=backbone,
    )
