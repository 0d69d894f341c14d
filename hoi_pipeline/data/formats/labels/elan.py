"""ELAN's .eaf files. A tier is a label track or, if its annotations have no values, a label."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.free_text import has_free_text_name
from hoi_pipeline.data.io.files import read_xml
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError

SUFFIX = ".eaf"
PREDICTION_AUTHOR = "hoi-pipeline"
DIGEST_PROPERTY = "hoi-pipeline.prediction-digest"
type Span = tuple[float, float]


class LinkedVideo(NamedTuple):
    url: str
    origin: float
    """The video's time, in seconds, at time 0 of the annotations."""


class ElanDocument(NamedTuple):
    """`segments` are in seconds of the annotations' timeline. Those without a value have an empty label."""

    videos: list[LinkedVideo]
    segments: list[Segment]
    is_unedited_prediction: bool

    def shift_segments(self, origin: float) -> list[Segment]:
        """Return the segments in seconds of a video with that `origin`."""
        if not origin:
            return self.segments
        return [
            segment._replace(start=round(segment.start + origin, 6), end=round(segment.end + origin, 6))
            for segment in self.segments
        ]


def read_elan(path: Path) -> ElanDocument:
    root = read_xml(path, "ANNOTATION_DOCUMENT")
    with translate_parse_errors(path, "an ELAN file"):
        videos = [
            LinkedVideo(media.get("MEDIA_URL", ""), float(media.get("TIME_ORIGIN", 0)) / 1000)
            for media in root.iterfind("HEADER/MEDIA_DESCRIPTOR")
            if not media.get("MIME_TYPE", "").startswith("audio")
        ]
        segments = parse_segments(root)
        non_label_tiers = _list_non_label_tiers(root)
        label_segments = [segment for segment in segments if segment.label or segment.track not in non_label_tiers]
        for tier_name in sorted({segment.track for segment in segments if not segment.label} & non_label_tiers):
            report_empty_annotations(path, tier_name)
        return ElanDocument(videos, label_segments, _is_unedited_prediction(root, segments))


def is_unedited_prediction_file(path: Path) -> bool:
    """Return whether `path` is an ELAN file that `predict` wrote and nobody edited. False if it is unreadable."""
    try:
        return path.suffix.lower() == SUFFIX and read_elan(path).is_unedited_prediction
    except InputError:
        return False


def report_empty_annotations(path: Path, tier_name: str) -> None:
    report_unused(path, f"Some annotations on the tier {tier_name!r} are not used, because they have no value.")


def _list_non_label_tiers(root: Element) -> set[str]:
    """Return the tiers whose name is no label: ELAN's default, free text, and both sides of a symbolic dependency."""
    names = {"default"}
    for tier in root.iterfind("TIER"):
        name = tier.attrib["TIER_ID"]
        if has_free_text_name(name):
            names.add(name)
        elif tier.find("ANNOTATION/REF_ANNOTATION") is not None:
            names |= {name, tier.get("PARENT_REF", name)}
    return {normalize_name(name) for name in names}


def parse_segments(root: Element) -> list[Segment]:
    """Return the annotations of an `ANNOTATION_DOCUMENT` that have a duration."""
    slot_times = {
        slot.attrib["TIME_SLOT_ID"]: float(slot.attrib["TIME_VALUE"])
        for slot in root.iterfind("*/TIME_SLOT[@TIME_VALUE]")
    }
    spans: dict[str, Span] = {}
    segments = []
    tiers = {tier.attrib["TIER_ID"]: tier for tier in root.findall("TIER")}

    def get_depth(tier: Element) -> int:
        return 1 + get_depth(tiers[parent]) if (parent := tier.get("PARENT_REF")) else 0

    for tier in sorted(tiers.values(), key=get_depth):
        spans |= _resolve_aligned_spans(tier, slot_times) | _resolve_reference_spans(tier, spans)
        for annotation in tier.iterfind("ANNOTATION/*"):
            start, end = (time / 1000 for time in spans[annotation.attrib["ANNOTATION_ID"]])
            label = normalize_name(annotation.findtext("ANNOTATION_VALUE") or "")
            if end > start:
                segments.append(Segment(start, end, label, normalize_name(tier.attrib["TIER_ID"]), timed=True))
    return segments


def compute_digest(segments: Iterable[Segment]) -> str:
    """Hash the annotations' content, independently of ids and order, which ELAN rewrites on saving."""
    rows = sorted(
        (segment.track, round(1000 * segment.start), round(1000 * segment.end), segment.label.split())
        for segment in segments
    )
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _is_unedited_prediction(root: Element, segments: list[Segment]) -> bool:
    if root.get("AUTHOR") != PREDICTION_AUTHOR:
        return False
    properties = {item.get("NAME"): (item.text or "").strip() for item in root.iterfind("HEADER/PROPERTY")}
    if DIGEST_PROPERTY in properties:
        return properties[DIGEST_PROPERTY] == compute_digest(segments)
    # Version 0.2.0 wrote no properties, and ELAN adds `lastUsedAnnotationId` on saving.
    return not properties


def _divide_span(span: Span, part_count: int) -> list[float]:
    return [span[0] + (span[1] - span[0]) * index / part_count for index in range(part_count)] + [span[1]]


def _resolve_aligned_spans(tier: Element, slot_times: dict[str, float]) -> dict[str, Span]:
    """Return each annotation's span. Unaligned slots divide their parent evenly, and are added to `slot_times`."""
    annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
    slot_ids = {
        annotation.attrib["ANNOTATION_ID"]: (annotation.attrib["TIME_SLOT_REF1"], annotation.attrib["TIME_SLOT_REF2"])
        for annotation in annotations
    }
    next_slot = dict(slot_ids.values())
    for first_slot in [slot for slot in next_slot if slot in slot_times]:
        chain = [first_slot, next_slot[first_slot]]
        while chain[-1] not in slot_times and len(chain) <= len(next_slot):
            chain.append(next_slot[chain[-1]])
        slot_times.update(
            zip(chain, _divide_span((slot_times[first_slot], slot_times[chain[-1]]), len(chain) - 1), strict=True)
        )
    return {annotation_id: (slot_times[start], slot_times[end]) for annotation_id, (start, end) in slot_ids.items()}


def _resolve_reference_spans(tier: Element, spans: dict[str, Span]) -> dict[str, Span]:
    """Return the span of each reference annotation. Siblings divide their parent's span evenly, in order."""
    children: dict[str, dict[str | None, str]] = defaultdict(dict)
    for annotation in tier.iterfind("ANNOTATION/REF_ANNOTATION"):
        siblings = children[annotation.attrib["ANNOTATION_REF"]]
        siblings[annotation.get("PREVIOUS_ANNOTATION")] = annotation.attrib["ANNOTATION_ID"]
    child_spans = {}
    for parent, next_sibling in children.items():
        annotation_id = None
        times = _divide_span(spans[parent], len(next_sibling))
        for index in range(len(next_sibling)):
            annotation_id = next_sibling[annotation_id]
            child_spans[annotation_id] = times[index], times[index + 1]
    return child_spans
