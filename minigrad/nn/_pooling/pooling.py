"""Max and average pooling over one, two or three spatial axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import Size, as_count, per_axis
from minigrad._base.dtypes import FLOATS, Shape
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._arguments import as_batch, as_float
from minigrad.nn._module.module import Module
from minigrad.nn._pooling.ops import _avg_pool, _max_pool
from minigrad.nn._windows import output_size


def _window(
    caller: str,
    size: Shape,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Shape,
    ceil: bool,
) -> dict[str, Shape]:
    rank = len(size)
    kernel = per_axis(caller, "kernel_size", kernel_size, rank)
    steps = kernel if stride is None or stride in ((), []) else per_axis(caller, "stride", stride, rank)
    widths = per_axis(caller, "padding", padding, rank, least=0)
    if any(2 * p > k for p, k in zip(widths, kernel, strict=True)):
        raise RuntimeError(f"{caller}: padding must be at most half of kernel_size {kernel}, got {widths}")
    out_size = output_size(caller, size, kernel, steps, widths, dilation, ceil)
    for n, count, s, p, d in zip(size, out_size, steps, widths, dilation, strict=True):
        # A window that starts in the padding can step over an input that is shorter than the dilation.
        if d > n and any(start % d >= n for start in range(-p, min(count * s - p, 0), s)):
            raise RuntimeError(
                f"{caller}: with dilation {dilation} and padding {widths}, a window holds only padding: it "
                f"steps over the input of spatial size {size}; use a larger input or a smaller dilation"
            )
    return {"kernel": kernel, "stride": steps, "padding": widths, "out_size": out_size}


def _flat_indices(winners: Tensor, size: Shape, window: dict[str, Shape], dilation: Shape) -> Tensor:
    """Positions within windows as positions in the flattened spatial axes, which is what PyTorch returns."""
    cells, flat = winners.astype(np.int64), _ops.zeros_like(winners, np.int64)
    for axis, n in enumerate(size):
        kernel, stride, padding = window["kernel"], window["stride"][axis], window["padding"][axis]
        starts = _ops.arange(window["out_size"][axis], device=winners.device) * stride - padding
        cell = cells // math.prod(kernel[axis + 1 :]) % kernel[axis]
        flat = flat * n + starts.reshape(-1, *(1,) * (len(size) - 1 - axis)) + cell * dilation[axis]
    return flat


def maxima(caller: str, x: Tensor, window: dict[str, Shape], dilation: Shape, return_indices: bool) -> Any:
    """Max pooling of `x`, with or without a batch axis, over windows that are known to fit."""
    if x.dtype not in FLOATS and x.dtype.kind not in "iu":
        raise TypeError(f"{caller}: the input must hold real numbers, got {describe(x)}")
    batch = as_batch(caller, x, len(dilation))
    y, winners = _max_pool.apply_many(batch, dilation=dilation, **window)
    results = [y, _flat_indices(winners, batch.shape[2:], window, dilation)] if return_indices else [y]
    results = [result if batch is x else result[0] for result in results]
    return tuple(results) if return_indices else results[0]


@per_signature
def _pool_maxima(
    rank: int,
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    caller = f"max_pool{rank}d"
    x, dilation = as_tensor(input, caller), per_axis(caller, "dilation", dilation, rank)
    size = as_batch(caller, x, rank).shape[2:]
    window = _window(caller, size, kernel_size, stride, padding, dilation, ceil_mode)
    return maxima(caller, x, window, dilation, return_indices)


@per_signature
def _pool_averages(
    rank: int,
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    caller = f"avg_pool{rank}d"
    x = as_float(caller, input)
    batch = as_batch(caller, x, rank)
    window = _window(caller, batch.shape[2:], kernel_size, stride, padding, (1,) * rank, ceil_mode)
    divisor = None if divisor is None else as_count(caller, "divisor_override", divisor, 1)
    y = _avg_pool.apply(batch, count_include_pad=bool(count_include_pad), divisor=divisor, **window)
    return y if batch is x else y[0]


def max_pool1d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of ([N,] C, L). The first of a tie gets the gradient."""
    return _pool_maxima(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of ([N,] C, H, W). The first of a tie gets the gradient."""
    return _pool_maxima(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of ([N,] C, D, H, W). The first of a tie gets the gradient."""
    return _pool_maxima(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The average of each window of ([N,] C, L)."""
    return _pool_averages(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window of ([N,] C, H, W)."""
    return _pool_averages(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window of ([N,] C, D, H, W)."""
    return _pool_averages(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


class _MaxPool(Module):
    _rank: int
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: ArrayLike) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return _pool_maxima(self._rank, input, *window, self.return_indices)


class _AvgPool(Module):
    _rank: int
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: ArrayLike) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return _pool_averages(self._rank, input, *window, self.count_include_pad, self.divisor_override)


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a layer."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a layer."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`max_pool3d` as a layer."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`avg_pool1d` as a layer."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        # PyTorch keeps this one layer's sizes as tuples.
        kernel_size = per_axis("AvgPool1d", "kernel_size", kernel_size, 1)
        stride = None if stride is None else per_axis("AvgPool1d", "stride", stride, 1)
        padding = per_axis("AvgPool1d", "padding", padding, 1, least=0)
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPool):
    """`avg_pool2d` as a layer."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`avg_pool3d` as a layer."""

    _rank = 3
