"""Renders a prediction into a video."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hoi_pipeline.data.io.video import Image
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.reporting.drawing import FrameRenderer, HighlightedBox, PersonCaption
from hoi_pipeline.pipeline.reporting.timeline_panel import TimelinePanel, TimelineSegment
from hoi_pipeline.pipeline.reporting.video_writer import write_video
from hoi_pipeline.training.metrics.segments import find_label_runs

_TIME_TOLERANCE = 1e-5
_HIGHLIGHT_COLORS = ("#19d36b", "#ff6ec7", "#ffe14d", "#4de1ff", "#c59bff", "#ff7a59")


class _PredictionOverlay:
    """The captions, active objects and timeline rows of `prediction`: a clip's JSON entry, or one of its `people`."""

    def __init__(self, clip: CachedClip, prediction: Mapping[str, Any]) -> None:
        self.person_index: int | None = prediction.get("person")
        self.color = _HIGHLIGHT_COLORS[(self.person_index or 0) % len(_HIGHLIGHT_COLORS)]
        self.timeline_rows: dict[str, list[TimelineSegment]] = defaultdict(list)
        self.caption_lines: list[list[str]] = [[] for _ in clip.times]
        self._clip = clip
        self._name = "" if self.person_index is None else f"person {self.person_index}"
        self._active_objects = prediction.get("objects")
        if "segments" in prediction:
            self._add_segments(prediction["segments"])
        else:
            self._add_clip_label(prediction["label"], prediction["top"][0]["probability"])

    def _add_segment(self, title: str, segment: TimelineSegment, caption: str) -> None:
        self.timeline_rows[title].append(segment)
        for lines in self.caption_lines[segment.start : segment.end]:
            lines.append(f"{title}: {caption}" if title else caption)

    def _add_segments(self, segments: Sequence[Mapping[str, Any]]) -> None:
        if not segments:
            self.timeline_rows[self._name] = []
        has_multiple_tracks = len({segment["track"] for segment in segments}) > 1
        for segment in sorted(segments, key=lambda segment: segment["track"]):
            time_range = [segment["start_time"] - _TIME_TOLERANCE, segment["end_time"] - _TIME_TOLERANCE]
            start, end = np.searchsorted(self._clip.times, time_range).tolist()
            title = f"{self._name} {segment['track']}".strip() if has_multiple_tracks else self._name
            self._add_segment(title, TimelineSegment(start, max(end, start + 1), segment["label"]), segment["label"])

    def _add_clip_label(self, label: str, probability: float) -> None:
        """Label the whole clip, or the samples in which the person is visible."""
        is_labelled = np.ones(len(self._clip.times), bool)
        if self.person_index is not None:
            is_labelled = self._clip.skeleton.valid[:, self.person_index].any(1)
        starts, ends, _ = find_label_runs(np.where(is_labelled, 0, -1))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            self._add_segment(self._name, TimelineSegment(start, end, label), f"{label} {probability:.0%}")

    def build_person_caption(self, frame_index: int) -> PersonCaption | None:
        if self.person_index is None:
            return None
        return PersonCaption(self.person_index, self.caption_lines[frame_index] or [self._name], self.color)

    def build_active_box(self, frame_index: int) -> HighlightedBox | None:
        active_object = self._active_objects[frame_index] if self._active_objects else None
        if not active_object:
            return None
        corners = np.array(active_object["box"]) / np.tile(self._clip.size or (1, 1), 2)
        return HighlightedBox(corners, f"{active_object['category']} {active_object['confidence']:.0%}", self.color)


def render_clip(path: Path, clip: CachedClip, video_path: Path | None, prediction: Mapping[str, Any]) -> None:
    """Write a video with skeletons, boxes, active objects, labels and a timeline.

    `prediction` is the clip's JSON entry. If it has `people`, each is captioned and has their own active object.
    """
    renderer = FrameRenderer(clip, video_path)
    overlays = [_PredictionOverlay(clip, entry) for entry in prediction.get("people", [prediction])]
    timeline_rows = {title: segments for overlay in overlays for title, segments in overlay.timeline_rows.items()}
    panel = TimelinePanel(timeline_rows, len(clip.times), renderer.image_size)

    def render_frames() -> Iterator[tuple[float, Image]]:
        for frame_index, image in enumerate(renderer.read_backgrounds(range(len(clip.times)))):
            caption_lines = [] if "people" in prediction else overlays[0].caption_lines[frame_index]
            active_boxes = [box for overlay in overlays if (box := overlay.build_active_box(frame_index))]
            captions = [caption for overlay in overlays if (caption := overlay.build_person_caption(frame_index))]
            renderer.render_frame(image, frame_index, caption_lines, active_boxes, captions)
            yield clip.times[frame_index] - clip.times[0], np.asarray(panel.attach_to_frame(image, frame_index))

    write_video(path, render_frames())
