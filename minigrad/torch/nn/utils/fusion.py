"""Folding a batch norm into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_linear_bn_eval"]
__getattr__ = module_getattr(__name__)


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that gives `bn(conv(x))`."""
    if conv.training or bn.training or bn.running_mean is None:
        raise ValueError("fusing needs both layers in eval mode, and running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale + (
        0 if bn.bias is None else bn.bias
    )
    weight = conv.weight * scale.view(-1, *[1] * (conv.weight.ndim - 1 - transpose))
    fused = copy.deepcopy(conv)
    fused.weight, fused.bias = (
        Parameter(x.to(conv.weight.dtype), conv.weight.requires_grad) for x in (weight, bias)
    )
    return fused


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    return fuse_conv_bn_eval(linear, bn)
