"""Label formats that are recognized, but have no reader."""

import re
from typing import NoReturn

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.errors import InputError

_VIA_MARKER = re.compile(r'VGG Image Annotator|"_via_(settings|img_metadata)"|"vid_list"|\btemporal_segment_start\b')


class UnknownFormatError(InputError):
    """A JSON file that no label format recognizes. In a dataset it may hold other data, so it is only a note."""


def is_via_file(source: FileSource) -> bool:
    return _VIA_MARKER.search(source.text) is not None


def reject_via_file(source: FileSource) -> NoReturn:
    raise InputError(
        f"{source.path} is from the VGG Image Annotator (VIA), whose formats are not supported. Export the temporal "
        "segments as CSV, and rewrite them as a table with the columns clip,start_time,end_time,label."
    )


def reject_unknown_json(source: FileSource) -> NoReturn:
    raise UnknownFormatError(
        f"{source.path} is neither ActivityNet JSON nor a Label Studio export. Use one of those, or a table with the "
        "columns clip,start_time,end_time,label, which `predict` writes as .csv."
    )
