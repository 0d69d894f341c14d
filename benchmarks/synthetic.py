"""Generated inputs for the speed benchmarks."""

import json
import re
import zlib
from pathlib import Path

import numpy as np

from benchmarks.common import BENCHMARK_DIRECTORY, SHARED_DATA


def write_ntu_skeleton(path: Path, frame_count: int, person_count: int = 1) -> Path:
    """Write upright, swaying bodies in NTU's text format."""
    random = np.random.default_rng(0)
    rest_pose = random.uniform(-1, 1, (25, 2)) * (0.3, 0.8)
    lines = [str(frame_count)]
    for frame in range(frame_count):
        lines.append(str(person_count))
        for person in range(person_count):
            position = rest_pose + np.array([person + 0.1 * np.sin(frame / 9), 0])
            values = random.normal(0, 0.01, (25, 12))
            values[:, :3] += np.column_stack([position, np.full(25, 3)])
            values[:, 5:7] += position * (300, -300) + (800, 540)
            lines += [f"{72057594037931101 + person} 0 1 1 1 1 0 0.03 -0.1 2", "25"]
            lines += [" ".join(f"{value:.7g}" for value in joint) for joint in values]
    path.write_text("\r\n".join([*lines, ""]), newline="")
    return path


def write_cascade_weights() -> str:
    """Write pseudo-random weights for the Cascade R-CNN, which measure speed only, and return their path."""
    import torch

    path = BENCHMARK_DIRECTORY / "cascade-random.pth"
    if not path.exists():
        rules = json.loads((SHARED_DATA / "unidet" / "weight-recipe.json").read_text())["rules"]
        shapes = json.loads((SHARED_DATA / "unidet" / "state-dict-shapes.json").read_text())["keys"]
        weights = {}
        for key, shape in shapes.items():
            rule = next(rule for rule in rules if re.search(rule["pattern"], key))
            limit = rule["spread"] if "spread" in rule else rule["gain"] * np.sqrt(3 / np.prod(shape[1:]))
            offsets = np.random.RandomState(zlib.crc32(key.encode())).uniform(-limit, limit, shape)
            weights[key] = torch.from_numpy(rule["centre"] + offsets).float()
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({"model": weights}, path)
    return str(path)
