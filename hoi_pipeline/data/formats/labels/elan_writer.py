"""Writes predicted segments as an ELAN file."""

import datetime
import mimetypes
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import tostring

from pympi.Elan import Eaf, to_adocument

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.elan import DIGEST_PROPERTY, PREDICTION_AUTHOR, compute_digest, parse_segments

_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def format_elan(segments: Sequence[Segment], video_path: Path | None) -> bytes:
    """Serialize `segments`, in seconds, with the author and digest that identify an unedited prediction."""
    document = Eaf(author=PREDICTION_AUTHOR)
    document.remove_tier("default")
    document.remove_property()
    document.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    # pympi writes an invalid UTC offset, such as +05:1800, in time zones with fractional hours.
    document.adocument["DATE"] = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    if video_path:
        mime_type = mimetypes.guess_type(video_path)[0] or "video/*"
        document.add_linked_file(video_path.absolute().as_uri(), mimetype=mime_type)
    for segment in segments:
        tier_id = _INVALID_XML_CHARACTER.sub(" ", segment.track)
        if tier_id not in document.tiers:
            document.add_tier(tier_id)
        # EAF times are unsigned, and an annotation lasts at least 1 ms, even for a clip of one frame.
        start_ms = max(round(1000 * segment.start), 0)
        end_ms = max(round(1000 * segment.end), start_ms + 1)
        document.add_annotation(tier_id, start_ms, end_ms, _INVALID_XML_CHARACTER.sub(" ", segment.label))
    document.add_property(DIGEST_PROPERTY, compute_digest(parse_segments(to_adocument(document))))
    return tostring(to_adocument(document), "UTF-8", xml_declaration=True)
