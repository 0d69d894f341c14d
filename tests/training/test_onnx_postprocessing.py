"""The exported segmenter's windowing and decoding."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.onnx_postprocessing import build_segmenter_graph
from hoi_pipeline.training.tasks.decoding import decode_viterbi


@pytest.mark.parametrize("frame_count", [1, 2, 8, 9, 14, 15, 101])
def test_graph_decodes_each_clip_and_track_with_viterbi(frame_count):
    generator = np.random.default_rng(frame_count)
    probabilities = generator.dirichlet(np.ones(4), (3, frame_count, 2)).round(1).astype(np.float32)
    probabilities[2] = 0  # The input doubles as `valid`, so this clip has no person.
    transitions = (-2 * generator.random((2, 4, 4)) * (1 - np.eye(4))).astype(np.float32)
    network = onnx.parser.parse_graph(
        "identity (float[batch, time, 2, 4] valid) => (float[batch, time, 2, 4] probabilities)"
        "{ probabilities = Identity (valid) }"
    )
    graph = build_segmenter_graph(network, test_window=8, track_count=2, class_count=4, transitions=transitions)
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)])
    onnx.checker.check_model(model, full_check=True)

    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"valid": probabilities})

    expected = [
        np.stack([decode_viterbi(clip[:, track_index], transitions[track_index]) for track_index in range(2)], 1)
        for clip in probabilities
    ]
    expected[2][:] = -1
    np.testing.assert_array_equal(outputs[0], probabilities)
    np.testing.assert_array_equal(outputs[1], np.array(expected, np.int64), strict=True)


@pytest.mark.parametrize(
    ("recipe", "settings", "background"),
    [("default", {"members": 2, "stride": 2}, "background"), ("paper", {"window": 32, "gaps": "ignore"}, None)],
)
def test_exported_labels_equal_predictions_beyond_test_window(table_dataset, recipe, settings, background):
    segments = table_dataset / "segments.csv"
    segments.write_text("".join(line for line in segments.read_text().splitlines(True) if "null" not in line))
    hoi.build_cache(table_dataset)
    settings = settings | {"epochs": 1, "width": 8, "test_window": 40}
    run = hoi.train(task="segmentation", recipe=recipe, settings=settings).run
    exported = hoi.export(run)
    session = onnxruntime.InferenceSession(exported["path"])
    task = hoi.load(run).task
    pack = Pack.from_clips([read_clip(run.parents[1] / "cache/000.h5")], task.shape.columns)
    sample = hoi.CacheDataset()[0] | {"size": np.float32([640, 480]), "nodes": pack.arrays.get("nodes")}
    sample["tracks"] = sample["tracks"].long()

    probabilities, labels = session.run(None, {name: np.asarray(sample[name])[None] for name in exported["inputs"]})

    assert exported["inputs"]["joints"][:2] == ["batch", "time"]
    assert b"/hoi_pipeline/" not in Path(exported["path"]).read_bytes()
    assert json.loads(session.get_modelmeta().custom_metadata_map["background"]) == background
    assert [output.name for output in session.get_outputs()] == ["probabilities", "labels"]
    np.testing.assert_allclose(probabilities[0], task.predict_probabilities(pack, 0), atol=1e-4)
    np.testing.assert_array_equal(labels, np.array(task.predict(pack, np.array([0])), np.int64), strict=True)
