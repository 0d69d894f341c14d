"""Generates the synthetic UniDet weights from which the reference detections were computed."""

import json
import re
import zlib

import numpy as np
import torch

from hoi_pipeline.detection.detectors.unidet import FILE_NAME


def write_weights(oracle_directory, directory):
    rules = json.loads((oracle_directory / "weight-recipe.json").read_text())["rules"]
    weights = {}
    for key, shape in json.loads((oracle_directory / "state-dict-shapes.json").read_text())["keys"].items():
        rule = next(rule for rule in rules if re.search(rule["pattern"], key))
        half_range = rule["spread"] if "spread" in rule else rule["gain"] * np.sqrt(3 / np.prod(shape[1:]))
        samples = np.random.RandomState(zlib.crc32(key.encode())).random_sample(shape)
        weights[key] = torch.from_numpy((rule["centre"] + half_range * (2 * samples - 1)).astype(np.float32))
    torch.save({"model": weights, "iteration": 1}, directory / FILE_NAME)
    return directory / FILE_NAME
