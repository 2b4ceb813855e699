"""Max and average pooling over one, two or three spatial axes. The kernels are in pooling.cu."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.channels_last import channels_to_last, empty_images, is_channels_last
from minigrad._base.devices import cupy
from minigrad._base.dtypes import HALVES, Array, DType, DTypeLike, Shape
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_item
from minigrad._kernels.cuda.windows import spatial_axes

_max_pool = Kernel("pooling.cu", "max_pool")
_max_pool_backward = Kernel("pooling.cu", "max_pool_backward")
_avg_pool = Kernel("pooling.cu", "avg_pool")
_avg_pool_backward = Kernel("pooling.cu", "avg_pool_backward")


class _Layout:
    """Results are channels-last if the array that decides is."""

    def __init__(self, like: Array, channels_last: bool) -> None:
        self.leading, self.last = like.shape[:2], channels_last
        self.lanes = like.shape[1] if channels_last else 1

    def empty(self, spatial: Shape, dtype: DTypeLike) -> Array:
        return empty_images(cupy(), self.leading + spatial, dtype, self.last)

    def arguments(self, *arrays: Array) -> list[Any]:
        """The arrays as the kernels take them, then the size of the last, and the lanes."""
        dense = [contiguous(channels_to_last(x) if self.last else x) for x in arrays]
        return [*dense, arrays[-1].size, self.lanes]


def _came_from_channels_last(pooled: Array, dtype: DType) -> bool:
    """One value for each channel has both layouts. Then go by what convolutions give in that dtype."""
    return is_channels_last(pooled) or (dtype in HALVES and math.prod(pooled.shape[2:]) == 1)


def max_pool(
    x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> tuple[Array, Array]:
    layout = _Layout(x, is_channels_last(x))
    y = layout.empty(out_size, x.dtype)
    winners = layout.empty(out_size, np.uint8 if math.prod(kernel) <= 256 else np.int32)
    axes = spatial_axes(x.shape[2:], out_size, kernel, stride, padding, dilation)
    _max_pool(per_item(y.size), *layout.arguments(x, y, winners), *axes)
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
    layout = _Layout(g, _came_from_channels_last(winners, g.dtype))
    dx = layout.empty(input_size, g.dtype)
    axes = spatial_axes(input_size, g.shape[2:], kernel, stride, padding, dilation)
    _max_pool_backward(per_item(dx.size), *layout.arguments(g, winners, dx), *axes)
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
    layout = _Layout(x, is_channels_last(x))
    y = layout.empty(out_size, x.dtype)
    axes = spatial_axes(x.shape[2:], out_size, kernel, stride, padding)
    _avg_pool(per_item(y.size), *layout.arguments(x, y), *axes, count_include_pad, divisor or 0)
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
    layout = _Layout(g, _came_from_channels_last(g, g.dtype))
    dx = layout.empty(input_size, g.dtype)
    axes = spatial_axes(input_size, g.shape[2:], kernel, stride, padding)
    _avg_pool_backward(per_item(dx.size), *layout.arguments(g, dx), *axes, count_include_pad, divisor or 0)
    return dx
