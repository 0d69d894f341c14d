"""Layer fusion and reduced precision for inference. Box arithmetic is unchanged."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_map_only

_BATCH_NORM_CLASS_NAMES = ("BatchNorm2d", "SyncBatchNorm")


def fold_batch_norms(backbone: nn.Module) -> None:
    """Folds each batch norm into the convolution whose output it takes.

    The pairs are found by running the backbone once. The order of attributes is not enough: in a
    pre-activation block, the norm that is declared after a convolution belongs to the next one.
    """
    outputs: dict[nn.Conv2d, Tensor] = {}
    pairs: list[tuple[nn.Conv2d, nn.Module, str]] = []
    hooks = []
    for parent in backbone.modules():
        for (_, conv), (name, norm) in itertools.pairwise(parent.named_children()):
            if type(conv) is nn.Conv2d and type(norm).__name__.endswith(_BATCH_NORM_CLASS_NAMES):

                def record_if_connected(_: nn.Module, inputs: Any, pair: Any = (conv, parent, name)) -> None:
                    if inputs[0] is outputs.get(pair[0]):
                        pairs.append(pair)

                hooks.append(conv.register_forward_hook(lambda module, _, output: outputs.__setitem__(module, output)))
                hooks.append(norm.register_forward_pre_hook(record_if_connected))
    with torch.no_grad():
        if hooks:
            backbone(torch.zeros(1, 3, 64, 64))
    for hook in hooks:
        hook.remove()
    for conv, parent, name in dict.fromkeys(pairs):
        batch_norm: Any = parent.get_submodule(name)
        # transformers' frozen norms have no attribute for their epsilon.
        eps = getattr(batch_norm, "eps", 1e-5)
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight,
            conv.bias,
            batch_norm.running_mean,
            batch_norm.running_var,
            eps,
            batch_norm.weight,
            batch_norm.bias,
        )
        parent.add_module(name, nn.Identity())


def run_in_dtype(module: nn.Module, dtype: torch.dtype) -> None:
    """Convert the weights and inputs of `module` to `dtype`, and its outputs back to fp32."""

    def cast_tensors(values: Any, target_dtype: torch.dtype) -> Any:
        return tree_map_only(
            Tensor, lambda features: features.to(target_dtype) if features.is_floating_point() else features, values
        )

    if dtype == torch.float32:
        return
    module.to(dtype)
    module.register_forward_pre_hook(lambda _, args, kwargs: cast_tensors((args, kwargs), dtype), with_kwargs=True)
    module.register_forward_hook(lambda _, args, output: cast_tensors(output, torch.float32))
