"""A few rows times a transposed matrix, as in a linear layer that decodes: each result is one dot product.

The weights are read once, where they lie and in the format that they have, so memory sets the pace.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import intrinsic
from minigrad._kernels.cpu.llvm.target import REGISTERS
from minigrad._kernels.cpu.products.formats import locate, read, scale_and_shift, unravel
from minigrad._kernels.cpu.products.instructions import Instruction, dot
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    address,
    advance,
    any_lane,
    floor,
    fma,
    full,
    itemsize,
    length,
    load,
    max_lanes,
    prefetch,
    register,
    reinterpret,
    shuffle,
    store,
    sum_lanes,
    where,
    zeros,
)

GROUP = 4  # rows of weights that are read together
TALLEST = (REGISTERS.number - 1) // (GROUP + 1)  # rows of input whose sums fit in the registers
AHEAD = 384  # bytes
DIGITS = 3

Pointers = tuple[Pointer, ...]


@inline
def _totals(vectors: tuple[Vector, ...]) -> Vector:
    """The sum of each of `GROUP` vectors, as the lanes of one."""
    size = length(vectors[0])
    if size > GROUP:
        low, high = range(size // 2), range(size // 2, size)
        return _totals(tuple(shuffle(x, x, low) + shuffle(x, x, high) for x in vectors))
    if len(vectors) * size == GROUP:
        return vectors[0] if len(vectors) == 1 else shuffle(*vectors, range(GROUP))
    evens, odds = range(0, 2 * size, 2), range(1, 2 * size, 2)
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return _totals(tuple(shuffle(a, b, evens) + shuffle(a, b, odds) for a, b in pairs))


@intrinsic
def _as_words(code: Blocks, vector: Vector, lanes: int) -> Vector:
    return code.read(f"bitcast {vector} to <{lanes} x i32>", np.dtype(np.int32), lanes)


@inline
def _words(pointer: Pointer, count: int, lanes: int) -> Vector:
    return _as_words(load(pointer, count, zeros(pointer.dtype, 4 * lanes // itemsize(pointer))), lanes)


@inline
def _accumulate(
    sums: tuple[Vector, ...], xs: Pointers, ws: Pointers, k: int, count: int, instruction: Instruction | None
) -> tuple[Vector, ...]:
    zero, height = full(sums[0], 0), len(xs)
    if instruction is None:
        x = tuple(read(advance(row, k), count, zero) for row in xs)
        w = tuple(read(advance(row, k), count, zero) for row in ws)
        return tuple(fma(w[n // height], x[n % height], sums[n]) for n in range(len(sums)))
    x = tuple(_words(advance(row, k), count, length(zero)) for row in xs)
    w = tuple(_words(advance(row, k), count, length(zero)) for row in ws)
    if instruction.unsigned:  # add 128 to each byte
        w = tuple(each ^ -0x7F7F7F80 for each in w)
    return tuple(dot(instruction, sums[n], w[n // height], x[n % height]) for n in range(len(sums)))


@inline
def dot_tile(
    zero: Vector, xs: Pointers, ws: Pointers, depth: int, instruction: Instruction | None = None
) -> tuple[Vector, ...]:
    """For each row of `xs`, a vector of its products with the `GROUP` rows of `ws`."""
    width = length(zero) * (1 if instruction is None else 4 // itemsize(ws[0]))
    line = CACHE_LINE // itemsize(ws[0])
    sums, stretch = (zero,) * (len(xs) * GROUP), max(line, width)
    whole = depth - depth % stretch
    for k in range(0, whole, stretch):
        for n in range(GROUP * stretch // line):
            prefetch(advance(ws[n % GROUP], k + AHEAD // itemsize(ws[0]) + n // GROUP * line))
        for part in range(0, stretch, width):
            sums = _accumulate(sums, xs, ws, k + part, width, instruction)
    for k in range(whole, depth, width):
        sums = _accumulate(sums, xs, ws, k, depth - k, instruction)
    return tuple(_totals(sums[i :: len(xs)]) for i in range(len(xs)))


@inline
def rows_from(matrix: Array, first: int, count: int) -> Pointers:
    """Spare rows repeat the last, and their results are not stored."""
    return tuple(locate(matrix, (min(first + i, len(matrix) - 1),)) for i in range(count))


@inline
def _columns(weight: Array, first: int, end: int, turn: int) -> tuple[int, ...]:
    """The rows of `weight` to read in one turn, of those in the groups from `first` to `end`.

    Each of them goes on where the last turn stopped. Memory delivers a few long runs at once half again
    as fast as it does one run.
    """
    return tuple(min(first * GROUP + i * (end - first) + turn, len(weight) - 1) for i in range(GROUP))


@inline
def _scatter(out: Array, row: int, columns: tuple[int, ...], sums: Vector) -> None:
    for i in range(GROUP):
        store(address(out, (row, columns[i])), 1, shuffle(sums, sums, (i, i)))


@functools.cache
def dots(height: int, instruction: Instruction | None = None) -> Kernel:
    """The kernel that takes `height` rows of `x` at a time. An item is a group of one matrix of weights."""

    @kernel(outputs=1)
    def _dots(start: int, stop: int, out: Array, x: Array, weight: Array, scale: Array, bias: Array) -> None:
        (rows, depth), groups = x.shape[-2:], ceil_div(out.shape[-1], GROUP)
        zero = (full(out, 0) if height == 1 else register(out)) if instruction is None else instruction.zero
        for matrix in range(start // groups, ceil_div(stop, groups)):
            at = unravel(matrix, out.shape[:-2])
            first, end = max(start - matrix * groups, 0), min(stop - matrix * groups, groups)
            for turn in range(end - first):
                columns = _columns(weight[at], first, end, turn)
                ws = tuple(locate(weight[at], (column,)) for column in columns)
                for top in range(0, rows, height):
                    sums = dot_tile(zero, rows_from(x[at], top, height), ws, depth, instruction)
                    for i in range(height):
                        _scatter(out[at], min(top + i, rows - 1), columns, sums[i])
            scale_and_shift(out[at], 0, rows, first * GROUP, min(end * GROUP, out.shape[-1]), scale, bias)

    return _dots


@inline
def _to_digits(digits: Pointer, x: Pointer, depth: int) -> tuple[float, tuple[int, ...]]:
    """Write `x` as a unit times whole numbers of three signed bytes, a row for each byte.

    Returns the unit, which is 0 if no float32 will do, and the sum of each row.
    """
    zero = register(x)
    peaks, finite = zero, True
    for k in range(0, depth, length(zero)):
        sizes = abs(load(advance(x, k), depth - k, zero))
        peaks, finite = where(sizes > peaks, sizes, peaks), finite & ~any_lane(~(sizes < math.inf))
    peak, sums = max_lanes(peaks), (zeros(np.int32, length(zero)),) * DIGITS
    if not (finite and 2.0**-100 < peak < 2.0**100):
        return 0.0, (0,) * DIGITS
    factor = np.float32((127 << 16) / peak)
    for k in range(0, depth, length(zero)):
        whole = floor(fma(load(advance(x, k), depth - k, zero), factor, 0.5)).astype(np.int32)
        parts = whole << 24 >> 24, whole + 0x80 << 16 >> 24, whole + 0x8080 >> 16
        for i in range(DIGITS):
            store(advance(digits, i * depth + k), depth - k, parts[i])
        sums = tuple(total + part for total, part in zip(sums, parts, strict=True))
    return 1.0 / float(factor), tuple(sum_lanes(total) for total in sums)


@functools.cache
def integer_dots(instruction: Instruction) -> Kernel:
    """`dots` of one row with int8 weights, in integers. The row keeps 23 bits of its largest element.

    A single byte would be quicker, but the activations of language models have outliers that swamp the rest.
    """

    @kernel(outputs=1, workspace=True)
    def _integer_dots(
        start: int, stop: int, out: Array, x: Array, weight: Array, scale: Array, bias: Array, room: Pointer
    ) -> None:
        depth, digits = x.shape[1], reinterpret(room, np.int8)
        xs = tuple(advance(digits, i * depth) for i in range(DIGITS))
        for row in range(len(x)):
            unit, totals = _to_digits(digits, address(x, (row,)), depth)
            excess = tuple(total * 128 * instruction.unsigned for total in totals)
            for turn in range(stop - start):
                columns = _columns(weight, start, stop, turn)
                ws = tuple(locate(weight, (column,)) for column in columns)
                if unit:
                    parts = dot_tile(instruction.zero, xs, ws, depth, instruction)
                    low, middle, high = tuple(
                        (parts[i] - excess[i]).astype(np.float32) for i in range(DIGITS)
                    )
                    sums = fma(fma(high, 256.0, middle), 256.0, low) * unit
                else:
                    sums = dot_tile(register(x), rows_from(x, row, 1), ws, depth)[0]
                _scatter(out, row, columns, sums)
        scale_and_shift(out, 0, len(x), start * GROUP, min(stop * GROUP, len(weight)), scale, bias)

    return _integer_dots
