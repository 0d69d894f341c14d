"""Maps the images of an annotation file to frame indices."""

from collections.abc import Mapping
from typing import Any


def assign_frame_indices(
    numbers: Mapping[Any, int], frame_count: int | None, first_number: int | None = None
) -> dict[Any, int]:
    """Convert the `numbers` in the image names to frame indices.

    `frame_count` is the clip's length, and `first_number` the number of frame 0, if known.
    """
    sorted_numbers = sorted(set(numbers.values()))
    if len(sorted_numbers) < len(numbers):
        raise ValueError("two images have the same frame number, so it may contain several videos or augmented copies")
    if len(sorted_numbers) == frame_count:
        # There is an image for every frame, whatever number the first has.
        indices = {number: index for index, number in enumerate(sorted_numbers)}
        return {key: indices[number] for key, number in numbers.items()}
    # FFmpeg numbers the images that it extracts from 1.
    is_one_based = (
        bool(sorted_numbers) and sorted_numbers[0] > 0 and sorted_numbers[-1] == (frame_count or len(sorted_numbers))
    )
    if first_number is None:
        first_number = 1 if is_one_based else 0
    return {key: number - first_number for key, number in numbers.items()}
