"""Moves data between memory layouts. Shapes stay logical: only the order in memory changes."""

from __future__ import annotations

import math
from collections.abc import Callable

from minigrad._base import large_arrays
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import inline, subroutine
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    advance,
    length,
    load,
    register,
    scratch,
    store,
    transpose_square,
)

_MOST_LANES = 16
_TO_LAST = [(0, *range(2, ndim), 1) for ndim in range(65)]
_TO_SECOND = [(0, -1, *range(1, ndim - 1)) for ndim in range(65)]


@inline
def _transpose_part(out: Pointer, out_step: int, x: Pointer, x_step: int, rows: int, columns: int) -> None:
    zero = register(x)
    square = scratch(zero, _MOST_LANES)
    for i in range(length(zero)):
        square[i] = load(advance(x, min(i, rows - 1) * x_step), columns, zero)
    transpose_square(square)
    for j in range(columns):
        store(advance(out, j * out_step), rows, square[j])


@subroutine
def transpose_block(out: Pointer, out_step: int, x: Pointer, x_step: int, rows: int, columns: int) -> None:
    """`out[j * out_step + i] = x[i * x_step + j]`, a square of registers at a time."""
    side = length(register(x))
    for i in range(0, rows, side):
        for j in range(0, columns, side):
            target, source = advance(out, j * out_step + i), advance(x, i * x_step + j)
            if i + side <= rows and j + side <= columns:
                _transpose_part(target, out_step, source, x_step, side, side)
            else:
                _transpose_part(target, out_step, source, x_step, rows - i, min(side, columns - j))


def dense(x: Array) -> Array:
    """`x`, C-ordered and aligned, copied only if it is not."""
    return x if x.flags.c_contiguous and x.flags.aligned else large_arrays.copy(x)


def aligned(x: Array) -> Array:
    """`x`, copied only if its elements do not lie at multiples of their size."""
    return x if x.flags.aligned else x.copy()


def channels_last(x: Array) -> Array:
    """An (N, C, ...) array as a dense (N, ..., C) one."""
    return dense(x.transpose(_TO_LAST[x.ndim]))


def channels_last_allocator(shape: Shape, dtype: DType) -> Callable[[], Array]:
    """Makes the (N, C, ...) views of new arrays of the shape (N, ..., C)."""
    strides = [math.prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape))]
    order = _TO_SECOND[len(shape)]
    return memory.allocator(tuple([shape[i] for i in order]), dtype, tuple([strides[i] for i in order]))


def channels_first(x: Array) -> Array:
    """The (N, C, ...) view of an (N, ..., C) array."""
    return x.transpose(_TO_SECOND[x.ndim])
