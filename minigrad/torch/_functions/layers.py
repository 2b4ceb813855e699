"""The layer functions that PyTorch also has at its top level, some with other arguments."""

from __future__ import annotations

import functools
from typing import Any

from minigrad.nn import functional as F
from minigrad.torch._functions.table import Native, define, define_all

_SAME = (
    "adaptive_avg_pool1d", "avg_pool1d", "bilinear", "celu", "channel_shuffle", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_similarity", "max_pool1d",
    "max_pool2d", "max_pool3d", "pairwise_distance", "pixel_shuffle", "pixel_unshuffle", "rms_norm", "rrelu",
    "selu", "threshold",
)  # fmt: skip
define_all({f"torch.{name}": functools.partial(getattr(F, name)) for name in _SAME})
define_all(
    {
        "prelu": lambda input, weight: F.prelu(input, weight),
        "hardshrink": lambda input, lambd=0.5: F.hardshrink(input, lambd),
        "torch.dropout": lambda input, p, train: F.dropout(input, p, train),
        "torch.alpha_dropout": lambda input, p, train: F.alpha_dropout(input, p, train),
    }
)


@define("torch.layer_norm")
def layer_norm(
    input: Native, normalized_shape: Any, weight: Native = None, bias: Native = None, eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Native:  # fmt: skip
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


@define("torch.group_norm")
def group_norm(
    input: Native, num_groups: int, weight: Native = None, bias: Native = None, eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Native:  # fmt: skip
    return F.group_norm(input, num_groups, weight, bias, eps)


@define("torch.batch_norm")
def batch_norm(
    input: Native, weight: Native, bias: Native, running_mean: Native, running_var: Native, training: bool,
    momentum: float, eps: float, cudnn_enabled: bool,
) -> Native:  # fmt: skip
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@define("torch.embedding")
def embedding(
    weight: Native, indices: Native, padding_idx: int = -1, scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Native:  # fmt: skip
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
