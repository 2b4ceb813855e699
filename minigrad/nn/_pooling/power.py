"""Pooling by the p-norm of each window."""

from __future__ import annotations

import math

from minigrad import _ops
from minigrad._base.arguments import Size, as_real, per_axis
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import widened
from minigrad.nn._module.module import Module
from minigrad.nn._pooling.pooling import _pool_averages, _pool_maxima


def _pool_norms(
    rank: int, input: ArrayLike, norm_type: float, kernel_size: Size, stride: Size | None, ceil_mode: bool
) -> Tensor:
    caller = f"lp_pool{rank}d"
    (x,), dtype = widened(caller, input)
    if (p := as_real(caller, "norm_type", norm_type)) == 0:
        raise ValueError(f"{caller}: norm_type must not be 0")
    if math.isinf(p):
        sign = math.copysign(1, p)
        y: Tensor = sign * _pool_maxima(rank, sign * abs(x), kernel_size, stride, 0, 1, ceil_mode, False)
        return y.astype(dtype, copy=False)
    cells = math.prod(per_axis(caller, "kernel_size", kernel_size, rank))
    y = _pool_averages(rank, x**p, kernel_size, stride, 0, ceil_mode, True, None) * cells
    if p != 1:  # the root is infinitely steep at 0, where a norm's gradient is taken to be 0
        y = _ops.where(y == 0, 0 if p > 0 else math.inf, _ops.where(y == 0, 1, y) ** (1 / p))
    return y.astype(dtype, copy=False)


@amp_class("full")
def lp_pool1d(
    input: ArrayLike, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of ([N,] C, L)."""
    return _pool_norms(1, input, norm_type, kernel_size, stride, ceil_mode)


@amp_class("full")
def lp_pool2d(
    input: ArrayLike, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of ([N,] C, H, W)."""
    return _pool_norms(2, input, norm_type, kernel_size, stride, ceil_mode)


@amp_class("full")
def lp_pool3d(
    input: ArrayLike, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of ([N,] C, D, H, W)."""
    return _pool_norms(3, input, norm_type, kernel_size, stride, ceil_mode)


class _LPPool(Module):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
    ) -> None:
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode


class LPPool1d(_LPPool):
    """`lp_pool1d` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return lp_pool1d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """`lp_pool2d` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool3d(_LPPool):
    """`lp_pool3d` as a layer."""

    def forward(self, input: ArrayLike) -> Tensor:
        return lp_pool3d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)
