from unittest.mock import Mock

import onnx
import pytest
import torch
from torch import nn

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.runtime import onnx_network
from hoi_pipeline.detection.runtime.backends import select_backend
from hoi_pipeline.detection.runtime.execution import inference_context, upload_images
from hoi_pipeline.detection.runtime.onnx_export import export_network, quantize_model
from hoi_pipeline.detection.runtime.onnx_network import OnnxNetwork

CPU = torch.device("cpu")
EXAMPLE = torch.zeros(2, 3, 64, 48)
PIXELS = torch.rand(3, 3, 37, 50, generator=torch.Generator().manual_seed(0))


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fine = nn.Conv2d(3, 8, 3, 2, 1)
        self.coarse = nn.Conv2d(8, 8, 3, 2, 1)

    def forward(self, pixels):
        fine = self.fine(pixels).relu()
        return {"fine": fine, "coarse": (self.coarse(fine),)}


@pytest.fixture(scope="module")
def exported_model():
    with inference_context(CPU):
        return export_network(Pyramid(), EXAMPLE, PIXELS)


@pytest.fixture
def exporter(monkeypatch, exported_model):
    """Replaces the export. A cached model is loaded on the 2nd call with PIXELS, and one is exported on the 4th."""
    probe = OnnxNetwork(Pyramid(), "probe")
    probe(PIXELS)
    monkeypatch.setattr(onnx_network, "LOAD_FLOP_COUNT", 1.5 * probe._flop_count)
    monkeypatch.setattr(onnx_network, "EXPORT_FLOP_COUNT", 3.5 * probe._flop_count)
    monkeypatch.setattr(onnx_network, "export_network", mock := Mock(return_value=exported_model))
    return mock


def count_torch_calls(weights_hash="a"):
    """Return how many of 5 calls ran in torch. Every output must equal torch's."""
    network = OnnxNetwork(Pyramid(), weights_hash)
    call_count = 0
    with inference_context(CPU):
        for _ in range(5):
            torch.testing.assert_close(network(PIXELS), network.network(PIXELS))
            call_count += network.function is None
    return call_count


def test_model_is_exported_once_per_weights_hash(exporter):
    assert [count_torch_calls(weights_hash) for weights_hash in "aab"] == [3, 1, 3]
    assert exporter.call_count == 2


@pytest.mark.parametrize("file_name", ["model.onnx", "weights.data", "metadata.json"])
@pytest.mark.parametrize("byte_count", [0, 1])
def test_truncated_model_is_replaced(exporter, tmp_path, file_name, byte_count):
    count_torch_calls()
    (path,) = (tmp_path / "downloads" / "onnx").glob(f"*/{file_name}")
    path.write_bytes(path.read_bytes()[:byte_count])
    assert [count_torch_calls(), count_torch_calls()] == [3, 1]


def test_unwritable_cache_serves_the_process(exporter, tmp_path):
    (tmp_path / "downloads").touch()
    assert count_torch_calls() == 3


def test_failed_export_keeps_torch_and_rejects_int8(exporter):
    exporter.side_effect = NotImplementedError
    assert count_torch_calls() == 5
    assert exporter.call_count == 1
    with pytest.raises(DetectorError, match="--precision half"):
        OnnxNetwork(Pyramid(), "a").quantize([PIXELS])


def test_int8_is_deterministic_and_close_to_fp32(exporter):
    first, second = (
        select_backend(
            Pyramid(),
            precision="int8",
            device=CPU,
            weights_hash=weights_hash,
            normalize_image=lambda image: upload_images([image], CPU) / 255,
        )(PIXELS)
        for weights_hash in "ab"
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert 1e-4 < (first["coarse"][0] - Pyramid()(PIXELS)["coarse"][0]).abs().mean() < 0.01


def test_first_tenth_of_the_convolutions_stays_in_fp32():
    torch.manual_seed(0)
    network = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(10)))
    graph = onnx.load_from_string(quantize_model(export_network(network, EXAMPLE, PIXELS), [PIXELS])).graph
    float_names = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    has_float_weight = [node.input[1] in float_names for node in graph.node if node.op_type == "Conv"]
    assert has_float_weight == [True] + [False] * 9
