"""SGN's forward pass as its paper states it, without the optimisations of `layers.sgn`."""

import torch
from torch.nn import functional


def compute_reference_logits(model, skeletons):
    """Apply the weights of `model`, in evaluation mode, to `skeletons` (B, T, V, C)."""
    batch_size, frame_count, joint_count, _ = skeletons.shape
    velocities = torch.diff(skeletons, dim=1, prepend=skeletons[:, :1])
    dynamics = model.position(skeletons) + model.velocity(velocities)
    joint_one_hots = torch.eye(joint_count).repeat(batch_size, frame_count, 1, 1)
    frame_one_hots = torch.eye(frame_count)[:, None].repeat(batch_size, 1, joint_count, 1)
    features = torch.cat([dynamics, model.joint_type(joint_one_hots)], -1)
    adjacency = (model.theta(features) @ model.phi(features).mT).softmax(-1)
    for layer in model.graph:
        features = layer.neighbours(adjacency @ features) + layer.own(features)
        features = layer.norm(features.flatten(0, 2)).view(features.shape).relu()
    frame_features = (features + model.frame_index(frame_one_hots)).amax(2)
    convolution = model.temporal[0]
    convolved = functional.conv1d(frame_features.mT, convolution.weight[..., 0], convolution.bias, padding=1).mT
    return model.classifier(model.expand(model.temporal[1:](convolved.contiguous())).amax(1))
