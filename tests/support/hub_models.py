"""Tiny transformers detectors with random weights."""

import torch
import transformers


def randomize_weights(model):
    # The default initialization gives identity batch norms and tied scores, which would hide a wrong rewrite.
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.ndim > 1 and name.endswith("weight"):
            torch.nn.init.kaiming_normal_(tensor, nonlinearity="linear")
        elif name.endswith(("running_mean", "bias")):
            tensor.normal_(0, 0.1)


def write_tiny_detr(directory, seed=0, **processor_options):
    torch.manual_seed(seed)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4)
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=10,
        num_labels=3,
    )
    model = transformers.DetrForObjectDetection(config)
    randomize_weights(model)
    model.save_pretrained(directory)
    default_options = {"size": {"shortest_edge": 128, "longest_edge": 200}}
    transformers.DetrImageProcessor(**default_options | processor_options).save_pretrained(directory)
    return directory
