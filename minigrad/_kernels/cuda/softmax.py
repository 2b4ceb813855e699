"""Softmax and its logarithm along any axis. The kernels are in softmax.cu."""

from __future__ import annotations

import math

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_row
from minigrad._kernels.cuda.packs import widest_pack
from minigrad._kernels.strides import memory_order

_forward = Kernel("softmax.cu", "softmax")
_backward = Kernel("softmax.cu", "softmax_backward")
# Enough threads to hide the latency of memory on a large GPU.
BUSY = 1 << 16


def _run(kernel: Kernel, arrays: tuple[Array, ...], axis: int, logarithm: bool) -> Array:
    """The result is laid out like the first of `arrays`."""
    order = memory_order(arrays[0])
    inputs = [contiguous(array.transpose(order)) for array in arrays]
    out = cupy().empty([arrays[0].shape[axis] for axis in order], arrays[0].dtype)
    axis = order.index(axis % out.ndim)
    length, inner = out.shape[axis], math.prod(out.shape[axis + 1 :])
    lines = out.size // length
    if inner == 1:
        width = widest_pack(length, *inputs)
        grid = per_row(lines, length // width)
    else:  # the smaller the teams, the more neighbouring lines a warp reads at once
        width, grid = 1, per_row(lines, min(length, 4 * max(BUSY // lines, 1)))
    kernel(grid, *inputs, out, lines, length, inner, logarithm, width)
    return out.transpose([order.index(axis) for axis in range(out.ndim)])


def softmax(x: Array, *, axis: int) -> Array:
    return _run(_forward, (x,), axis, False)


def log_softmax(x: Array, *, axis: int) -> Array:
    return _run(_forward, (x,), axis, True)


def softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    return _run(_backward, (out, cast(g, out.dtype)), axis, False)


def log_softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    return _run(_backward, (out, cast(g, out.dtype)), axis, True)
