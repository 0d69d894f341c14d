"""Invalidates only those detections whose coordinates release 0.2.0 computed differently.

A tag is appended to the video hash of an affected clip, so the fingerprints of all other clips are unchanged.
"""

import contextlib
from pathlib import Path

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.video import read_geometry
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import is_hub_detector
from hoi_pipeline.detection.storage import ANAMORPHIC_TAG
from hoi_pipeline.pipeline.stages import detect_worker
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.workspace import Workspace

_MIRRORED_TAG = "+mirrored"
_CACHE_VERSION = "1"
_PADDING_TAG = "+padding"
_PADDING_STATE_NAME = "detections.padding"


def _append_tag(video_hash: str, tag: str) -> str:
    return video_hash if tag in video_hash else video_hash + tag


class Corrections:
    """Appends the tags of the corrections that apply to a video hash."""

    def __init__(self, workspace: Workspace, metadata_cache: FileMetadataCache) -> None:
        self._workspace = workspace
        self._metadata_cache = metadata_cache
        self._corrects_padding: dict[str, bool] = workspace.load_state(_PADDING_STATE_NAME)

    def record_detector(self, settings: DetectorSettings, weights_hash: str | None, device: str) -> None:
        """Store whether a hub detector's boxes are corrected for padding. Loads the model once per workspace."""
        key = f"{weights_hash}:{settings.size}"
        if key in self._corrects_padding or not is_hub_detector(settings.detector):
            return
        # Finished detections stay usable after their model was deleted.
        with contextlib.suppress(DetectorError):
            detector = detect_worker.get_detector(settings, device)
            self._corrects_padding[key] = getattr(detector, "corrects_padding", False)
            self._workspace.save_state(_PADDING_STATE_NAME, self._corrects_padding)

    def tag_padding(self, video_hash: str | None, settings: DetectorSettings, weights_hash: str | None) -> str | None:
        is_affected = self._corrects_padding.get(f"{weights_hash}:{settings.size}")
        return _append_tag(video_hash, _PADDING_TAG) if video_hash and is_affected else video_hash

    def tag_geometry(self, video_hash: str | None, video: Path | None) -> str | None:
        """Tag `video_hash` if `video` is mirrored or anamorphic."""
        if video_hash is None:
            return None
        key = f"geometry:{video_hash}"
        tag = self._metadata_cache.look_up(key, _CACHE_VERSION)
        if tag is None and video and (geometry := read_geometry(video)):
            tag = _MIRRORED_TAG if geometry.is_mirrored else ""
            if geometry.stored_size != geometry.display_size:
                tag += ANAMORPHIC_TAG
            self._metadata_cache.store(key, _CACHE_VERSION, tag)
        return _append_tag(video_hash, tag or "")
