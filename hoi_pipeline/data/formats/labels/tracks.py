"""Derives label tracks from BORIS's subjects and categories and from ELAN's tiers, once for all clips."""

from collections.abc import Callable, Mapping, Sequence

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.labels.overlaps import find_overlaps, trim_subframe_overlaps
from hoi_pipeline.errors import InputError, format_truncated_list

_SUBJECT_TRACK = "subject"
type SegmentsByClip = Mapping[str, Sequence[Segment]]
type FpsReader = Callable[[str], float]


def _find_concurrent_labels(segments: SegmentsByClip, read_fps: FpsReader) -> set[tuple[str, str]]:
    """Return the pairs of labels that overlap by a frame or more on one label track."""
    return {
        (earlier.label, later.label)
        for clip_id, rows in segments.items()
        if any(find_overlaps(rows))
        for earlier, later in find_overlaps(trim_subframe_overlaps(rows, read_fps(clip_id)))
    }


def assign_boris_tracks(segments: SegmentsByClip, categories: Mapping[str, str], read_fps: FpsReader) -> SegmentsByClip:
    """Split each subject's track by the `categories` of its labels, if two categories are ever concurrent."""
    segments = _assign_subject_tracks(segments)
    concurrent_labels = _find_concurrent_labels(segments, read_fps)
    if all(categories.get(first) == categories.get(second) for first, second in concurrent_labels):
        return segments
    has_one_subject = len({segment.track for rows in segments.values() for segment in rows}) == 1

    def assign_track(segment: Segment) -> Segment:
        category = categories.get(segment.label)
        if category is None:
            return segment
        needs_subject = not has_one_subject and segment.track != DEFAULT_LABEL_TRACK
        return segment._replace(track=f"{segment.track} {category}" if needs_subject else category)

    return {clip_id: [assign_track(segment) for segment in rows] for clip_id, rows in segments.items()}


def assign_elan_tracks(segments: SegmentsByClip, read_fps: FpsReader) -> SegmentsByClip:
    """Label the annotations of each tier that has no value in any clip with its name, and drop other empty ones.

    Such tiers share one label track, unless two are ever concurrent.
    """
    valued_tiers = {segment.track for rows in segments.values() for segment in rows if segment.label}
    tier_segments = {
        clip_id: [segment._replace(label=segment.track) for segment in rows if segment.track not in valued_tiers]
        for clip_id, rows in segments.items()
    }
    single_track = {
        clip_id: [segment._replace(track=DEFAULT_LABEL_TRACK) for segment in rows]
        for clip_id, rows in tier_segments.items()
    }
    if DEFAULT_LABEL_TRACK not in valued_tiers and not _find_concurrent_labels(single_track, read_fps):
        tier_segments = single_track
    return {
        clip_id: [*(segment for segment in rows if segment.label), *tier_segments[clip_id]]
        for clip_id, rows in segments.items()
    }


def _assign_subject_tracks(segments: SegmentsByClip) -> SegmentsByClip:
    """Given each clip's BORIS segments, put subjects that never share a clip on one label track.

    Such subjects are participants, not roles: as separate tracks, a held-out subject would have no training labels.
    """
    subjects_by_clip = [{segment.track for segment in rows} - {DEFAULT_LABEL_TRACK} for rows in segments.values()]
    subjects: set[str] = set().union(*subjects_by_clip)
    max_subject_count = max(map(len, subjects_by_clip), default=0)
    if len(subjects) < max(2 * max_subject_count, 2):
        return segments
    if max_subject_count > 1:
        subject_names = format_truncated_list(sorted(subjects))
        raise InputError(
            f"The BORIS exports have {len(subjects)} subjects ({subject_names}), but at most "
            f"{max_subject_count} in a video. Each is a label track, so a held-out subject's track would have no "
            "training labels. Name the subjects by role, such as `parent` and `child`, identically in every video."
        )
    # Events with no focal subject may overlap those of the clip's subject.
    has_multiple_tracks = any(len({segment.track for segment in rows}) > 1 for rows in segments.values())
    label_track = _SUBJECT_TRACK if has_multiple_tracks else DEFAULT_LABEL_TRACK
    return {
        clip_id: [segment._replace(track=label_track) if segment.track in subjects else segment for segment in rows]
        for clip_id, rows in segments.items()
    }
