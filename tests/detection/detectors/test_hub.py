import itertools

import numpy as np
import pytest
import torch
import transformers

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.structures.boxes import is_person
from hoi_pipeline.detection.audit import audit_settings
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors.hub import HubDetector
from hoi_pipeline.detection.inference import VideoRequest
from hoi_pipeline.features.priors import select_categories
from tests import factories
from tests.support.hub_models import randomize_weights

FRAME = factories.generate_noise_images(1, 180, 320)[0]
LETTERBOX = {"size": {"max_height": 128, "max_width": 128}, "do_pad": True, "pad_size": {"height": 128, "width": 128}}


def build_config(family):
    options = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 40, "num_labels": 3}
    stages = {"hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4, "out_indices": [2, 3, 4]}
    vit = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "out_indices": [1, 2]}
    if family == "lw_detr":
        backbone = transformers.LwDetrViTConfig(**vit, window_block_indices=[0])
        options |= {"projector_scale_factors": [2.0], "group_detr": 1}
    elif family == "rf_detr":
        backbone = transformers.RfDetrDinov2Config(**vit, num_windows=2)
        options |= {"group_detr": 1, "num_queries": 34}
    else:
        options |= {"encoder_hidden_dim": 32, "encoder_ffn_dim": 32, "encoder_in_channels": [16, 32, 64]}
        options |= {"decoder_in_channels": [32] * 3, "anchor_image_size": [128, 128]}
        backbone = transformers.RTDetrResNetConfig(**stages, embedding_size=8)
        if family in ("d_fine", "deimv2"):
            backbone = transformers.HGNetV2Config(
                **stages,
                stem_channels=[3, 8, 8],
                stage_in_channels=[8, 8, 16, 32],
                stage_mid_channels=[8] * 4,
                stage_out_channels=stages["hidden_sizes"],
                stage_num_blocks=[1] * 4,
                stage_numb_of_layers=[1] * 4,
                use_learnable_affine_block=True,
            )
    return transformers.AutoConfig.for_model(family, backbone_config=backbone, **options)


def save_model(directory, family, **processor_options):
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(build_config(family))
    randomize_weights(model)
    model.save_pretrained(directory)
    processor_class = {
        "lw_detr": transformers.DeformableDetrImageProcessor,
        "rf_detr": transformers.RfDetrImageProcessor,
    }.get(family, transformers.RTDetrImageProcessor)
    side = 112 if family == "rf_detr" else 128
    processor_class(**{"size": {"height": side, "width": side}} | processor_options).save_pretrained(directory)
    return str(directory)


def load_detector(name, device="cpu", **settings):
    return HubDetector(DetectorSettings(detector=name, **settings), device)


def detect_boxes(detector, image=FRAME):
    return detector.find_in_batches([detector.prepare(image)])[0]


def get_input_shape(detector, prepared):
    shapes = []
    with detector.model.register_forward_pre_hook(
        lambda _, args, kwargs: shapes.append(kwargs["pixel_values"].shape[-2:]), with_kwargs=True
    ):
        assert len(detector.find([prepared])[0])
    return shapes[0]


@pytest.mark.parametrize(
    ("family", "expected_size"),
    [("rt_detr", 160), ("rt_detr_v2", 160), ("d_fine", 160), ("deimv2", 160), ("lw_detr", 192), ("rf_detr", 168)],
)
def test_family_matches_transformers_and_rounds_size(tmp_path, family, expected_size):
    name = save_model(tmp_path, family)
    detector = load_detector(name)
    inputs = detector.processor(images=FRAME, return_tensors="pt")
    reference_model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    with torch.inference_mode():
        outputs = reference_model(**inputs)
    (expected,) = detector.processor.post_process_object_detection(outputs, 0.05, [FRAME.shape[:2]])
    boxes = detect_boxes(detector)
    assert np.sort(boxes.score) == pytest.approx(np.sort(expected["scores"].numpy()), abs=1e-4)
    assert boxes.box[boxes.score.argmax()] == pytest.approx(expected["boxes"][0].numpy(), abs=0.05)

    resized_detector = load_detector(name, size=170, precision="half")
    assert get_input_shape(resized_detector, resized_detector.prepare(FRAME)) == (expected_size, expected_size)


def test_aspect_preserving_size_is_rounded_on_both_axes(tmp_path):
    detector = load_detector(save_model(tmp_path, "d_fine", size={"shortest_edge": 128, "longest_edge": 512}))
    assert get_input_shape(detector, detector.prepare(FRAME)) == (128, 224)


@pytest.mark.parametrize(("size", "is_portrait"), list(itertools.product([None, 100, 200], [False, True])))
def test_boxes_of_padded_input_are_in_frame_pixels(tmp_path, size, is_portrait):
    detector = load_detector(save_model(tmp_path, "rt_detr", **LETTERBOX), size=size)

    def locate_white_region(pixel_values, **_):
        rows, columns = torch.nonzero(pixel_values[0, 0] > 0.5, as_tuple=True)
        corners = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        box = transformers.image_transforms.corners_to_center_format(corners / pixel_values.shape[-1])
        return transformers.utils.ModelOutput(logits=torch.ones(1, 1, 1), pred_boxes=box[None, None])

    detector.model = locate_white_region
    image = np.zeros((360, 640, 3), np.uint8)
    image[200:340, 100:200] = 255
    expected = [200, 100, 340, 200] if is_portrait else [100, 200, 200, 340]
    image = image.swapaxes(0, 1).copy() if is_portrait else image
    assert detect_boxes(detector, image).box[0] == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(("processor_options", "expected_redone_count"), [(LETTERBOX, 1), ({}, 0)])
def test_only_padded_detections_become_stale(tmp_path, monkeypatch, processor_options, expected_redone_count):
    from hoi_pipeline.pipeline.stages.corrections import Corrections
    from hoi_pipeline.pipeline.stages.detect import detect

    root = tmp_path / "dataset"
    factories.write_video(root / "videos" / "a.mp4", [FRAME])
    factories.write_file(root / "poses" / "a.csv", "frame,joint,x,y\n0,nose,20,30\n")
    name = save_model(tmp_path / "model", "rt_detr", **processor_options)
    with monkeypatch.context() as previous_release:
        previous_release.setattr(Corrections, "record_detector", lambda *_: None)
        assert detect(root, detector=name, exact=True, device="cpu").done == 1
    assert detect(root, device="cpu").done == expected_redone_count
    assert detect(root, device="cpu").done == 0


def test_model_failure_is_a_detector_error_and_fails_the_audit(tmp_path):
    exact = DetectorSettings(detector=save_model(tmp_path, "rt_detr"))
    too_small = exact.with_values(size=32)  # 21 feature positions for 40 queries
    with pytest.raises(DetectorError, match="input size 32"):
        detect_boxes(HubDetector(too_small, "cpu"))
    videos = [VideoRequest(factories.write_video(tmp_path / "a.mp4", [FRAME] * 2), None)]
    failed, passed = audit_settings([too_small, exact], exact, lambda settings: HubDetector(settings, "cpu"), videos)
    assert not failed.passed
    assert "input size 32" in failed.error
    assert passed.passed


def test_objects365_v2_names_match_priors():
    vocabulary = ("None", "Person", "Cup", "Moniter/TV", "Cell Phone", "Pen/Pencil")
    assert [name for name in vocabulary if is_person(name)] == ["Person"]
    assert select_categories(None, vocabulary).categories == ("background", *vocabulary[2:])
    assert select_categories(["cup", "monitor", "phone", "pen"], vocabulary).categories[1:] == vocabulary[2:]
