from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.data.pack import Pack
from tests.factories import QUICK_SETTINGS


@pytest.mark.parametrize("options", [QUICK_SETTINGS, ("--recipe", "paper", "epochs=1", "width=8")])
def test_recognizer_output_equals_torch_output_on_cached_clip(table_dataset, cli, options):
    run = cli("run", "--dataset", table_dataset, *options, "--json")["run"]
    exported = cli("export", run, "--json")
    assert (exported["inputs"]["joints"][:2], exported["difference"] < 1e-4) == (["batch", "time"], True)
    task = hoi.load(run).task
    pack = Pack.from_clips([read_clip(Path("hoi-work/tabled/cache/000.h5"))], task.shape.columns)
    inputs = hoi.CacheDataset()[0] | {"size": np.float32([640, 480]), "nodes": pack.arrays.get("nodes")}
    inputs["tracks"] = inputs["tracks"].long()
    (probabilities,) = onnxruntime.InferenceSession(exported["path"]).run(
        ["probabilities"], {name: np.asarray(inputs[name])[None] for name in exported["inputs"]}
    )
    (expected,) = task.predict(pack, np.array([0]))
    assert np.abs(probabilities[0] - expected).max() < 1e-4
    assert b"/hoi_pipeline/" not in Path(exported["path"]).read_bytes()
