import torch

from hoi_pipeline.training.models.layers.graph import LearnedGraph, aggregate_neighbors, build_edge_sets


def test_pgcn_equation_1_averages_over_normalized_edges():
    features = torch.tensor([10.0, 2, 4]).view(1, 1, 3, 1)
    aggregated = aggregate_neighbors(features, build_edge_sets(3, [(1, 0), (2, 0)])[None])
    assert aggregated[0, 0].tolist() == [[10, 0, 3], [2, 10, 0], [4, 10, 0]]


def test_learned_graph_aggregates_each_edge_set_from_source_to_target():
    layer = LearnedGraph(4, 4, torch.rand(3, 5, 5))
    features = torch.randn(2, 3, 5, 4)
    aggregated = torch.einsum("btukc,kuv->btvc", layer.linear(features).unflatten(-1, (3, 4)), layer.sets)
    assert torch.allclose(layer(features), (layer.norm(aggregated.contiguous()) + features).relu(), atol=1e-5)
