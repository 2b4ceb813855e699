"""im2col and col2im over one, two or three spatial axes. The kernels are in unfolding.cu."""

from __future__ import annotations

import math

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_item
from minigrad._kernels.cuda.windows import spatial_axes

_unfold = Kernel("unfolding.cu", "unfold")
_fold = Kernel("unfolding.cu", "fold")


def unfold(x: Array, *, out_size: Shape, window: tuple[Shape, ...]) -> Array:
    (batch, channels), windows = x.shape[:2], math.prod(out_size)
    columns = cupy().empty((batch, channels * math.prod(window[0]), windows), x.dtype)
    size = batch * channels * windows
    _unfold(per_item(size), contiguous(x), columns, size, *spatial_axes(x.shape[2:], out_size, *window))
    return columns


def fold(columns: Array, *, size: Shape, out_size: Shape, window: tuple[Shape, ...]) -> Array:
    y = cupy().empty((len(columns), columns.shape[1] // math.prod(window[0]), *size), columns.dtype)
    _fold(per_item(y.size), contiguous(columns), y, y.size, *spatial_axes(size, out_size, *window))
    return y
