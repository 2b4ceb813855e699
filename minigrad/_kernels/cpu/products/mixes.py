"""A product whose right operand has dense rows, and is read in place: each result is a mix of those rows.

It serves a few rows times a large matrix, and stacks of small matrices. Neither would repay packing.
"""

from __future__ import annotations

import functools

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.products.dots import AHEAD, Pointers, rows_from
from minigrad._kernels.cpu.products.formats import locate, read, step, unravel
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    address,
    advance,
    fma,
    itemsize,
    length,
    load,
    prefetch,
    register,
    store,
    zeros,
)


@inline
def _tile(
    zero: Vector, outs: Pointers, rows: int, xs: Pointers, x_step: int, w: Pointer, w_step: int, depth: int,
    left: int, count: int, add: bool,
) -> None:  # fmt: skip
    # Long rows are fetched along their length, and short ones a block ahead.
    sums, ahead = (
        (zero,) * len(xs),
        AHEAD // itemsize(w) if w_step * itemsize(w) > 2 * AHEAD else depth * w_step,
    )
    for k in range(depth):
        row = advance(w, k * w_step + left)
        for line in range(0, length(zero), CACHE_LINE // itemsize(w)):
            prefetch(advance(row, ahead + line))
        values = read(row, count, zero)
        sums = tuple(fma(x[k * x_step], values, total) for x, total in zip(xs, sums, strict=True))
    for i in range(len(xs)):
        if i < rows:
            at = advance(outs[i], left)
            store(at, count, sums[i] + load(at, count, zero) if add else sums[i])


@inline
def mix_rows(
    outs: Pointers, rows: int, xs: Pointers, x_step: int, w: Pointer, w_step: int, depth: int, columns: int,
    add: bool,
) -> None:  # fmt: skip
    """Write or add to the first `rows` of `outs`."""
    narrow = register(outs[0])
    width = length(narrow) * (4 if 4 * len(xs) < REGISTERS.number else REGISTERS.per_vector)
    whole, operands = columns - columns % width, (outs, rows, xs, x_step, w, w_step, depth)
    for left in range(0, whole, width):
        _tile(zeros(narrow.dtype, width), *operands, left, width, add)
    for left in range(whole, columns, length(narrow)):
        _tile(narrow, *operands, left, columns - left, add)


@functools.cache
def mixes(height: int) -> Kernel:
    """The kernel that takes `height` rows of `x` at a time. An item is `width` columns of one matrix."""

    @kernel(outputs=1)
    def _mixes(start: int, stop: int, out: Array, x: Array, w: Array, width: int, block_depth: int) -> None:
        (rows, depth), columns = x.shape[-2:], out.shape[-1]
        for item in range(start, stop):
            place = unravel(item, (*out.shape[:-2], ceil_div(columns, width)))
            at, left = place[:-1], place[-1] * width
            for k in range(0, depth, block_depth):
                sizes = min(block_depth, depth - k), min(width, columns - left)
                for top in range(0, rows, height):
                    outs = tuple(address(out[at], (top + i, left)) for i in range(height))
                    xs = tuple(advance(row, k * step(x, -1)) for row in rows_from(x[at], top, height))
                    right = locate(w[at], (k, left)), step(w, -2)
                    mix_rows(outs, rows - top, xs, step(x, -1), *right, *sizes, k > 0)

    return _mixes
