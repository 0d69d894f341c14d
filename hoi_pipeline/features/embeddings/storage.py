"""The embeddings file: the backbone's output for the sampled frames of one clip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io import hdf5

REGION_NAMES = ("frame", "person", "left_hand", "right_hand")
_FIELDS = ("frames", "times", "embeddings", "valid")


@dataclass(frozen=True, slots=True)
class ClipEmbeddings:
    """S sampled frames, with an embedding of size D for each of the R `REGION_NAMES`.

    Attributes:
        frames: (S,) ascending video frame indices.
        times: (S,) seconds from the first frame.
        embeddings: (S, R, D). Zero where not valid.
        valid: (S, R); False for a region that is not in view.
    """

    frames: NDArray[np.int32]
    times: NDArray[np.float64]
    embeddings: NDArray[np.float16]
    valid: NDArray[np.bool_]

    @classmethod
    def create_masked(cls, frames: NDArray[np.integer], times: NDArray[np.float64], embedding_size: int) -> Self:
        """Create samples in which no region is valid."""
        shape = (len(frames), len(REGION_NAMES))
        embeddings = np.zeros((*shape, embedding_size), np.float16)
        return cls(frames.astype(np.int32), times, embeddings, np.zeros(shape, bool))


def write_embeddings(path: Path, embeddings: ClipEmbeddings, **attributes: str | None) -> None:
    hdf5.write_file(path, {name: getattr(embeddings, name) for name in _FIELDS}, attributes, durable=True)


def read_embeddings(path: Path) -> ClipEmbeddings:
    return ClipEmbeddings(**hdf5.read_file(path, _FIELDS, ()))
