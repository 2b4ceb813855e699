"""A loss's weighted mean in one launch each way, where CuPy takes five. The kernels are in means.cu."""

from __future__ import annotations

from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cuda.launch import BLOCK, Grid, Kernel, contiguous

_forward, _backward = Kernel("means.cu", "weighted_mean"), Kernel("means.cu", "weighted_mean_backward")
_ONE_TEAM = Grid(1, (BLOCK,))


def weighted_mean(losses: Array, counts: Array) -> Array:
    mean = cupy().empty((), losses.dtype)
    _forward(_ONE_TEAM, contiguous(losses), contiguous(counts), mean, counts.size)
    return mean


def weighted_mean_backward(g: Array, counts: Array, *, shape: Shape) -> Array:
    dlosses = cupy().empty(shape, g.dtype)
    _backward(_ONE_TEAM, g, contiguous(counts), dlosses, counts.size)
    return dlosses
