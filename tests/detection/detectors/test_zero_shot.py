import functools

import numpy as np
import pytest
import torch
import transformers

from hoi_pipeline.configs.stages import MIN_STORED_SCORE
from hoi_pipeline.detection.detector import DetectorError, MissingPromptsError
from tests.support.detectors import load_detector
from tests.support.zero_shot import write_zero_shot_model

PROMPTS = ("hair brush", "person", "vial")
IMAGES = list(np.random.default_rng(0).integers(0, 256, (2, 48, 80, 3), np.uint8))


@pytest.fixture(scope="module")
def get_model_directory(tmp_path_factory):
    return functools.cache(lambda model_type: write_zero_shot_model(tmp_path_factory.mktemp("model"), model_type))


def run_library(directory, image, prompts, size=None):
    """Return the model's outputs and the postprocessed result, using only transformers."""
    processor = transformers.AutoProcessor.from_pretrained(directory)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(directory).eval()
    size_options = {"size": {"height": size, "width": size}} if size else {}
    inputs = processor(images=image, text=[list(prompts)], return_tensors="pt", **size_options)
    with torch.no_grad():
        outputs = model(**inputs, **({"interpolate_pos_encoding": True} if size else {}))
    (result,) = processor.post_process_grounded_object_detection(
        outputs, threshold=MIN_STORED_SCORE, target_sizes=[image.shape[:2]]
    )
    return outputs, result


@pytest.mark.parametrize(("model_type", "size"), [("owlv2", None), ("owlv2", 96), ("owlvit", None)])
def test_owl_matches_the_library(get_model_directory, model_type, size):
    directory = get_model_directory(model_type)
    detector = load_detector(detector=directory, prompts=PROMPTS, size=size)
    for image, boxes in zip(IMAGES, detector.find(IMAGES), strict=True):
        _, expected = run_library(directory, image, PROMPTS, size)
        assert len(boxes) > 0
        assert boxes.vocabulary == PROMPTS
        np.testing.assert_allclose(boxes.box, expected["boxes"], atol=1e-3)
        np.testing.assert_allclose(boxes.score, expected["scores"], atol=1e-5)
        np.testing.assert_array_equal(boxes.category, expected["labels"])


@pytest.mark.parametrize("model_type", ["grounding-dino", "mm-grounding-dino"])
def test_grounding_dino_matches_the_library(get_model_directory, model_type):
    directory = get_model_directory(model_type)
    detector = load_detector(detector=directory, prompts=PROMPTS)
    for image, boxes in zip(IMAGES, detector.find(IMAGES), strict=True):
        outputs, expected = run_library(directory, image, PROMPTS)
        token_scores = outputs.logits[0].sigmoid()  # Each letter is one token.
        prompt_scores = [token_scores[:, start:stop].amax(1) for start, stop in ((1, 10), (11, 17), (18, 22))]
        expected_scores, expected_categories = torch.stack(prompt_scores).max(0)
        np.testing.assert_allclose(boxes.box, expected["boxes"], atol=1e-3)
        np.testing.assert_allclose(boxes.score, expected_scores, atol=1e-5)
        np.testing.assert_array_equal(boxes.category, expected_categories)


def test_grounding_dino_splits_prompts_that_exceed_the_text_length(get_model_directory):
    load_model = functools.partial(load_detector, detector=get_model_directory("grounding-dino"))
    (boxes,) = load_model(prompts=(*PROMPTS, "volumetric flask")).find(IMAGES[:1])
    (first_boxes,) = load_model(prompts=PROMPTS).find(IMAGES[:1])
    (last_boxes,) = load_model(prompts=["volumetric flask"]).find(IMAGES[:1])
    assert len(last_boxes) > 0
    np.testing.assert_allclose(boxes.score, [*first_boxes.score, *last_boxes.score])
    assert boxes.category.tolist() == [*first_boxes.category, *[3] * len(last_boxes)]


@pytest.mark.parametrize(
    ("model_type", "encoder_name"), [("owlv2", "owlv2.text_model"), ("grounding-dino", "model.text_backbone.encoder")]
)
def test_prompts_are_not_encoded_again(get_model_directory, model_type, encoder_name):
    detector = load_detector(detector=get_model_directory(model_type), prompts=PROMPTS)
    detector.find(IMAGES[:1])
    calls = []
    detector.model.get_submodule(encoder_name).register_forward_hook(lambda *_: calls.append(1))
    detector.find(IMAGES)
    assert not calls


@pytest.mark.parametrize("model_type", ["owlv2", "grounding-dino"])
def test_half_precision_is_close_to_fp32(get_model_directory, model_type, monkeypatch):
    monkeypatch.setattr("hoi_pipeline.detection.runtime.backends.get_half_dtype", lambda device: torch.bfloat16)
    load_model = functools.partial(load_detector, detector=get_model_directory(model_type), prompts=PROMPTS)
    detector = load_model(precision="half")
    assert any(parameter.dtype == torch.bfloat16 for parameter in detector.model.parameters())
    (boxes,) = detector.find(IMAGES[:1])
    (expected,) = load_model().find(IMAGES[:1])
    np.testing.assert_allclose(np.sort(boxes.score), np.sort(expected.score), atol=0.02)


@pytest.mark.parametrize("model_type", ["owlv2", "grounding-dino"])
def test_invalid_settings_are_rejected(get_model_directory, model_type):
    load_model = functools.partial(load_detector, detector=get_model_directory(model_type))
    with pytest.raises(MissingPromptsError):
        load_model()
    with pytest.raises(DetectorError, match="has 40 tokens"):
        load_model(prompts=["a" * 40])
    with pytest.raises(DetectorError, match="--precision half"):
        load_model(prompts=PROMPTS, precision="int8")
