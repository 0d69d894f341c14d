from unittest.mock import Mock

import numpy as np

from hoi_pipeline.detection.runtime import standalone
from hoi_pipeline.features.embeddings import encoder
from hoi_pipeline.features.embeddings.backbone import Backbone
from tests.factories import generate_noise_images
from tests.support.backbones import write_tiny_backbone


def test_converted_backbone_loads_without_transformers_and_gives_equal_embeddings(tmp_path, monkeypatch):
    name = str(write_tiny_backbone(tmp_path / "backbone"))
    torch_backbone = Backbone(name, "cpu")
    monkeypatch.setattr(standalone, "MIN_PARAMETER_COUNT", 0)
    Backbone(name, "cpu")
    monkeypatch.setattr(encoder, "ImageEncoder", Mock(side_effect=AssertionError))
    onnx_backbone = Backbone(name, "cpu")
    for attribute in ("weights_hash", "size_multiple", "embedding_size"):
        assert getattr(onnx_backbone, attribute) == getattr(torch_backbone, attribute)
    for count, height, width in [(1, 112, 112), (3, 168, 224), (2, 224, 224)]:
        images = generate_noise_images(count, height, width)
        np.testing.assert_allclose(onnx_backbone.embed_images(images), torch_backbone.embed_images(images), atol=2e-3)
