"""Copies between any two layouts, with or without a cast."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._kernels.cpu.arrays import numpy_loops
from minigrad._kernels.cpu.arrays.elementwise import Step, plan
from minigrad._kernels.cpu.arrays.formulas import can_cast
from minigrad._kernels.cpu.arrays.program import (
    can_write,
    corner,
    dense_strides,
    is_distinct,
    outermost_first,
)
from minigrad._kernels.cpu.runtime.memory import allocator

SMALLEST = 16384  # NumPy has copied fewer elements before a program has started


def _assign(out: Array, x: Array) -> None:
    out[...] = x


def copier(out: Array, x: Array) -> Callable[[Array, Array], None]:
    """`out[...] = x` for arrays laid out as these are, where `x` broadcasts to `out` and is apart from it."""
    moves = x.itemsize <= 8 if x.dtype == out.dtype else can_cast(x.dtype, out.dtype)
    if out.size < SMALLEST or not moves:
        return _assign
    program = plan([Step("cast", (~0,), (x.dtype, out.dtype))], [0], [x], out.shape, [out.strides])

    def run(out: Array, x: Array) -> None:
        if errors := program.run(x, out):
            numpy_loops.report_errors(b"cast", errors)

    return run


def overwrite(out: Array, x: Array) -> Callable[[Array, Array], None] | None:
    sizes = zip(x.shape[::-1], out.shape[::-1], strict=False)
    if x.ndim > out.ndim or any(n not in (1, m) for n, m in sizes) or not is_distinct(out):
        return None
    copy = copier(out, x)
    return lambda out, x: (copy if can_write(out, x) else _assign)(out, x)


def filler(x: Array, shape: Shape, dtype: DType, strides: Shape) -> Callable[[Array], Array]:
    """Makes a new array of the values of one like `x`."""
    allocate = allocator(shape, dtype, strides)
    copy = copier(allocate(), x)

    def run(x: Array) -> Array:
        copy(out := allocate(), x)
        return out

    return run


def copied(x: Array, *, dtype: DType, order: Any) -> Callable[[Array], Array]:
    return filler(x, x.shape, dtype, np.empty_like(x, dtype, order).strides)


def zeros(zero: Array, *, shape: Shape) -> Callable[[Array], Array]:
    return filler(zero, shape, zero.dtype, dense_strides(shape, range(len(shape)), zero.itemsize))


def joined(*parts: Array, axis: int) -> Callable[..., Array] | None:
    first = parts[0]
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        return None
    starts = list(itertools.accumulate([x.shape[axis] for x in parts], initial=0))
    shape = (*first.shape[:axis], starts[-1], *first.shape[axis + 1 :])
    order = outermost_first(np.concatenate(list(map(corner, parts)), axis).strides)
    allocate = allocator(shape, first.dtype, dense_strides(shape, order, first.itemsize))
    keys = [(slice(None),) * axis + (slice(*ends),) for ends in itertools.pairwise(starts)]
    like = allocate()
    copiers = [copier(like[key], x) for key, x in zip(keys, parts, strict=True)]

    def run(*parts: Array) -> Array:
        out = allocate()
        for copy, key, x in zip(copiers, keys, parts, strict=True):
            copy(out[key], x)
        return out

    return run
