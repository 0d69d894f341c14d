import io
import pickle
import struct
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hoi_pipeline.data.io.files import hash_content
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import unidet
from hoi_pipeline.detection.detectors.checkpoints import get_state_dict, load_weights, read_checkpoint
from tests import factories
from tests.support.detectors import load_detector, write_retinanet_config


def save_legacy_checkpoint(content, path="legacy.pth", **options):
    torch.save(content, path, _use_new_zipfile_serialization=False, **options)
    return Path(path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_legacy_tensors_and_views_round_trip(protocol):
    base = torch.arange(24.0).reshape(4, 6)
    expected = OrderedDict(base=base, transposed=base.T, sliced=base[1:, ::2], scalar=base[2, 3], empty=torch.empty(0))
    expected["parameter"] = nn.Parameter(base + 1)
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool):
        expected[str(dtype)] = base.to(dtype)
    actual = read_checkpoint(save_legacy_checkpoint(expected, pickle_protocol=protocol))
    torch.testing.assert_close(actual, dict(expected), rtol=0, atol=0)


def test_cuda_storages_load_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = save_legacy_checkpoint({"weight": torch.ones(2)})
    assert b"cuda:3" in path.read_bytes()
    assert read_checkpoint(path)["weight"].tolist() == [1, 1]


def test_a_python_2_checkpoint_with_a_storage_view_loads():
    def encode_str(value):
        return pickle.SHORT_BINSTRING + bytes([len(value)]) + value

    storage = b"(%bctorch.cuda\nFloatStorage\n%b%bK\x04(%bK\x01K\x03ttQ" % tuple(
        map(encode_str, (b"storage", b"7", b"cuda:0", b"8"))
    )
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01(K\x02t(K\x01ttR"
    items = [(b"weight", tensor), (b"name", encode_str("café".encode())), (b"array_bytes", encode_str(b"\xff\x80"))]
    pairs = b"".join(b"(" + encode_str(key) + value + b"l" for key, value in items)
    header = [torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True}]
    data = b"".join(pickle.dumps(value, 2) for value in header)
    data += b"\x80\x02ccollections\nOrderedDict\n((" + pairs + b"ltR."
    data += b"\x80\x02(" + encode_str(b"7") + b"l." + struct.pack("<q4f", 4, 10, 11, 12, 13)
    actual = read_checkpoint(factories.write_file(Path("python2.pth"), data))
    assert (actual["weight"].tolist(), actual["name"]) == ([12, 13], "café")


def test_a_legacy_checkpoint_runs_no_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    content = {"weight": torch.ones(1), "meta": [FileCreator(), nn.Linear(1, 1), {1, 2}, np.eye(2), torch.float32]}
    assert read_checkpoint(save_legacy_checkpoint(content))["weight"].item() == 1
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("is_zip", [False, True])
@given(fraction=st.floats(0, 1, exclude_max=True))
def test_read_checkpoint_rejects_truncated_file(tmp_path_factory, is_zip, fraction):
    buffer = io.BytesIO()
    torch.save({"a": torch.ones(50), "b": torch.ones(50)}, buffer, _use_new_zipfile_serialization=is_zip)
    data = buffer.getvalue()
    path = factories.write_file(tmp_path_factory.getbasetemp() / "truncated.pth", data[: int(fraction * len(data))])
    with pytest.raises(DetectorError, match=r"truncated\.pth.*download it again"):
        read_checkpoint(path)


def test_read_checkpoint_reports_html_page():
    with pytest.raises(DetectorError, match="HTML page"):
        read_checkpoint(factories.write_file(Path("page.pth"), "<!DOCTYPE html><title>Quota exceeded</title>"))


def test_a_published_mmdet_checkpoint_loads():
    from hoi_pipeline.detection.detectors.mmdet_base import build_model
    from hoi_pipeline.detection.detectors.mmdet_config import _read_config

    weights = build_model(_read_config(Path(write_retinanet_config())).model).state_dict()
    from mmengine import ConfigDict
    from mmengine.logging import HistoryBuffer

    weights["data_preprocessor.mean"] = torch.zeros(3, 1, 1)
    meta = {"dataset_meta": ConfigDict(classes=("mug", "pen")), "seed": np.int64(1), "loss": HistoryBuffer([1.0], [1])}
    save_legacy_checkpoint({"state_dict": weights, "meta": meta})
    detector = load_detector(detector=write_retinanet_config(), weights="legacy.pth", size=64)
    assert detector.vocabulary == ("mug", "pen")
    assert torch.equal(detector.model.bbox_head.retina_cls.weight, weights["bbox_head.retina_cls.weight"])


@pytest.mark.parametrize("key", ["data_preprocessor.std", "ema_weight", "head.loss_cls.cum_samples", "0.total_ops"])
def test_a_tensor_that_inference_does_not_use_is_accepted(key):
    model = nn.Linear(1, 1, bias=False)
    weights = {"module.weight": torch.full((1, 1), 7.0), key: torch.ones(1)}
    load_weights(model, get_state_dict({"model": weights}), Path("a.pth"), "")
    assert model.weight.item() == 7


def test_load_weights_rejects_extra_layers():
    weights = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)).state_dict()
    with pytest.raises(DetectorError, match=r"2 unexpected \(1.weight"):
        load_weights(nn.Sequential(nn.Linear(1, 1)), weights, Path("a.pth"), "")


def create_classifiers(row_counts):
    return {
        f"roi_heads.box_predictor.0.cls_score.{index}.{name}": torch.zeros(row_count)
        for index, row_count in enumerate(row_counts)
        for name in ("weight", "bias")
    }


@given(st.permutations([81, 366, 501, 38]))
def test_the_objects365_head_is_selected_by_shape(row_counts):
    actual = {key: len(value) for key, value in unidet.convert_state_dict(create_classifiers(row_counts)).items()}
    assert actual == {"roi_head.bbox_head.0.fc_cls.weight": 366, "roi_head.bbox_head.0.fc_cls.bias": 366}


def test_convert_state_dict_rejects_two_objects365_heads():
    with pytest.raises(DetectorError, match="several tensors"):
        unidet.convert_state_dict(create_classifiers([366, 366]))


def test_detect_loads_legacy_checkpoint_with_reordered_heads(oracle_weights, tmp_path, cli):
    def swap_heads(key):
        swapped = key.replace("cls_score.0.", "cls_score.1.")
        return swapped if swapped != key else key.replace("cls_score.1.", "cls_score.0.")

    weights = {swap_heads(key): value for key, value in read_checkpoint(oracle_weights)["model"].items()}
    (tmp_path / "downloads").mkdir()
    path = save_legacy_checkpoint({"model": weights, "iteration": 1}, tmp_path / "downloads" / unidet.FILE_NAME)
    expected = unidet.convert_state_dict(read_checkpoint(oracle_weights)["model"])
    actual = unidet.convert_state_dict(read_checkpoint(path)["model"])
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[key], expected[key]) for key in expected)
    factories.write_ntu_dataset(Path("datasets/ntu60"), frames=2)
    assert "1 done" in cli("detect", "--dataset", "ntu60", "--limit", "1", "--size", "128")
    assert hash_content(path) in Path("hoi-work/ntu60/settings/detections.json").read_text()
