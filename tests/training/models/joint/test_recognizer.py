"""The recognition paper's equations, on inputs small enough to compute by hand."""

import math

import pytest
import torch
from torch import nn

from hoi_pipeline.training.models.joint import recognizer
from hoi_pipeline.training.onnx_export import generate_random_batch
from tests.support.networks import build_recognition_task


def build_task(**overrides):
    return build_recognition_task("paper", width=8, frames=8, **overrides)


def test_equations_1_to_3_forward_predicted_action_and_attended_object():
    task = build_task()
    model = task.network.streams["joint"].eval()
    clips = generate_random_batch(task, 2, 8)
    captured = {}
    model.localizer.register_forward_hook(lambda _, inputs, output: captured.update(action=inputs[1]))
    model.with_objects.register_forward_hook(lambda _, inputs, output: captured.update(context=inputs[1]))
    outputs = model(clips.joints[:, :, 0], clips)
    expected_context = recognizer.pool_attended_objects(outputs.attention, model.objects(clips), clips.seen)
    assert torch.equal(outputs.preliminary, model.skeleton_only(clips.joints[:, :, 0]))
    assert torch.equal(captured["action"], outputs.preliminary.softmax(-1))
    assert torch.equal(captured["context"], expected_context)


def test_equation_6_concatenates_action_to_every_joint():
    localizer = recognizer.Localizer(
        joint_count=2, channels=1, class_count=1, category_count=1, width=2, action_cue=True
    )
    localizer.joint = nn.Identity()
    localizer.action = nn.Identity()
    combined = localizer.combine_embeddings(torch.tensor([1.0, 2]).view(1, 1, 2, 1), torch.tensor([[7.0]]))
    assert combined[0, 0].tolist() == [[1, 7], [2, 7]]


def test_attention_is_sigmoid_of_maximum_scaled_affinity():
    joints = torch.tensor([[2.0, 0, 0, 0], [0, 4, 0, 0]])
    objects = torch.tensor([[1.0, 0, 0, 0], [-1, -1, 0, 0]])
    assert torch.allclose(recognizer.compute_attention(joints, objects), torch.tensor([1.0, -1]).sigmoid())


def test_repeated_slot_counts_once():
    features = torch.tensor([[2.0], [4], [2]])
    slot_mask = torch.tensor([True, True, False])
    assert recognizer.pool_attended_objects(torch.tensor([0.5, 0.25, 0.5]), features, slot_mask).item() == 2


def test_consistency_loss_is_variance_of_category_maxima():
    attention = torch.tensor([[[0.8, 0.2], [0.4, 0.6]]])
    categories = torch.tensor([[[1, 1], [1, 2]]])
    assert recognizer.compute_consistency_loss(attention, categories, 4).item() == pytest.approx((0.2**2 + 0.3**2) / 4)


def test_equation_7_weights_three_losses_and_logs_attention():
    task = build_task(lambda1=3, lambda2=5, smoothing=0)
    clips = generate_random_batch(task, 1, 3)._replace(categories=torch.ones(1, 3, 3).long())
    attention = torch.tensor([0.2, 0.6]).view(1, 2, 1).expand(1, 2, 3)
    outputs = recognizer.StreamOutputs(torch.zeros(1, 4), torch.tensor([[3.0, 1, 1, 1]]).log(), attention)
    task.network.streams["joint"].forward = lambda *_: outputs
    losses = task.network.loss(clips, torch.tensor([0]))
    assert losses["loss"].item() == pytest.approx(math.log(4) + 3 * math.log(2) + 5 * 0.04 / 4)
    assert losses["attention"].item() == pytest.approx(0.4)


def test_rotation_augmentation_does_not_change_boxes():
    task = build_task()
    clips = generate_random_batch(task, 2, 9)
    rotated, augmented_clips = task.network.preprocess.train()(clips)
    unrotated, _ = task.network.preprocess.eval()(clips)
    assert not torch.allclose(rotated, unrotated)
    assert torch.allclose(rotated.norm(dim=-1), unrotated.norm(dim=-1), atol=1e-5)
    assert torch.equal(augmented_clips.boxes, clips.boxes[:, 1:])


@pytest.mark.parametrize("backbone", ["sgn", "st-gcn", "agcn", "ctr-gcn"])
def test_every_backbone_learns_one_batch_with_both_streams_and_objects(backbone):
    task = build_task(backbone=backbone, streams="joint,bone", rotation=0, smoothing=0, dropout=0)
    network = task.network
    clips = generate_random_batch(task, 3, 9)
    target = torch.tensor([0, 1, 2])
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        loss = network.loss(clips, target)["loss"]
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert network(clips).argmax(1).tolist() == target.tolist()
    # The softmax of SGN's affinities does not depend on phi's bias.
    gradients = [parameter.grad for name, parameter in network.named_parameters() if not name.endswith("phi.bias")]
    assert all(gradient.isfinite().all() for gradient in gradients)
