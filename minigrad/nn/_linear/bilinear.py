"""A layer that is linear in each of two inputs."""

from __future__ import annotations

import math

from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn import init
from minigrad.nn._arguments import widened
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import new_parameter


@amp_class("widest")
def bilinear(input1: ArrayLike, input2: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over any leading axes."""
    (a, b, w, *offset), dtype = widened(
        "bilinear", input1, input2, weight, *(() if bias is None else (bias,))
    )
    if w.ndim != 3 or a.shape[:-1] != b.shape[:-1] or a.shape[-1:] + b.shape[-1:] != w.shape[1:]:
        raise RuntimeError(
            "bilinear: expected inputs (..., in1) and (..., in2) with weight (out, in1, in2), "
            f"got {a.shape} and {b.shape} with {w.shape}"
        )
    outputs, first, second = w.shape
    if offset and offset[0].shape != (outputs,):
        raise RuntimeError(f"bilinear: expected a bias of shape ({outputs},), got {offset[0].shape}")
    halfway = (b @ w.reshape(outputs * first, second).T).reshape(*b.shape[:-1], outputs, first)
    y = (halfway * a[..., None, :]).sum(-1)
    return (y + offset[0] if offset else y).astype(dtype, copy=False)


class Bilinear(Module):
    """`bilinear` with a learned weight of shape (out_features, in1_features, in2_features) and a bias."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.in1_features = as_count("Bilinear", "in1_features", in1_features, 1)
        self.in2_features = as_count("Bilinear", "in2_features", in2_features)
        self.out_features = as_count("Bilinear", "out_features", out_features)
        self.weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        self.bias = new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in1_features)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input1: ArrayLike, input2: ArrayLike) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)
