"""Sums, maxima and minima along any axes. Terms are grouped as NumPy groups them, to give the same bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.arrays import loops, numpy_loops
from minigrad._kernels.cpu.arrays.elementwise import LONE_TILE
from minigrad._kernels.cpu.arrays.moves import filler
from minigrad._kernels.cpu.arrays.program import (
    Axis,
    Call,
    Program,
    Tiling,
    corner,
    dense_strides,
    merged_axes,
    outermost_first,
)
from minigrad._kernels.cpu.llvm.scalars import identity
from minigrad._kernels.cpu.runtime import threads
from minigrad._kernels.cpu.runtime.memory import allocator
from minigrad._kernels.strides import memory_order

# The totals of a band of columns stay in the nearest cache. Narrow bands read memory less well.
NARROWEST_BAND, WIDEST_BAND = 128, 2048
_SUBTREES = np.arange(1 << loops.SPLIT_DEPTH, dtype=np.int64)
_LONG_ROW = 16384


def reduced(x: Array, *, ufunc: Any, axis: Shape, keepdims: bool) -> Callable[[Array], Array] | None:
    shape, dtype, name = (
        tuple([1 if i in axis else n for i, n in enumerate(x.shape)]),
        x.dtype,
        ufunc.__name__,
    )
    with np.errstate(all="ignore"):
        order = outermost_first(ufunc.reduce(corner(x), axis, keepdims=True).strides)
    strides = dense_strides(shape, order, x.itemsize)
    steps = tuple([0 if i in axis else stride for i, stride in enumerate(strides)])
    axes = merged_axes(x.shape, [x.strides, steps], memory_order(x), axis)
    *_, rows, columns = axes
    if columns.steps[0] != x.itemsize or rows.size * columns.size < NARROWEST_BAND:
        return None
    if len(axis) > 1 and min(x.strides) < 0:  # NumPy groups these terms in another way
        return None
    totals, count, split = math.prod(shape), len(_SUBTREES), False
    if not keepdims:
        shape, strides = (
            tuple([n for i, n in enumerate(each) if i not in axis]) for each in (shape, strides)
        )
    if columns.independent:
        bands = 1 if totals >= count * columns.size else threads.get_num_threads()
        width = -(-columns.size // bands // 16) * 16
        width = min(columns.size, WIDEST_BAND, max(width, NARROWEST_BAND))
        tiling = Tiling(axes, max(1, LONE_TILE // width) if rows.independent else rows.size, width)
        call = Call(loops.reduce_columns(name, dtype, not rows.independent), tiling.arguments(0, 1))
    else:
        if split := totals < count and columns.size >= _LONG_ROW and all(a.independent for a in axes[:-1]):
            axes = [a._replace(steps=(a.steps[0], a.steps[1] * count, 0)) for a in axes]
            axes.insert(-1, Axis(count, (0, x.itemsize, _SUBTREES.itemsize)))
            shape, strides = (*shape, count), (*[stride * count for stride in strides], x.itemsize)
        tiling = Tiling(axes, max(1, LONE_TILE // columns.size), columns.size)
        call = Call(loops.reduce_rows(name, dtype, split), tiling.arguments(*range(2 + split)))
    program, start = Program(tiling, [call], flattens=False), np.array(identity(name, dtype), dtype)
    fill = filler(start, shape, dtype, strides)

    def run(x: Array) -> Array:
        if (errors := program.run(x, out := fill(start), _SUBTREES)) and ufunc is np.add:
            numpy_loops.report_errors(b"reduce", errors)
        if split:  # NumPy adds eight terms as a balanced tree
            return ufunc.reduce(out, -1)
        return out if shape else out[()]

    return run


def accumulated(x: Array, *, ufunc: Any, axis: int) -> Callable[[Array], Array] | None:
    order = outermost_first(np.empty_like(x).strides)
    if abs(x.strides[axis]) != x.itemsize or x.shape[axis] == 1 or 0 in x.strides:
        return None
    strides = dense_strides(x.shape, order, x.itemsize)
    axes = merged_axes(x.shape, [x.strides, strides], [*(i for i in order if i != axis), axis], [axis])
    tiling = Tiling(axes, max(1, LONE_TILE // x.shape[axis]), x.shape[axis])
    call = Call(loops.scan_rows(ufunc.__name__, x.dtype), tiling.arguments(0, 1))
    program, allocate = Program(tiling, [call], flattens=False), allocator(x.shape, x.dtype, strides)

    def run(x: Array) -> Array:
        if errors := program.run(x, out := allocate()):
            numpy_loops.report_errors(b"accumulate", errors)
        return out

    return run
