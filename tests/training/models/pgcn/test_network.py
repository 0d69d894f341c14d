import pytest
import torch
from torch import nn

from hoi_pipeline.training.models.layers.graph import build_edge_sets
from hoi_pipeline.training.models.pgcn.network import AttentionGraph
from hoi_pipeline.training.onnx_export import generate_random_batch
from hoi_pipeline.training.recipes import load_recipe
from hoi_pipeline.training.tasks.segmentation import Segmentation
from tests.support.networks import build_model_shape, count_parameters


@pytest.mark.parametrize(
    ("dataset", "layout", "category_count", "class_count", "expected"),
    [("bimanual", "body-25", 14, 14, 5_421_600), ("ikea-asm", "coco-17", 7, 32, 5_037_358)],
)
def test_parameter_count_matches_released_code(dataset, layout, category_count, class_count, expected):
    model_shape = build_model_shape(layout, 2, category_count, class_count, copies=1)
    task = Segmentation(load_recipe("segmentation", "paper-code", dataset, "", {}), model_shape)
    assert count_parameters(task.network) == expected


def test_attention_graph_matches_equations_2_to_4():
    layer = AttentionGraph(4, 4, build_edge_sets(2, [(1, 0)]))
    layer.queries_keys.weight.data = torch.eye(1, 4).repeat(6, 1)
    layer.queries_keys.bias.data = torch.zeros(6)
    layer.mask.weight.data = torch.tensor([0.0, 1, 0]).repeat(3, 1, 1)
    layer.mask.bias.data = torch.zeros(3)
    features = torch.zeros(1, 4, 2, 4)
    features[..., 0] = torch.tensor([1.0, -0.5])
    expected = torch.tensor([[2, -1], [-1, 0.5]]).sigmoid() + layer.sets
    assert torch.allclose(layer.compute_adjacency(features)[0], expected)
    layer.norm = nn.Identity()
    assert layer.merge_branches(torch.tensor(1.0), torch.tensor(2.0)) == 7


@pytest.mark.parametrize(
    "overrides",
    [
        {"attention": "spatial,temporal,channel"},
        {"attention": "none", "decoder": "fast-fcn"},
        {"attention": "none", "encoder": "st-gcn"},
        {
            "attention": "temporal",
            "encoder": "ctr-gcn",
            "form": "code",
            "mixup": 0.2,
            "drift": True,
            "object_edges": True,
        },
    ],
)
def test_every_variant_predicts_each_frame_of_each_label_track(overrides):
    settings = load_recipe("segmentation", "paper", "", "", {"width": 8} | overrides)
    task = Segmentation(settings, build_model_shape(copies=2, label_track_count=2))
    task.network.loss(generate_random_batch(task, 2, 13), torch.zeros(2, 13, 2).long())["loss"].backward()
    assert all(parameter.grad is not None for parameter in task.network.parameters())
    assert task.network.eval()(generate_random_batch(task, 1, 29)).shape == (1, 29, 2, 4)
