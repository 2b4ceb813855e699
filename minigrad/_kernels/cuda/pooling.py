"""Max and average pooling over one, two or three spatial axes. The kernels are in pooling.cu."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_item
from minigrad._kernels.cuda.windows import spatial_axes

_max_pool = Kernel("pooling.cu", "max_pool")
_max_pool_backward = Kernel("pooling.cu", "max_pool_backward")
_avg_pool = Kernel("pooling.cu", "avg_pool")
_avg_pool_backward = Kernel("pooling.cu", "avg_pool_backward")


def _empty_like(x: Array, spatial: Shape) -> Array:
    return cupy().empty(x.shape[:2] + spatial, x.dtype)


def max_pool(
    x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> tuple[Array, Array]:
    y = _empty_like(x, out_size)
    winners = cupy().empty(y.shape, np.uint8 if math.prod(kernel) <= 256 else np.int32)
    axes = spatial_axes(x.shape[2:], out_size, kernel, stride, padding, dilation)
    _max_pool(per_item(y.size), contiguous(x), y, winners, y.size, *axes)
    return y, winners


def max_pool_backward(
    g: Array,
    winners: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> Array:
    dx = _empty_like(g, input_size)
    axes = spatial_axes(input_size, g.shape[2:], kernel, stride, padding, dilation)
    _max_pool_backward(per_item(dx.size), contiguous(g), contiguous(winners), dx, dx.size, *axes)
    return dx


def avg_pool(
    x: Array,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    out_size: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    y = _empty_like(x, out_size)
    axes = spatial_axes(x.shape[2:], out_size, kernel, stride, padding)
    _avg_pool(per_item(y.size), contiguous(x), y, y.size, *axes, count_include_pad, divisor or 0)
    return y


def avg_pool_backward(
    g: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    dx = _empty_like(g, input_size)
    axes = spatial_axes(input_size, g.shape[2:], kernel, stride, padding)
    _avg_pool_backward(per_item(dx.size), contiguous(g), dx, dx.size, *axes, count_include_pad, divisor or 0)
    return dx
