"""A backbone with random weights that loads without a download."""


def write_tiny_backbone(directory, seed=0):
    import torch
    import transformers

    torch.manual_seed(seed)
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=28)
    transformers.Dinov2Model(config).save_pretrained(directory)
    return directory
