"""The download cache, and model files that are downloaded into it and verified by SHA-256."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from hoi_pipeline.data.io.files import WriteError, write_atomically
from hoi_pipeline.detection.detector import DetectorError

TIMEOUT_SECONDS = 30.0
"""Applies to connecting and to each read."""
MAX_BYTE_COUNT = 64 << 20
"""A longer response is truncated, and so fails verification."""


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """`remedy` ends every error message: where else to get the file, and how to pass it."""

    name: str
    url: str
    sha256: str
    remedy: str


def get_cache_directory() -> Path:
    return Path(os.environ.get("HOI_CACHE") or platformdirs.user_cache_dir("hoi-pipeline"))


def fetch_file(remote: RemoteFile) -> Path:
    """Return the path of the verified file in the download cache, downloading it if it is absent."""
    path = get_cache_directory() / remote.name
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        _download_file(remote, path)
        return path
    except OSError as error:
        raise DetectorError(
            f"{path} cannot be read ({error.strerror}). Set HOI_CACHE to a readable directory. {remote.remedy}"
        ) from error
    _verify_content(content, remote, source=str(path), advice="Delete it to download it again.")
    return path


def _download_file(remote: RemoteFile, path: Path) -> None:
    try:
        with urllib.request.urlopen(remote.url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_BYTE_COUNT)
    except (OSError, http.client.HTTPException) as error:
        raise DetectorError(f"{path} could not be downloaded ({error}). {remote.remedy}") from error
    _verify_content(content, remote, source=f"The download of {path}", advice="It was not stored.")
    try:
        write_atomically(path, content, durable=True)
    except WriteError as error:
        raise DetectorError(
            f"{path} cannot be written ({error.__cause__}). Set HOI_CACHE to a writable directory. {remote.remedy}"
        ) from error


def _verify_content(content: bytes, remote: RemoteFile, *, source: str, advice: str) -> None:
    actual_sha256 = hashlib.sha256(content).hexdigest()
    if actual_sha256 != remote.sha256:
        raise DetectorError(f"{source} has SHA-256 {actual_sha256}, expected {remote.sha256}. {advice} {remote.remedy}")
