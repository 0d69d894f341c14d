"""Reads detector checkpoints without running code from them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors.legacy_checkpoint import read_legacy_checkpoint
from hoi_pipeline.errors import format_truncated_list

_TRAINING_ONLY_KEY = re.compile(
    r"""
    ^data_preprocessor\.              # normalization constants, which the config defines
    | ^ema_                           # mmdet 2's moving averages
    | (^|\.)loss_\w+\.                # statistics of a loss
    | (^|\.)total_(ops|params)$       # counters of the thop profiler
    | ^backbone\.fc\.                 # the ImageNet classifier
    """,
    re.VERBOSE,
)


class _Placeholder:
    """Replaces any other global that a checkpoint references, such as mmengine's log buffers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _read_torch_file(path: Path) -> Any:
    with path.open("rb") as file:
        prefix = file.read(64)
        if prefix.lstrip().startswith(b"<"):
            raise ValueError("it is an HTML page")
        if not prefix.startswith(b"PK"):
            file.seek(0)
            return read_legacy_checkpoint(file)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read the tensors and plain values of a safetensors file, or a torch file in the zip or pre-zip format."""
    if not path.is_file():
        raise DetectorError(f"{path} does not exist. Pass the checkpoint file with --weights.")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return dict(_read_torch_file(path))
    except Exception as error:  # torch raises many exception types on damaged files
        # Only the first sentence: torch's messages go on to recommend `weights_only=False`.
        cause = str(error).partition(". ")[0][:100] or type(error).__name__
        raise DetectorError(
            f"{path} is not a checkpoint that loads safely ({cause}): it is damaged, an unfinished download, "
            "or needs code to run. Delete it and download it again, or save its state_dict alone."
        ) from error


def get_state_dict(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the weights that mmdet or detectron2 saved in `checkpoint`, without DataParallel's key prefix."""
    candidates = (checkpoint.get("state_dict"), checkpoint.get("model"))
    weights = next((candidate for candidate in candidates if isinstance(candidate, Mapping)), checkpoint)
    return {str(key).removeprefix("module."): value for key, value in weights.items()}


def load_weights(model: nn.Module, weights: Mapping[str, Any], path: Path, remedy: str) -> None:
    """Load every tensor of `model`, since a randomly initialized layer would still produce boxes.

    An extra tensor is an error unless it cannot affect inference: a ResNet-101 has every key of a ResNet-50.
    """

    def get_shapes(state: Mapping[str, Any]) -> dict[str, torch.Size]:
        return {
            key: value.shape
            for key, value in state.items()
            if isinstance(value, Tensor) and not key.endswith("num_batches_tracked")
        }

    expected = get_shapes(model.state_dict())
    actual = get_shapes(weights)
    # Includes non-persistent buffers, which the model computes and older library versions saved.
    buffer_names = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    extra_keys = [key for key in actual if key not in expected and key not in buffer_names]
    mismatches = {
        "missing": [key for key in expected if key not in actual],
        "unexpected": [key for key in extra_keys if not _TRAINING_ONLY_KEY.search(key)],
        "of the wrong shape": [key for key in actual if expected.get(key, actual[key]) != actual[key]],
    }
    if summaries := [
        f"{len(keys)} {description} ({format_truncated_list(keys, 3)})"
        for description, keys in mismatches.items()
        if keys
    ]:
        raise DetectorError(f"{path} does not fit the detector. Tensors: {'; '.join(summaries)}. {remedy}")
    model.load_state_dict({key: weights[key] for key in expected}, strict=False)
